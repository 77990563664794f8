"""Objects that a process makes on first use, and that a forked child makes anew."""

import os
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class PerProcess(Generic[T]):
    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._made: dict[None, T] = {}
        os.register_at_fork(after_in_child=self._made.clear)

    def get(self) -> T:
        # With no lock, which a signal handler could meet again. Of threads that race, one wins.
        return self._made[None] if self._made else self._made.setdefault(None, self._make())
