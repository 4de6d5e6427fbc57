"""The lock that shows a save to be running, and makes commits take turns."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from tfckpt.storage import staging

HOLDER = """
import sys
from tfckpt.storage import staging
with staging.holding_lock(sys.argv[1]):
    print(flush=True)
    input()
"""


def test_one_holds_it_at_a_time(tmp_path):
    inside = []

    def enter(number):
        with staging.holding_lock(str(tmp_path / "lock")):
            inside.append(number)
            time.sleep(0.002)  # lets the others run
            together = len(inside)
            inside.remove(number)
        return together

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(enter, range(24))) == {1}
    assert not list(tmp_path.iterdir())


def test_it_is_abandoned_once_its_process_is_killed(tmp_path):
    command = [sys.executable, "-c", HOLDER, path := str(tmp_path / "lock")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert not staging.remove_if_abandoned(path)
        holder.kill()
        holder.wait()
    assert staging.remove_if_abandoned(path) and not list(tmp_path.iterdir())
