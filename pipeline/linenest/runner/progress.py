"""Progress on standard error: a bar on a terminal, plain lines in a log or a notebook."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

_FIRST_LINE_S = 5.0
_LEAST_TIMED_S = 2.0  # the workers end their first tasks together, which tells no rate
_MAX_LINE_INTERVAL_S = 60.0


class Tally:
    """How far a run has come. Work resumed from a journal does not count toward the rate."""

    def __init__(self, total: int, done: int, unit: str) -> None:
        self.total, self.done, self.unit = total, done, unit
        self._start_s = time.monotonic()
        self._first: tuple[float, int] | None = None

    def advance(self, count: int) -> None:
        """Count a finished task."""
        self.done += count
        self._first = self._first or (self.elapsed_s(), self.done)

    def elapsed_s(self) -> float:
        """Return the time since the run began."""
        return time.monotonic() - self._start_s

    def rate(self) -> float | None:
        """Return how many are done in a second, or None if that is not known yet.

        It counts from the first finished task, since before that lie start-up and compilation.
        """
        if self._first is None:
            return None
        timed_s, n_timed = self.elapsed_s() - self._first[0], self.done - self._first[1]
        return n_timed / timed_s if n_timed and timed_s >= _LEAST_TIMED_S else None

    def __str__(self) -> str:
        text = f"{self.done:,} of {self.total:,} {self.unit}"
        if self._first and self.done == self.total:
            return f"{text} in {clock(self.elapsed_s())}"
        if (rate := self.rate()) is None:
            return text
        per_second = f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"
        return f"{text}, {per_second}/s, {clock((self.total - self.done) / rate)} left"


@contextmanager
def show_progress(tally: Tally, *, quiet: bool) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with the size of each finished task."""
    if quiet:
        yield tally.advance
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    if tally.done:
        print(f"Resuming: {tally} are already done.", file=sys.stderr, flush=True)
    console = Console(stderr=True)
    if console.is_jupyter or not console.is_interactive:  # a notebook's bar needs ipywidgets
        yield _line_writer(tally)
        return
    columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.fields[tally]}", markup=False)
    with Progress(*columns, console=console, refresh_per_second=4, redirect_stdout=False) as bar:
        row = bar.add_task("", total=tally.total, completed=tally.done, tally=tally)

        def advance(count: int) -> None:
            tally.advance(count)
            bar.advance(row, count)

        yield advance


def _line_writer(tally: Tally) -> Callable[[int], None]:
    """Write lines at growing intervals, so that a long job's log stays short."""
    due_s = _FIRST_LINE_S

    def advance(count: int) -> None:
        nonlocal due_s
        tally.advance(count)
        elapsed_s = tally.elapsed_s()
        if count and (elapsed_s >= due_s or tally.done == tally.total):
            print(f"{100 * tally.done // tally.total:3d}%  {tally}", file=sys.stderr, flush=True)
            due_s = elapsed_s + min(max(elapsed_s, _FIRST_LINE_S), _MAX_LINE_INTERVAL_S)

    return advance


def clock(duration_s: float) -> timedelta:
    """Round a time to whole seconds, for printing."""
    return timedelta(seconds=round(duration_s))
