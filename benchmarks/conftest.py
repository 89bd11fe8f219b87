"""Times each case beside its peers, and ends the run with the ratios."""

import operator
import statistics
from collections import defaultdict

import pytest
import torch

from aet_ext.ops import _library
from benchmarks.contenders import OURS
from benchmarks.timing import Timer

_SECONDS_A_CASE, _LEAST_ROUNDS, _MOST_ROUNDS = 0.6, 7, 200

_results = defaultdict(dict)
_ours = {}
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
    """`measure(case, contender, function)`. The contender named "aet-ext" comes first in its case.

    A shared machine's speed drifts, so ours is timed again before each round of every other contender.
    """

    def measure_one(case, contender, function, least_rounds=_LEAST_ROUNDS):
        if "two threads" in contender:  # On a shared machine, the second core comes and goes.
            least_rounds *= 4
        benchmark.group = f"{case}, {device.type}"
        timer = Timer(function, device)
        benchmark.extra_info.update(contender=contender, calls=timer.calls)
        ours, our_times = None if contender == OURS else _ours.get(benchmark.group), []

        def setup():
            if ours:
                ours.prepare()
                our_times.append(ours.time() / ours.calls)
            timer.prepare()

        affordable = int(_SECONDS_A_CASE / 2 / (timer.seconds + (ours.seconds if ours else 0)))
        benchmark.pedantic(timer.run, setup=setup, rounds=min(max(affordable, least_rounds), _MOST_ROUNDS))
        if contender == OURS:
            _ours.clear()
            _ours[benchmark.group] = timer
        if benchmark.stats:
            times = [seconds / timer.calls for seconds in benchmark.stats.stats.data]
            ratio = statistics.median(map(operator.truediv, times, our_times)) if ours else None
            benchmark.extra_info["ratio"] = ratio
            _results[benchmark.group][contender] = statistics.median(times), ratio

    return measure_one


@pytest.fixture
def remark():
    """Adds a line under the ratios, for a figure that is not a time."""
    return _remarks.append


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    if not (_results or _remarks):
        return
    terminalreporter.section(f"median times, and each as a multiple of ours ({_library.instruction_set})")
    for case, results in _results.items():
        terminalreporter.line(case)
        for contender, (seconds, ratio) in results.items():
            multiple = f"{ratio:8.2f}x" if ratio else ""
            terminalreporter.line(f"    {contender:34}{1000 * seconds:10.3f} ms{multiple}")
    for line in _remarks:
        terminalreporter.line(line)
    for reason in sorted({report.longrepr[2] for report in terminalreporter.stats.get("skipped", [])}):
        terminalreporter.line(reason)
