import os
import subprocess
import sys

import pytest

from aet_ext._support.errors import InputError, Stopped
from aet_ext.images.workers import map_ahead, worker_count

UNGUARDED = """
import itertools, multiprocessing, os, signal
from aet_ext.images.workers import map_ahead
multiprocessing.set_start_method("spawn")
results = map_ahead(abs, itertools.count(-3))
print(list(itertools.islice(results, 6)), flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_script_needs_no_main_guard_and_its_workers_die_with_it(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    # Returns only once every worker has let go of the pipe.
    result = subprocess.run(
        [sys.executable, tmp_path / "script.py"], capture_output=True, text=True, env=environment, timeout=120
    )
    assert (result.stdout, result.returncode) == ("[3, 2, 1, 0, 1, 2]\n", -9)


def test_a_mistyped_worker_count_is_refused(monkeypatch):
    monkeypatch.setenv("AET_WORKERS", "many")
    with pytest.raises(InputError, match=r"AET_WORKERS.*'many'"):
        worker_count()


@pytest.mark.skipif(sys.platform != "linux", reason="workers are threads elsewhere")
def test_a_worker_s_death_is_explained():
    with pytest.raises(Stopped, match="AET_WORKERS"):
        list(map_ahead(os._exit, [9, 9]))
