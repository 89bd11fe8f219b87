"""Times each case beside its peers, and ends the run with the ratios."""

from collections import defaultdict

import pytest
import torch

from aet_ext.ops import _library
from benchmarks.contenders import OURS

_seconds = defaultdict(dict)
_remarks = []


@pytest.fixture(params=["cpu", *(["cuda"] if torch.cuda.is_available() else [])])
def device(request):
    return torch.device(request.param)


@pytest.fixture(autouse=True)
def _one_thread():
    threads, instruction_set = torch.get_num_threads(), _library.instruction_set
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)
    _library.use_instruction_set(instruction_set)


@pytest.fixture
def measure(benchmark, device):
    """`measure(case, contender, function)`. Ratios are taken to the contender named "aet-ext"."""

    def run(case, contender, function):
        # A GPU gets a queue of calls, as in training, so that the wait for the last is a small part.
        calls = 10 if device.type == "cuda" else 1

        def timed():
            for _ in range(calls):
                function()
            if device.type == "cuda":
                torch.cuda.synchronize()

        benchmark.group = f"{case}, {device.type}"
        benchmark.extra_info.update(contender=contender, calls=calls)
        timed()
        benchmark(timed)
        if benchmark.stats:
            _seconds[benchmark.group][contender] = benchmark.stats.stats.min / calls

    return run


@pytest.fixture
def remark():
    """Adds a line under the ratios, for a figure that is not a time."""
    return _remarks.append


def pytest_collection_modifyitems(items):
    for item in items:
        if "measure" in item.fixturenames and not item.get_closest_marker("benchmark"):
            item.add_marker(pytest.mark.benchmark(max_time=0.6, min_rounds=5))


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    if not _seconds:
        return
    terminalreporter.section(f"best times, and each as a multiple of ours ({_library.instruction_set})")
    for case, times in _seconds.items():
        terminalreporter.line(case)
        for contender, seconds in times.items():
            ratio = f"{seconds / times[OURS]:8.2f}x" if OURS in times else ""
            terminalreporter.line(f"    {contender:24}{1000 * seconds:10.3f} ms{ratio}")
    for line in _remarks:
        terminalreporter.line(line)
    for reason in sorted({report.longrepr[2] for report in terminalreporter.stats.get("skipped", [])}):
        terminalreporter.line(reason)
