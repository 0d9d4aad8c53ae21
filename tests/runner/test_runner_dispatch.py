"""The order in which tasks are handed out, and what the user sees meanwhile."""

from collections import deque
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from linenest.runner import progress
from linenest.runner.run import _dispatch
from linenest.runner.workers.worker import Finished, Ready


class PretendPool:
    """Workers that become ready and finish in any order."""

    def __init__(self, n_workers, random):
        self.queues = {}
        self.n_workers = n_workers
        self.random = random
        self.longest_queue = 0

    def __len__(self):
        return self.n_workers

    def assign(self, worker, index):
        self.queues[worker].append(index)
        self.longest_queue = max(self.longest_queue, len(self.queues[worker]))

    def receive(self):
        active = [worker for worker in range(self.n_workers) if self.queues.get(worker, True)]
        worker = self.random.choice(active)
        if worker not in self.queues:
            self.queues[worker] = deque()
            return [(worker, Ready())]
        return [(worker, Finished(self.queues[worker].popleft(), b""))]


@given(st.integers(1, 8), st.integers(1, 40), st.randoms(use_true_random=False))
def test_each_task_is_done_once_with_one_ahead(n_workers, n_tasks, random):
    pool = PretendPool(n_workers, random)
    done = [finished.task for finished in _dispatch(pool, deque(range(n_tasks)))]
    assert sorted(done) == list(range(n_tasks))
    assert pool.longest_queue == (2 if n_tasks > n_workers + 1 else 1)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now_s=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now_s))
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    return clock


def work_for_ten_minutes(clock, *, quiet=False):
    """Resume at 4,000, compile for 100 s, then do 10 a second."""
    with progress.show_progress(progress.Tally(10_000, 4_000, "spectra"), quiet=quiet) as advance:
        clock.now_s += 100
        for _ in range(600):
            clock.now_s += 1
            advance(10)


def test_a_log_gets_few_plain_lines_with_the_true_rate(clock, capsys):
    work_for_ten_minutes(clock)
    out, err = capsys.readouterr()
    lines = err.splitlines()
    assert (out, len(lines)) == ("", 12)
    assert lines[0] == "Resuming: 4,000 of 10,000 spectra are already done."
    assert lines[1] == " 40%  4,010 of 10,000 spectra"  # the compile tells nothing of the rate
    assert lines[2] == " 46%  4,610 of 10,000 spectra, 10/s, 0:08:59 left"
    assert lines[-1] == "100%  10,000 of 10,000 spectra in 0:11:40"


def test_a_terminal_gets_a_bar(clock, capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    work_for_ten_minutes(clock)
    err = capsys.readouterr().err
    assert "━━━" in err
    assert "10,000 of 10,000 spectra" in err


def test_quiet_prints_nothing(clock, capsys):
    work_for_ten_minutes(clock, quiet=True)
    assert capsys.readouterr() == ("", "")
