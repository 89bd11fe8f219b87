"""Times each case beside its peers, and ends the run with the ratios."""

import statistics
import timeit
from collections import defaultdict

import pytest
import torch

from aet_ext.ops import _library
from benchmarks.contenders import OURS

_SECONDS_A_CASE, _LEAST_ROUNDS, _MOST_ROUNDS = 0.6, 7, 200
# A call quicker than this is made twice in a round, so that the timed one finds its own data in the cache.
_QUICK = 0.05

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


def _timer(function, calls, device):
    """Runs `function` with the threads and the instruction set that are chosen now."""
    threads, instruction_set = torch.get_num_threads(), _library.instruction_set

    def choose():
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
        _library.use_instruction_set(instruction_set)

    def run():
        for _ in range(calls):
            function()
        if device.type == "cuda":
            torch.cuda.synchronize()

    run()
    seconds = timeit.timeit(run, number=1)

    def prepare():
        choose()
        if seconds < _QUICK:
            run()

    return prepare, run, seconds


@pytest.fixture
def measure(benchmark, device):
    """`measure(case, contender, function)`. The contender named "aet-ext" comes first in its case.

    A shared machine's speed drifts, so ours is timed again before each round of every other contender.
    """

    def measure_one(case, contender, function, least_rounds=_LEAST_ROUNDS):
        # A GPU gets a queue of calls, as in training, so that the wait for the last is a small part.
        calls = 10 if device.type == "cuda" else 1
        benchmark.group = f"{case}, {device.type}"
        benchmark.extra_info.update(contender=contender, calls=calls)
        prepare, run, seconds = _timer(function, calls, device)
        beside = None if contender == OURS else _ours.get(benchmark.group)
        our_times = []

        def setup():
            if beside:
                beside[0]()
                our_times.append(timeit.timeit(beside[1], number=1))
            prepare()

        affordable = int(_SECONDS_A_CASE / 2 / (seconds + (beside[2] if beside else 0)))
        benchmark.pedantic(run, setup=setup, rounds=min(max(affordable, least_rounds), _MOST_ROUNDS))
        if contender == OURS:
            _ours.clear()
            _ours[benchmark.group] = prepare, run, seconds
        if benchmark.stats:
            stats = benchmark.stats.stats
            ratios = [theirs / ours for theirs, ours in zip(stats.data, our_times, strict=bool(beside))]
            benchmark.extra_info["ratio"] = statistics.median(ratios) if ratios else None
            _results[benchmark.group][contender] = stats.median / calls, benchmark.extra_info["ratio"]

    return measure_one


@pytest.fixture
def remark():
    """Adds a line under the ratios, for a figure that is not a time."""
    return _remarks.append


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    if not _results:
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
