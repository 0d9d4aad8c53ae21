"""Writing a result in the background while its tasks run, so that little is left at the end."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, Self


class Step(NamedTuple):
    """Work that can be done once the first `n_tasks` tasks are in the journal."""

    n_tasks: int
    do: Callable[[], None]


class Follower:
    """A background writer: does steps on a thread, in order, as the tasks that they need finish.

    Leaving the `with` block does those that remain, or after an error drops them. The steps read
    from the journal, so a writer that falls behind holds up nothing and piles up no data.
    """

    def __init__(self, steps: Iterable[Step]) -> None:
        self._waiting = deque(steps)
        self._started: deque[Future[None]] = deque()
        self._thread = ThreadPoolExecutor(1)

    def advance(self, n_tasks: int) -> None:
        """Hear that the first `n_tasks` are saved. Never waits; raises a failed step's error."""
        while self._started and self._started[0].done():
            self._started.popleft().result()
        while self._waiting and self._waiting[0].n_tasks <= n_tasks:
            self._start_next()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                while self._waiting:
                    self._start_next()
                for step in self._started:
                    step.result()
        finally:
            self._thread.shutdown(cancel_futures=True)

    def _start_next(self) -> None:
        self._started.append(self._thread.submit(self._waiting.popleft().do))
