"""Wait for the trials of several workloads at once."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")


class Turns:
    """Threads of which one runs at a time, and gives way only while its trial runs. So nothing else needs a lock."""

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._is_over = False

    def until(
        self,
        work: Callable[[int], Result],
        items: Sequence[int],
        jobs: int,
        is_last: Callable[[Result], bool],
    ) -> list[Result]:
        """The results in order, up to the first that `is_last`, whatever the number of `jobs`."""
        done: dict[int, Result] = {}

        def in_turn(item: int) -> None:
            with self._turn:
                if not self._is_over and not any(map(is_last, done.values())):
                    done[item] = work(item)

        if jobs == 1:
            for item in items:
                in_turn(item)
        else:
            self._at_once(in_turn, items, jobs)
        results = []
        for item in items:
            if item in done:
                results.append(done[item])
                if is_last(done[item]):
                    break
        return results

    def _at_once(self, work: Callable[[int], None], items: Sequence[int], jobs: int) -> None:
        pool = ThreadPoolExecutor(jobs)
        try:
            list(pool.map(work, items))
        finally:
            self._is_over = True
            pool.shutdown()
            self._is_over = False

    def give_way(self) -> None:
        """Raises `CancelledError` once another thread has failed, or the user has interrupted."""
        if not self._turn.locked():
            return
        self._turn.release()
        time.sleep(0.001)
        self._turn.acquire()
        if self._is_over:
            raise CancelledError
