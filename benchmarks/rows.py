"""Every row of the benchmark, in the order of its tables."""

from benchmarks import jobs

# The rows of the table in docs/performance.md. Each has a limit.
HEADLINES = {
    row.__name__: row
    for row in (
        *(jobs.views, jobs.owned, jobs.npz, jobs.archive, jobs.save, jobs.start_up),
        *(jobs.stats, jobs.stats_bfloat16, jobs.compare, jobs.compare_equal),
        *(jobs.cast, jobs.average, jobs.transpose, jobs.freeze),
    )
}
ROWS = HEADLINES | {
    row.__name__: row
    for row in (
        *(jobs.cold, jobs.npz_cold, jobs.deflated, jobs.replace, jobs.strip, jobs.partitions),
        *(jobs.row_checked, jobs.row_unchecked, jobs.v1_floats, jobs.v1_integers, jobs.save_v1),
        *(jobs.strings, jobs.save_strings, jobs.frozen_constants),
        *(jobs.tiny_list, jobs.tiny_read, jobs.tiny_save, jobs.tiny_npz),
    )
}
