"""Threads on a simulated machine, whose clocks advance only in its steps."""

import itertools
from types import SimpleNamespace

import pytest
import torch

from aet_ext.training import threads as crowding


@pytest.fixture
def machine(monkeypatch):
    state = SimpleNamespace(wall=0.0, busy=0.0, threads=4, told=[])
    clock = SimpleNamespace(perf_counter=lambda: state.wall, process_time=lambda: state.busy)
    monkeypatch.setattr(crowding, "time", clock)
    monkeypatch.setattr(torch, "get_num_threads", lambda: state.threads)
    monkeypatch.setattr(torch, "set_num_threads", lambda count: setattr(state, "threads", count))
    return state


def steps(machine, count, free_cores=lambda seconds: 4, reading=0.0):
    """Each yields its time and its threads. More threads than free cores make it five times as slow."""

    def taken():
        for _ in range(count):
            free = free_cores(machine.wall)
            seconds = 0.2 / machine.threads * (1 if machine.threads <= free else 5)
            machine.wall += seconds + reading
            machine.busy += seconds * min(machine.threads, free + 0.3)
            yield machine.wall, machine.threads

    return crowding.giving_way(taken(), machine.told.append)


def test_a_quiet_machine_keeps_every_thread(machine):
    assert [threads for _, threads in steps(machine, 500)] == [4] * 500
    assert not machine.told


def test_threads_are_given_up_and_taken_back(machine):
    taken = list(steps(machine, 6000, lambda seconds: 3 if 10 < seconds < 200 else 4))
    crowded = [threads for seconds, threads in taken if 10 < seconds < 200]
    assert len(taken) == 6000
    assert len(crowded) > 0.95 * 190 / (0.2 / 3)
    assert {threads for seconds, threads in taken if seconds > 265} == {4}
    assert machine.told == [3]


def test_waiting_for_images_is_not_taken_for_a_crowd(machine):
    taken = [threads for _, threads in steps(machine, 3000, reading=0.05)]
    assert taken.count(4) > 0.97 * len(taken)
    assert not machine.told


def test_the_caller_gets_its_threads_back(machine):
    taken = steps(machine, 500, lambda seconds: 1)
    assert list(itertools.islice(taken, 20))[-1][1] == 1
    taken.close()
    assert machine.threads == 4
