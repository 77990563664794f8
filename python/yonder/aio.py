"""yonder for asyncio. Each call means what the blocking one of its name means, and what waits is awaited.

The event loop itself does the work, with no other thread. Cancelling a task ends its operation alone, and nothing
touches that operation's memory once the task has seen the cancellation.
"""

import asyncio
import contextlib
from collections.abc import Coroutine, Generator, Iterable
from typing import Any, Self, Unpack

from . import _aio_group, _blocking, _core
from ._aio_group import Group
from ._collectives import GroupOptions
from ._common import (
    ConnectionBase,
    ConnectRequestBase,
    ContextBase,
    GrantBase,
    ListenerBase,
    checked,
    granted,
    word,
)
from ._core import Remote
from ._defaults import PerProcess
from ._errors import Error
from ._memory import Domain
from ._options import ConnectionOptions, ContextOptions, ListenOptions
from ._pages import Pages, native_pages
from ._runner import Runner
from ._values import Access, Memory, Message

__all__ = [
    "ConnectRequest",
    "Connecting",
    "Connection",
    "Context",
    "Grant",
    "Group",
    "Listener",
    "connect",
    "join_group",
    "listen",
    "share",
]


class Grant(GrantBase):
    """As `yonder.Grant`. `async with` revokes it."""

    def __init__(self, runner: Runner, native: _core.Grant, connection: object) -> None:
        super().__init__(native, connection)
        self._run = runner.run

    async def revoke(self, *, timeout: float | None = None) -> None:
        await self._run(self._native.revoke(), timeout)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.revoke()


class Connection(ConnectionBase):
    """As `yonder.Connection`. Many tasks may have operations in flight on it, and `async with` closes it."""

    def __init__(self, runner: Runner, native: _core.Connection) -> None:
        super().__init__(native)
        self._runner = runner
        self._run = runner.run

    async def send(self, message: Memory, *, timeout: float | None = None) -> None:
        await self._run(self._native.send(message), timeout)

    async def receive(self, *, timeout: float | None = None) -> Message:
        return await self._run(self._native.receive(), timeout)

    async def receive_buffer(self, *, timeout: float | None = None) -> memoryview:
        block = await self._run(self._native.receive_buffer(), timeout)
        return memoryview(block)

    async def receive_into(self, into: Memory, *, timeout: float | None = None) -> int:
        return await self._run(self._native.receive_into(into), timeout)

    async def write(
        self,
        source: Memory,
        remote: Remote,
        notice: Memory | None = None,
        *,
        fenced: bool = False,
        unconfirmed: bool = False,
        timeout: float | None = None,
    ) -> None:
        await self._run(self._native.write(source, remote, notice, fenced, unconfirmed), timeout)

    async def read(
        self, into: Memory, remote: Remote, *, fenced: bool = False, timeout: float | None = None
    ) -> None:
        await self._run(self._native.read(into, remote, fenced), timeout)

    async def write_ranges(
        self,
        ranges: Iterable[tuple[Memory, Remote]],
        notice: Memory | None = None,
        *,
        fenced: bool = False,
        unconfirmed: bool = False,
        timeout: float | None = None,
    ) -> None:
        await self._run(self._native.write_ranges(list(ranges), notice, fenced, unconfirmed), timeout)

    async def read_ranges(
        self, ranges: Iterable[tuple[Memory, Remote]], *, fenced: bool = False, timeout: float | None = None
    ) -> None:
        await self._run(self._native.read_ranges(list(ranges), fenced), timeout)

    async def write_pages(
        self,
        source: Memory,
        remote: Remote,
        pages: Pages,
        notice: Memory | None = None,
        *,
        fenced: bool = False,
        unconfirmed: bool = False,
        timeout: float | None = None,
    ) -> None:
        operation = self._native.write_pages(source, remote, native_pages(pages), notice, fenced, unconfirmed)
        await self._run(operation, timeout)

    async def read_pages(
        self, into: Memory, remote: Remote, pages: Pages, *, fenced: bool = False, timeout: float | None = None
    ) -> None:
        await self._run(self._native.read_pages(into, remote, native_pages(pages), fenced), timeout)

    async def fetch_add(
        self, remote: Remote, addend: int, *, fenced: bool = False, timeout: float | None = None
    ) -> int:
        return await self._run(self._native.atomic(remote, None, word(addend), fenced), timeout)

    async def compare_swap(
        self, remote: Remote, expected: int, desired: int, *, fenced: bool = False, timeout: float | None = None
    ) -> int:
        return await self._run(self._native.atomic(remote, word(expected), word(desired), fenced), timeout)

    async def grant(self, memory: Memory, access: Access, *, timeout: float | None = None) -> Grant:
        return Grant(self._runner, await self._run(self._native.grant(*granted(memory, access)), timeout), self)

    async def close(self, *, timeout: float | None = None) -> None:
        await self._run(self._native.end(True), timeout)

    async def closed(self, *, timeout: float | None = None) -> None:
        await self._run(self._native.end(False), timeout)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # A peer that has stopped must not hold up an exception.
        if kind is not None:
            return self._native.close_in_background()
        with contextlib.suppress(Error):
            await self.close()


class Connecting(Coroutine[Any, Any, Connection]):
    """What `connect` returns: a coroutine, which `async with` takes too."""

    def __init__(self, steps: Coroutine[Any, Any, Connection]) -> None:
        self._steps = steps

    def __await__(self) -> Generator[Any, None, Connection]:
        return self._steps.__await__()

    def send(self, value: Any, /) -> Any:
        return self._steps.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._steps.throw(*exception)

    def close(self) -> None:
        self._steps.close()

    async def __aenter__(self) -> Connection:
        self._connection = await self._steps
        return self._connection

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await self._connection.__aexit__(kind)


class ConnectRequest(ConnectRequestBase):
    """A peer that asks to connect. Dropping it rejects it."""

    def __init__(self, runner: Runner, native: _core.ConnectRequest) -> None:
        super().__init__(native)
        self._runner = runner

    async def accept(self, private_data: Memory = b"", *, timeout: float | None = None) -> Connection:
        return Connection(self._runner, await self._runner.run(self._native.accept(private_data), timeout))


class Listener(ListenerBase):
    """Listens on one port, on every transport that it can. `async with` closes it, and awaiting it gives itself."""

    def __init__(self, runner: Runner, native: _core.Listener) -> None:
        super().__init__(native)
        self._runner = runner

    async def accept(self, *, timeout: float | None = None) -> Connection:
        return Connection(self._runner, await self._runner.run(self._native.accept(), timeout))

    async def next_request(self, *, timeout: float | None = None) -> ConnectRequest:
        return ConnectRequest(self._runner, await self._runner.run(self._native.next_request(), timeout))

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()


class Context(ContextBase):
    """Connections that asyncio runs. Each event loop has a default one; make another to give it options."""

    def __init__(self, domain: Domain | None = None, **options: Unpack[ContextOptions]) -> None:
        super().__init__(domain, True, **options)
        self._runner = Runner(self._native)

    def listen(self, address: str, **options: Unpack[ListenOptions]) -> Listener:
        self._runner.join_loop()
        return Listener(self._runner, _core.Listener(self._native, checked(address), dict(options)))

    def connect(
        self, address: str, *, timeout: float | None = None, **options: Unpack[ConnectionOptions]
    ) -> Connecting:
        return Connecting(_connect(self, address, timeout, options))

    async def share(self, memory: Memory, access: Access) -> Grant:
        return Grant(self._runner, await self._runner.run(self._native.share(*granted(memory, access)), None), None)

    async def join_group(self, **options: Unpack[GroupOptions]) -> Group:
        return await _aio_group.join(self._native, self._runner, options)


_defaults: PerProcess[dict[asyncio.AbstractEventLoop, Context]] = PerProcess(dict)


def _default() -> Context:
    loop = asyncio.get_running_loop()
    contexts = _defaults.get()
    if loop not in contexts:
        for other in list(contexts):
            if other.is_closed():
                contexts.pop(other, None)
        contexts[loop] = Context()
    return contexts[loop]


async def _connect(
    context: Context | None, address: str, timeout: float | None, options: ConnectionOptions
) -> Connection:
    context = context or _default()
    runner = context._runner
    return Connection(runner, await runner.run(context._native.connect(checked(address), dict(options)), timeout))


def listen(address: str, **options: Unpack[ListenOptions]) -> Listener:
    return _default().listen(address, **options)


def connect(address: str, *, timeout: float | None = None, **options: Unpack[ConnectionOptions]) -> Connecting:
    return Connecting(_connect(None, address, timeout, options))


async def share(memory: Memory, access: Access) -> Grant:
    return await _default().share(memory, access)


async def join_group(**options: Unpack[GroupOptions]) -> Group:
    return await _default().join_group(**options)


def _copy_documentation(own: dict[str, Any], blocking: object) -> None:
    for name, member in own.items():
        if name.startswith("_") or getattr(member, "__module__", None) != __name__ or not hasattr(blocking, name):
            continue
        if isinstance(member, type):
            _copy_documentation(dict(vars(member)), getattr(blocking, name))
        else:
            member.__doc__ = getattr(blocking, name).__doc__


_copy_documentation(globals(), _blocking)
