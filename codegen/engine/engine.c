/* One variant of the engine: runs a Plan on rows, in blocks where there are enough of them. */

#include "block.h"
#include "row.h"

TS_EXPORT(apply_link);

treesmith_status TS_ENTRY(const ts_plan *plan, const ts_job *job) {
    const ts_dispatch *dispatch =
        (can_read_directly(plan, job) ? plan->float_rows : plan->any_input) + TS_VARIANT;
    treesmith_status status = TREESMITH_OK;
    for (size_t row = 0; row < job->row_count && !status;) {
        size_t row_count = ts_min(job->row_count - row, TS_BLOCK_ROWS);
        if (row_count >= dispatch->block_from) {
            status =
                TS_PART(score_block)(plan, job, row, row_count, row_count < dispatch->sliced_from);
            row += row_count;
        } else {
            status = score_row(plan, job, row++, dispatch->row_kernel);
        }
    }
    return status;
}
