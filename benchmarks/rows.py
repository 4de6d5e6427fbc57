"""Every row of the benchmark, in the order of its table."""

from benchmarks import graph_jobs, jobs

ROWS = {
    row.__name__: row
    for row in (
        *(jobs.views, jobs.owned, jobs.npz, jobs.npz_cold, jobs.deflated, jobs.save, jobs.stats),
        *(jobs.row_checked, jobs.row_unchecked, jobs.v1_floats, jobs.v1_integers, jobs.strings),
        *(jobs.tiny_list, jobs.tiny_read, jobs.tiny_save, jobs.tiny_npz, jobs.partitions),
        *(jobs.start_up, jobs.save_v1, jobs.save_strings, jobs.replace, jobs.cold),
        *(jobs.strip, jobs.cast, jobs.average, jobs.compare),
        *(graph_jobs.freeze, graph_jobs.frozen_constants),
    )
}
