import subprocess
import sys
import threading

import pytest

from tfckpt.util import threads as parallel


def test_results_keep_their_order_though_the_first_ends_last():
    last_done = threading.Event()

    def work(number):
        if number == 3:
            last_done.set()
        return number if number or last_done.wait(30) else None

    assert list(parallel.imap(work, range(4), 2)) == [0, 1, 2, 3]


@pytest.mark.parametrize(("weight", "ahead"), [(parallel.IN_FLIGHT // 3, 3), (10**12, 1)])
def test_the_bytes_in_flight_are_bounded(weight, ahead):
    started = []
    for done, _ in enumerate(parallel.imap(started.append, range(20), 4, lambda _: weight)):
        assert len(started) - done <= ahead
    assert len(started) == 20


def test_an_error_ends_the_work_and_the_threads():
    threads = []

    def work(number):
        threads.append(threading.current_thread())
        return 1 / number

    with pytest.raises(ZeroDivisionError):
        list(parallel.imap(work, range(1000), 2))
    assert len(threads) < 100 and not any(thread.is_alive() for thread in threads)


OUTLIVE = """
import threading
from tfckpt.util import threads as parallel

def items():
    yield from range(4)
    under_way.set()
    threading.main_thread().join()
    yield from range(4, 8)

under_way = threading.Event()
threading.Thread(target=lambda: print(*parallel.imap(str, items(), 2), sep="")).start()
under_way.wait()
"""


def test_work_in_the_background_outlives_the_main_thread():
    assert subprocess.check_output([sys.executable, "-c", OUTLIVE]).strip() == b"01234567"


def test_the_threads_have_ended_when_the_last_result_comes():
    results = parallel.imap(lambda _: threading.current_thread(), range(3), 2)
    workers = [next(results) for _ in range(3)]
    assert not any(worker.is_alive() for worker in workers)
