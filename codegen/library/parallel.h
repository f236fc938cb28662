/* Shares a job's rows between the calling thread and Python's worker threads.
 *
 * Threads claim units of rows from an atomic counter, without the GIL. The caller waits only for
 * units that were claimed, so a worker that starts late, or never, delays nothing and touches
 * nothing but this struct. */

#pragma once

#include "../engine/job.h"
#include "python_api.h"

/* About the time that waking a thread takes. */
enum { MAX_SPIN_COUNT = 8192 };

typedef struct {
    py_method method; /* of the function that workers call */
    ts_job job;
    size_t feature_count, output_row_size, unit_rows, unit_count;
    void *completion; /* a lock, which is released when the last unit is finished */
    /* Accessed atomically: */
    size_t next_unit, finished_count;
    int has_failed, has_caller_resumed;
} shared_job;

static treesmith_status run_batch(ts_job *job, void *workspace, size_t workspace_size);

/* Score units until none is left. `columns` is scratch memory for one column per feature. Returns
 * whether this thread finished the job. */
TS_NOINLINE int run_units(shared_job *shared, treesmith_column *columns,
                          const py_buffer *workspace) {
    for (;;) {
        const size_t unit = __atomic_fetch_add(&shared->next_unit, 1, __ATOMIC_RELAXED);
        if (unit >= shared->unit_count) return 0;
        const size_t first = unit * shared->unit_rows;
        ts_job part = shared->job;
        part.row_count = ts_min(shared->unit_rows, part.row_count - first);
        part.out = (char *)part.out + first * shared->output_row_size;
        if (part.columns) {
            for (size_t i = 0; i < shared->feature_count; i++)
                columns[i] = get_column(&shared->job, i, first);
            part.columns = columns;
        } else {
            part.matrix = get_column(&shared->job, 0, first);
        }
        if (run_batch(&part, workspace->data, (size_t)workspace->size))
            __atomic_store_n(&shared->has_failed, 1, __ATOMIC_RELAXED);
        if (__atomic_add_fetch(&shared->finished_count, 1, __ATOMIC_ACQ_REL) == shared->unit_count) {
            python.PyThread_release_lock(shared->completion);
            return 1;
        }
    }
}

/* The last unit usually ends within microseconds, which is less than sleeping would cost. */
static void wait_for_units(shared_job *shared) {
    for (int i = 0; i < MAX_SPIN_COUNT; i++)
        if (python.PyThread_acquire_lock(shared->completion, 0)) return;
    python.PyThread_acquire_lock(shared->completion, 1);
}

/* Let the caller take the GIL first, since it would have to sleep if this worker held it. */
static void wait_for_caller(shared_job *shared) {
    for (int i = 0; i < MAX_SPIN_COUNT; i++)
        if (__atomic_load_n(&shared->has_caller_resumed, __ATOMIC_RELAXED)) return;
}
