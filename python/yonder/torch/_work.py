"""What an asynchronous call gives, and the thread that sees it to its end."""

import contextlib
import math
import queue
import threading
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, TypeAlias

import torch
import torch.distributed as dist

from .. import _core
from .._errors import Errc, Error

Operations: TypeAlias = "list[_core.Operation[Any]]"
Copies = list[tuple[torch.Tensor, torch.Tensor]]


def torch_error(error: Error) -> RuntimeError:
    """Programs catch PyTorch's errors, whatever the back end."""
    translated = (RuntimeError if error.code is Errc.INVALID_ARGUMENT else dist.DistBackendError)(
        f"yonder: {error}"
    )
    translated.__cause__ = error
    return translated


@contextlib.contextmanager
def torch_errors() -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise torch_error(error) from error


def copy_back(copies: Copies) -> None:
    # As with any back end, autograd does not see the change.
    for tensor, dense in copies:
        tensor.data.copy_(dense)


class Work(dist.Work):
    """Operations that have been launched. Whichever thread needs their end first waits for it."""

    def __init__(
        self, operations: Operations, results: list[torch.Tensor], copies: Copies, keeper: "set[Work] | None" = None
    ) -> None:
        """It is in `keeper` until it has ended."""
        super().__init__()
        self._keeper = keeper
        if keeper is not None:
            keeper.add(self)
        self._operations = operations
        self._results = results
        self._copies = copies
        self._value: Any = None
        self._error: BaseException | None = None
        self._ended = not operations
        self._settling = threading.Lock()
        self._futures: list[torch.futures.Future[None]] = []
        self.watched = False
        """Some thread will call `settle`."""

    def settle(self, seconds: float = math.inf) -> bool:
        """Gives whether it has ended within that time. If so, its futures are told."""
        if not self._ended or self._futures:
            try:
                self.finish(seconds)
            finally:
                self.tell_futures()
        return self._ended

    def finish(self, seconds: float = math.inf) -> None:
        """The wait alone, which runs no callback."""
        deadline = time.monotonic() + seconds
        if not self._ended and self._settling.acquire(timeout=-1 if seconds == math.inf else seconds):
            try:
                self._wait_for_operations(deadline)
            finally:
                self._settling.release()

    def has_futures(self) -> bool:
        return bool(self._futures)

    def _wait_for_operations(self, deadline: float) -> None:
        try:
            while self._operations:
                operation = self._operations[0]
                while deadline != math.inf and not operation.ended():
                    if time.monotonic() >= deadline:
                        return
                    operation.wait_briefly()
                self._value = operation.result() if operation.ended() else operation.wait(None)
                del self._operations[0]
            copy_back(self._copies)
        except Error as error:
            self._error = torch_error(error)
        except BaseException as error:
            self._error = dist.DistBackendError(f"yonder: the wait was ended by {error!r}")
            self._end()
            if not isinstance(error, Exception):
                raise
        self._end()

    def _end(self) -> None:
        self._operations, self._copies, self._ended = [], [], True
        if self._keeper is not None:
            self._keeper.discard(self)

    def tell_futures(self) -> None:
        while self._ended:
            try:
                future = self._futures.pop()
            except IndexError:
                return
            future.set_result(None)

    def wait(self, timeout: timedelta | None = None) -> bool:
        if not self.settle(timeout.total_seconds() if timeout else math.inf):
            raise dist.DistBackendError(f"yonder: the operation has not ended within the timeout of {timeout}")
        if self._error is not None:
            raise self._error
        return True

    def get_future(self) -> "torch.futures.Future[list[torch.Tensor]]":
        ended: torch.futures.Future[None] = torch.futures.Future()
        # Only an exception in a callback makes a future that C++ code, such as DDP's, sees as failed.
        future = ended.then(lambda _: self.result())
        self._futures.append(ended)
        if not self.is_completed() and not self.watched:
            self.watched = True
            threading.Thread(target=self.settle, name="yonder-work", daemon=True).start()
        self.tell_futures()
        return future

    def is_completed(self) -> bool:
        return self.settle(0)

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> BaseException | None:
        return self._error

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._results

    def source_rank(self) -> int:
        self.wait()
        if self._value is None:
            raise RuntimeError("yonder: only a receive has a source rank")
        return int(self._value[0])

    _source_rank = source_rank


class Finisher:
    """Runs a group's collectives in their order while the program computes, and completes their futures.

    Two threads take turns, since a future's callback may wait for a later future. While it does, each later work's
    callbacks get a thread of their own.
    """

    _PATIENCE = 0.1
    """The seconds for which futures wait for the callbacks of earlier ones."""

    def __init__(self) -> None:
        self._works: queue.SimpleQueue[Work | None] = queue.SimpleQueue()
        self._finishing = threading.Lock()
        self._telling = threading.Lock()
        self._threads = [threading.Thread(target=self._run, name="yonder-finisher", daemon=True) for _ in range(2)]
        for thread in self._threads:
            thread.start()

    def _run(self) -> None:
        while True:
            with self._finishing:
                if (work := self._finish_until_futures()) is None:
                    self._works.put(None)  # For the other thread.
                    return
                in_turn = self._telling.acquire(timeout=self._PATIENCE)
            if in_turn:
                try:
                    work.tell_futures()
                finally:
                    self._telling.release()
            else:
                threading.Thread(target=work.tell_futures, name="yonder-work", daemon=True).start()
            del work  # It holds tensors.

    def _finish_until_futures(self) -> Work | None:
        while (work := self._works.get()) is not None:
            work.finish()
            if work.has_futures():
                break
            del work
        return work

    def add(self, work: Work) -> None:
        work.watched = True
        # A future's callback runs here, and may wait for the future of a collective that it starts.
        if threading.current_thread() in self._threads:
            work.settle()
        else:
            self._works.put(work)

    def stop(self) -> None:
        self._works.put(None)
        if threading.current_thread() not in self._threads:
            for thread in self._threads:
                thread.join()
