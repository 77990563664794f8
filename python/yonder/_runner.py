"""Runs a context's operations from asyncio's event loop, which watches its descriptor."""

import asyncio
import contextlib
import functools
import os
import weakref
from collections.abc import Iterable
from typing import Any, TypeVar

from . import _core

T = TypeVar("T")

# After this many operations that ended at once, a task lets others run.
_BUDGET = 16


def _wake(future: "asyncio.Future[None]") -> None:
    if not future.done():
        future.set_result(None)


def _poll_if_alive(runner: "weakref.ref[Runner]", _waiting: object, loop: asyncio.AbstractEventLoop) -> None:
    """Through `_waiting` the loop keeps the tasks that wait, and they keep the runner."""
    if alive := runner():
        alive._poll(loop)


def _leave_loops(context: _core.Context, loops: Iterable[asyncio.AbstractEventLoop], process: int) -> None:
    """The context's descriptor stays open until each loop has forgotten it."""
    if os.getpid() != process:
        return
    for loop in loops:
        with contextlib.suppress(RuntimeError):  # It is closed.
            loop.call_soon_threadsafe(lambda each: each.remove_reader(context.descriptor()), loop)


class Runner:
    def __init__(self, context: _core.Context) -> None:
        self._context = context
        self._loops: weakref.WeakSet[asyncio.AbstractEventLoop] = weakref.WeakSet()
        self._waiting: dict[int, asyncio.Future[None]] = {}
        self._budget = _BUDGET
        self._reader = functools.partial(_poll_if_alive, weakref.ref(self), self._waiting)
        finalizer: Any = weakref.finalize(self, _leave_loops, context, self._loops, os.getpid())
        finalizer.atexit = False

    def join_loop(self) -> asyncio.AbstractEventLoop:
        """Any loop that uses the context runs it, until that loop is closed or nothing refers to this."""
        loop = asyncio.get_running_loop()
        if loop not in self._loops:
            self._context.check_process()
            loop.add_reader(self._context.descriptor(), self._reader, loop)
            self._loops.add(loop)
        return loop

    async def run(self, operation: "_core.Operation[T]", timeout: float | None) -> T:
        loop = self.join_loop()
        try:
            if others := operation.start(timeout, self._is_idle(loop)):
                self._tell(loop, others)
            if ticket := operation.ticket():
                await self._end_of(operation, ticket, loop)
            else:
                self._budget -= 1
                if self._budget <= 0:
                    self._budget = _BUDGET
                    await asyncio.sleep(0)
        except asyncio.CancelledError:
            # The caller must not resume while its memory is in use.
            if not operation.ended():
                operation.cancel()
                self._poll(loop)
            while not operation.ended():
                with contextlib.suppress(asyncio.CancelledError):
                    await self._end_of(operation, operation.ticket(), loop)
            operation.discard()
            raise
        except BaseException:
            operation.discard()
            raise
        return operation.result()

    def _is_idle(self, loop: asyncio.AbstractEventLoop) -> bool:
        """Whether nothing is ready to run, except perhaps this context's poll, which follows every operation."""
        # asyncio has no public way to ask. Any other loop is taken to be busy.
        try:
            ready = loop._ready  # type: ignore[attr-defined]
            return not ready or (len(ready) == 1 and ready[0]._callback is self._reader)
        except AttributeError:
            return False

    async def _end_of(self, operation: "_core.Operation[T]", ticket: int, loop: asyncio.AbstractEventLoop) -> None:
        future = self._waiting[ticket] = loop.create_future()
        try:
            # Another thread's loop may have seen its end already.
            if not operation.ended():
                await future
        finally:
            del self._waiting[ticket]

    def _poll(self, loop: asyncio.AbstractEventLoop) -> None:
        if ended := self._context.poll():
            self._tell(loop, ended)

    def _tell(self, loop: asyncio.AbstractEventLoop, tickets: list[int]) -> None:
        for ticket in tickets:
            future = self._waiting.get(ticket)
            if future is None:
                continue
            if future.get_loop() is loop:
                _wake(future)
            else:
                with contextlib.suppress(RuntimeError):  # That loop is closed.
                    future.get_loop().call_soon_threadsafe(_wake, future)
