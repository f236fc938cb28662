/* Builtin Python functions that score an input for Predictor, without cffi's overhead.
 *
 * Each takes the input and optionally the maximum thread count. It returns a new array, or None if
 * the input needs the general path or a row is rejected. treesmith/runtime/fast_path.py creates
 * them. library.c includes this file after the functions that run a job. */

#include "parallel.h"
#include "python_columns.h"

enum { MAX_STACK_CELLS = 512 };

/* A function's state. Its objects are borrowed from the settings tuple, which the function owns. */
typedef struct {
    /* CPython reads it when it frees the function, which can follow the library's unloading. */
    py_method method;
    int result, fits_stack;
    ptrdiff_t max_rows, max_gil_rows, max_serial_rows, unit_rows;
    py_object *create_row_output, *create_output, *acquire_workspace, *workspace_pool;
    py_object *start_workers, *one_thread;
    record_layout layout;
    record_field fields[];
} fast_path;

typedef struct {
    const fast_path *path;
    py_object *self, *threads;
} fast_call;

/* A function's `self` is a tuple, whose first item is a bytes object that holds its state. */
static void *get_state(py_object *self) {
    return python.PyBytes_AsString(python.PyTuple_GetItem(self, 0));
}

/* Return None. The general path reports any error, but KeyboardInterrupt must propagate. */
static py_object *decline_input(void) {
    if (python.PyErr_Occurred() && !python.PyErr_ExceptionMatches(*python.PyExc_Exception))
        return NULL;
    python.PyErr_Clear();
    return python.Py_NewRef(PY_NONE);
}

TS_NOINLINE int acquire_workspace(const fast_path *path, py_buffer *buffer) {
    py_object *workspace = python.PyObject_Vectorcall(path->acquire_workspace, NULL, 0, NULL);
    const int is_acquired =
        workspace && python.PyObject_GetBuffer(workspace, buffer, PY_BUFFER_WRITABLE) == 0;
    python.Py_DecRef(workspace);
    return is_acquired;
}

TS_NOINLINE int release_workspace(const fast_path *path, py_buffer *buffer) {
    const int is_released = python.PyList_Append(path->workspace_pool, buffer->owner) == 0;
    python.PyBuffer_Release(buffer);
    return is_released;
}

/* Without a `workspace`, the job is a single row that runs on the stack. */
TS_NOINLINE int run_job(const fast_path *path, ts_job *job, const py_buffer *workspace) {
    void *thread =
        (ptrdiff_t)job->row_count > path->max_gil_rows ? python.PyEval_SaveThread() : NULL;
    const treesmith_status status =
        workspace ? run_batch(job, workspace->data, (size_t)workspace->size) : run_on_stack(job);
    if (thread) python.PyEval_RestoreThread(thread);
    return status == TREESMITH_OK;
}

/* A worker's task. `self` holds a shared_job, and the `self` of the fast path that created it. */
static py_object *run_worker_task(py_object *self, py_object *const *arguments, ptrdiff_t count) {
    (void)arguments, (void)count;
    shared_job *shared = get_state(self);
    const fast_path *path = get_state(python.PyTuple_GetItem(self, 1));
    treesmith_column *columns = python.PyMem_Malloc(plan->feature_count * sizeof *columns);
    py_buffer workspace;
    if (columns && __atomic_load_n(&shared->next_unit, __ATOMIC_RELAXED) < shared->unit_count &&
        acquire_workspace(path, &workspace)) {
        void *thread = python.PyEval_SaveThread();
        if (run_units(shared, columns, &workspace)) wait_for_caller(shared);
        python.PyEval_RestoreThread(thread);
        release_workspace(path, &workspace);
    }
    python.PyMem_Free(columns);
    return decline_input();
}

/* Once workers have the task, its units run to completion even if an exception is pending. */
static int run_shared_job(const fast_call *call, shared_job *shared, py_object *task,
                          treesmith_column *columns, const py_buffer *workspace) {
    python.PyThread_acquire_lock(shared->completion, 1);
    py_object *result = python.PyObject_CallFunction(call->path->start_workers, "OnO", task,
                                                     (ptrdiff_t)shared->job.row_count,
                                                     call->threads);
    const int has_started = result != NULL;
    python.Py_DecRef(result);
    void *thread = python.PyEval_SaveThread();
    run_units(shared, columns, workspace);
    wait_for_units(shared);
    python.PyEval_RestoreThread(thread);
    __atomic_store_n(&shared->has_caller_resumed, 1, __ATOMIC_RELAXED);
    python.PyThread_release_lock(shared->completion);
    return has_started && !shared->has_failed;
}

TS_NOINLINE int run_in_parallel(const fast_call *call, const ts_job *job, size_t output_size,
                                const py_buffer *workspace) {
    const size_t unit_rows = (size_t)call->path->unit_rows;
    py_object *state = python.PyBytes_FromStringAndSize(
        NULL, (ptrdiff_t)(sizeof(shared_job) + plan->feature_count * sizeof(treesmith_column)));
    if (!state) return 0;
    shared_job *shared = (void *)python.PyBytes_AsString(state);
    *shared = (shared_job){.method = {"run_worker_task", run_worker_task, PY_METH_FASTCALL, NULL},
                           .job = *job,
                           .feature_count = plan->feature_count,
                           .output_row_size = output_size / job->row_count,
                           .unit_rows = unit_rows,
                           .unit_count = (job->row_count + unit_rows - 1) / unit_rows,
                           .completion = python.PyThread_allocate_lock()};
    py_object *self = shared->completion ? python.PyTuple_Pack(2, state, call->self) : NULL;
    py_object *task = self ? python.PyCFunction_NewEx(&shared->method, self, NULL) : NULL;
    const int is_scored =
        task && run_shared_job(call, shared, task, (treesmith_column *)(shared + 1), workspace);
    if (shared->completion) python.PyThread_free_lock(shared->completion);
    python.Py_DecRef(task);
    python.Py_DecRef(self);
    python.Py_DecRef(state);
    return is_scored;
}

static int run_with_workspace(const fast_call *call, ts_job *job, size_t output_size) {
    py_buffer workspace;
    if (!acquire_workspace(call->path, &workspace)) return 0;
    const int is_parallel = (ptrdiff_t)job->row_count > call->path->max_serial_rows &&
                            call->threads != call->path->one_thread;
    const int is_scored = is_parallel ? run_in_parallel(call, job, output_size, &workspace)
                                      : run_job(call->path, job, &workspace);
    return release_workspace(call->path, &workspace) && is_scored;
}

static py_object *create_output(const fast_path *path, size_t rows) {
    if (rows == 1) return python.PyObject_Vectorcall(path->create_row_output, NULL, 0, NULL);
    py_object *count = python.PyLong_FromSsize_t((ptrdiff_t)rows);
    if (!count) return NULL;
    py_object *output = python.PyObject_Vectorcall(path->create_output, &count, 1, NULL);
    python.Py_DecRef(count);
    return output;
}

/* Return a new array with the job's results, or NULL. */
TS_NOINLINE py_object *score_job(const fast_call *call, ts_job *job) {
    const fast_path *path = call->path;
    py_object *output = create_output(path, job->row_count);
    py_buffer buffer;
    if (output && python.PyObject_GetBuffer(output, &buffer, PY_BUFFER_WRITABLE) == 0) {
        job->result = (treesmith_result)path->result;
        job->out = buffer.data;
        const int uses_stack =
            job->row_count == 1 && path->fits_stack && supports_result(job->result);
        const int is_scored = uses_stack ? run_job(path, job, NULL)
                                         : run_with_workspace(call, job, (size_t)buffer.size);
        python.PyBuffer_Release(&buffer);
        if (is_scored) return output;
    }
    python.Py_DecRef(output);
    return NULL;
}

/* Accepts float32 and float64, of shape (features,) or (rows, features), with any strides. NumPy
 * prefixes the format of an unaligned or byte-swapped array. */
static int describe_array(const fast_path *path, const py_buffer *array, ts_job *job) {
    const int last = array->dimension_count - 1;
    const char code = array->format[0];
    if ((code != 'f' && code != 'd') || array->format[1] || (last != 0 && last != 1)) return 0;
    const ptrdiff_t rows = last ? array->shape[0] : 1;
    const treesmith_type type = code == 'f' ? TREESMITH_FLOAT32 : TREESMITH_FLOAT64;
    *job = (ts_job){.matrix = {array->data, last ? array->strides[0] : 0, type},
                    .feature_stride = array->strides[last], .row_count = (size_t)rows};
    return (size_t)array->shape[last] == plan->feature_count && rows > 0 && rows <= path->max_rows;
}

static py_object *score_array(const fast_call *call, py_object *x) {
    py_buffer array;
    if (python.Py_TYPE(x) != call->path->layout.array_type ||
        python.PyObject_GetBuffer(x, &array, PY_BUFFER_RECORDS_RO) != 0)
        return NULL;
    ts_job job;
    py_object *output = describe_array(call->path, &array, &job) ? score_job(call, &job) : NULL;
    python.PyBuffer_Release(&array);
    return output;
}

/* Accepts a frame's tuple, or a dict of columns and scalars. */
TS_NOINLINE py_object *score_columns(const fast_call *call, py_object *x) {
    const record_layout *layout = &call->path->layout;
    if (!layout->accepts_columns) return NULL;
    const size_t max_rows = (size_t)call->path->max_rows;
    column_batch batch = {0};
    const int is_encoded = python.Py_TYPE(x) == python.PyDict_Type
                               ? encode_dict(&batch, layout, x, max_rows)
                               : encode_frame(&batch, layout, x, max_rows);
    ts_job job = {.columns = batch.columns, .row_count = batch.row_count};
    py_object *output = is_encoded ? score_job(call, &job) : NULL;
    close_batch(&batch);
    return output;
}

static py_object *score_cells(const fast_call *call, const encoded_cell *cells, size_t rows) {
    const ptrdiff_t stride = (ptrdiff_t)(plan->feature_count * sizeof *cells);
    ts_job job = {.matrix = {cells, stride, TREESMITH_FLOAT64}, .feature_stride = sizeof *cells,
                  .row_count = rows};
    if (!call->path->layout.has_hashes) return score_job(call, &job);
    treesmith_column *columns = python.PyMem_Malloc(plan->feature_count * sizeof *columns);
    if (!columns) return NULL;
    for (size_t i = 0; i < plan->feature_count; i++)
        columns[i] = (treesmith_column){cells + i, stride, get_cell_type(call->path->fields + i)};
    py_object *output = score_job(call, &(ts_job){.columns = columns, .row_count = rows});
    python.PyMem_Free(columns);
    return output;
}

static int encode_list(const record_layout *layout, py_object *list, size_t rows,
                       encoded_cell *cells) {
    int is_encoded = 1;
    for (size_t row = 0; is_encoded && row < rows; row++, cells += layout->field_count) {
        py_object *record = python.PyList_GetItemRef(list, (ptrdiff_t)row);
        is_encoded =
            record && encode_record(layout, record, allows_unknown(layout, row, rows), cells);
        python.Py_DecRef(record);
    }
    return is_encoded;
}

/* Accepts a dict, a list of dicts, or a frame's tuple. */
static py_object *score_named_input(const fast_call *call, py_object *x) {
    const record_layout *layout = &call->path->layout;
    py_object *type = python.Py_TYPE(x);
    const int is_frame = type == python.PyTuple_Type;
    if (is_frame && python.PyTuple_Size(x) != 2) return score_columns(call, x);
    const int is_list = type == python.PyList_Type;
    const size_t rows = is_list ? (size_t)python.PyList_Size(x) : 1;
    if (!(is_frame || layout->accepts_keys) || rows == 0 || rows > (size_t)call->path->max_rows)
        return NULL;
    encoded_cell stack_cells[MAX_STACK_CELLS], *cells = stack_cells;
    const size_t cell_count = rows * plan->feature_count;
    if (cell_count > MAX_STACK_CELLS && !(cells = python.PyMem_Malloc(cell_count * sizeof *cells)))
        return NULL;
    const int is_encoded = is_frame  ? encode_frame_row(layout, x, cells)
                           : is_list ? encode_list(layout, x, rows, cells)
                                     : encode_record(layout, x, 1, cells);
    py_object *output = is_encoded ? score_cells(call, cells, rows) : NULL;
    if (cells != stack_cells) python.PyMem_Free(cells);
    const int may_hold_columns =
        !is_encoded && type == python.PyDict_Type && !python.PyErr_Occurred();
    return may_hold_columns ? score_columns(call, x) : output;
}

static py_object *predict(py_object *self, py_object *const *arguments, ptrdiff_t count) {
    if (count == 0) return decline_input();
    const fast_call call = {get_state(self), self, count > 1 ? arguments[1] : PY_NONE};
    py_object *output = call.path->layout.field_count ? score_named_input(&call, arguments[0])
                                                      : score_array(&call, arguments[0]);
    return output ? output : decline_input();
}

/* Return a function for named inputs if `layout` is a RecordLayout, or for arrays if it is None. */
static py_object *create_fast_path(const python_api *api, py_object *settings, py_object *layout) {
    if (!PY_NONE) python = *api; /* Later calls must not write what running threads read. */
    const size_t field_count = layout == PY_NONE ? 0 : plan->feature_count;
    const size_t size = sizeof(fast_path) + field_count * sizeof(record_field);
    py_object *state = python.PyBytes_FromStringAndSize(NULL, (ptrdiff_t)size), *self = NULL;
    if (!state) return NULL;
    fast_path *path = (void *)python.PyBytes_AsString(state);
    *path = (fast_path){.method = {"predict", predict, PY_METH_FASTCALL, NULL},
                        .layout = {.field_count = field_count, .fields = path->fields}};
    if (python.PyArg_ParseTuple(settings, "ipnnnnOOOOOOO", &path->result, &path->fits_stack,
                                &path->max_rows, &path->max_gil_rows, &path->max_serial_rows,
                                &path->unit_rows, &path->layout.array_type,
                                &path->create_row_output, &path->create_output,
                                &path->acquire_workspace, &path->workspace_pool,
                                &path->start_workers, &path->one_thread) &&
        (!field_count || parse_record_layout(layout, &path->layout)))
        self = python.PyTuple_Pack(3, state, settings, layout);
    py_object *function = self ? python.PyCFunction_NewEx(&path->method, self, NULL) : NULL;
    python.Py_DecRef(self);
    python.Py_DecRef(state);
    return function;
}
