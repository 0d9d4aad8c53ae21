"""Steps that follow a run on a thread of their own."""

import threading
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from linenest.runner import Journal
from linenest.runner.follower import Follower, Step

PATIENCE_S = 60


@settings(max_examples=40, deadline=None)
@given(st.permutations(range(6)), st.lists(st.integers(0, 6), max_size=8))
def test_steps_keep_their_order_and_never_pass_the_journal(arrivals, needs):
    journal, seen = Journal(None, 6, {}), []

    def look(number):
        seen.append((number, min(journal.unfinished(), default=6) >= needs[number]))

    with Follower(Step(need, partial(look, n)) for n, need in enumerate(needs)) as follower:
        n_whole = 0
        for task in arrivals:
            journal.append(task, b"")
            follower.advance(n_whole := journal.first_unfinished(n_whole))
    assert n_whole == 6
    assert seen == [(number, True) for number in range(len(needs))]


def test_a_slow_step_does_not_hold_up_the_run():
    released, waits = threading.Event(), []
    with Follower([Step(1, lambda: waits.append(released.wait(PATIENCE_S)))] * 3) as follower:
        follower.advance(1)
        follower.advance(2)
        released.set()
    assert waits == [True] * 3


def test_a_failed_step_stops_the_run_at_its_next_task():
    passed = threading.Event()
    with Follower([Step(1, lambda: 1 / 0), Step(1, passed.set)]) as follower:
        follower.advance(1)
        assert passed.wait(PATIENCE_S)
        with pytest.raises(ZeroDivisionError):
            follower.advance(2)


def test_a_step_that_fails_after_the_last_task_is_heard():
    with pytest.raises(ZeroDivisionError), Follower([Step(1, lambda: 1 / 0)]):
        pass


def test_a_broken_run_starts_no_more_steps():
    done = []
    with pytest.raises(KeyboardInterrupt), Follower([Step(1, partial(done.append, 1))]):
        raise KeyboardInterrupt
    assert done == []
