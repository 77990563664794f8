"""The calls that block. Each `timeout` is in seconds, and ends that call alone."""

import contextlib
from collections.abc import Iterable
from typing import Self, Unpack

from . import _core
from ._collectives import GroupOptions, Joining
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
from ._group import Group
from ._memory import Domain
from ._options import ConnectionOptions, ContextOptions, ListenOptions
from ._pages import Pages, native_pages
from ._values import Access, Memory, Message


class Grant(GrantBase):
    """Keeps memory alive, and open to peers, until it is revoked or nothing refers to it. `with` revokes it."""

    def revoke(self, *, timeout: float | None = None) -> None:
        """On success the key reads and writes nothing, and the grant has let go of its memory.

        If a stopped shm peer is inside a copy, it times out (by default after 10 s), and may be tried again.
        """
        self._native.revoke().wait(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.revoke()


class Connection(ConnectionBase):
    """A reliable connection to one peer.

    Writes, atomics and sends take effect in the order started, and a read sees earlier writes. Once a call has
    returned or raised, nothing touches its memory. `with` closes the connection, and as with a socket raises
    nothing. So does dropping it, or the interpreter's exit.
    """

    def send(self, message: Memory, *, timeout: float | None = None) -> None:
        """Sends one message. It waits while the peer has too many unread, or until a large one has been fetched."""
        self._native.send(message).wait(timeout)

    def receive(self, *, timeout: float | None = None) -> Message:
        """The next message. After the last, it fails with `CLOSED` or with the connection's error.

        A timeout or a cancellation loses nothing.
        """
        return self._native.receive().wait(timeout)

    def receive_buffer(self, *, timeout: float | None = None) -> memoryview:
        """As `receive`, but a large message is not copied out of the pool."""
        return memoryview(self._native.receive_buffer().wait(timeout))

    def receive_into(self, into: Memory, *, timeout: float | None = None) -> int:
        """As `receive`, but a large message lands in `into` with no copy. Returns the size.

        One that does not fit fails with `MESSAGE_TOO_LARGE`, and stays for the next receive.
        """
        return self._native.receive_into(into).wait(timeout)

    def write(
        self,
        source: Memory,
        remote: Remote,
        notice: Memory | None = None,
        *,
        fenced: bool = False,
        unconfirmed: bool = False,
        timeout: float | None = None,
    ) -> None:
        """Writes all of `source` to the start of `remote`. Success means that it is in the peer's memory.

        The peer receives `notice` as a message once the data is in place. With `fenced` it starts only after
        earlier reads have ended. With `unconfirmed`, success means only that `source` is free.
        """
        self._native.write(source, remote, notice, fenced, unconfirmed).wait(timeout)

    def read(self, into: Memory, remote: Remote, *, fenced: bool = False, timeout: float | None = None) -> None:
        """Fills all of `into` from the start of `remote`. After a failure its contents are unspecified."""
        self._native.read(into, remote, fenced).wait(timeout)

    def write_ranges(
        self,
        ranges: Iterable[tuple[Memory, Remote]],
        notice: Memory | None = None,
        *,
        fenced: bool = False,
        unconfirmed: bool = False,
        timeout: float | None = None,
    ) -> None:
        """A `write` of each pair, as one operation."""
        self._native.write_ranges(list(ranges), notice, fenced, unconfirmed).wait(timeout)

    def read_ranges(
        self, ranges: Iterable[tuple[Memory, Remote]], *, fenced: bool = False, timeout: float | None = None
    ) -> None:
        """A `read` of each pair, as one operation."""
        self._native.read_ranges(list(ranges), fenced).wait(timeout)

    def write_pages(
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
        """Writes pages of `source` to pages of `remote`, as one operation."""
        self._native.write_pages(source, remote, native_pages(pages), notice, fenced, unconfirmed).wait(timeout)

    def read_pages(
        self, into: Memory, remote: Remote, pages: Pages, *, fenced: bool = False, timeout: float | None = None
    ) -> None:
        """Reads pages of `remote` into pages of `into`, as one operation."""
        self._native.read_pages(into, remote, native_pages(pages), fenced).wait(timeout)

    def fetch_add(self, remote: Remote, addend: int, *, fenced: bool = False, timeout: float | None = None) -> int:
        """Adds to the first 8 bytes of `remote`, which are aligned to 8. Returns their earlier value, unsigned."""
        return self._native.atomic(remote, None, word(addend), fenced).wait(timeout)

    def compare_swap(
        self, remote: Remote, expected: int, desired: int, *, fenced: bool = False, timeout: float | None = None
    ) -> int:
        """As `fetch_add`, but it stores `desired` if the word is `expected`."""
        return self._native.atomic(remote, word(expected), word(desired), fenced).wait(timeout)

    def grant(self, memory: Memory, access: Access, *, timeout: float | None = None) -> Grant:
        """Opens memory to this peer, until the grant or the connection ends. Keep the grant."""
        return Grant(self._native.grant(*granted(memory, access)).wait(timeout), self)

    def close(self, *, timeout: float | None = None) -> None:
        """Lets started operations finish, delivers every message that was sent, and ends the connection.

        It raises the connection's error, if there is one. At the timeout, the connection is stopped.
        """
        self._native.end(True).wait(timeout)

    def closed(self, *, timeout: float | None = None) -> None:
        """Waits until either side has closed the connection, or raises the error that ended it."""
        self._native.end(False).wait(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # A peer that has stopped must not hold up an exception.
        if kind is not None:
            return self._native.close_in_background()
        with contextlib.suppress(Error):
            self.close()


class ConnectRequest(ConnectRequestBase):
    """A peer that asks to connect. Dropping it rejects it."""

    def accept(self, private_data: Memory = b"", *, timeout: float | None = None) -> Connection:
        """With the listener's options. `private_data`, if there is any, replaces theirs."""
        return Connection(self._native.accept(private_data).wait(timeout))


class Listener(ListenerBase):
    """Listens on one port, on every transport that it can. `with` closes it."""

    def accept(self, *, timeout: float | None = None) -> Connection:
        """The next connection. A timeout or a cancellation loses nothing."""
        return Connection(self._native.accept().wait(timeout))

    def next_request(self, *, timeout: float | None = None) -> ConnectRequest:
        """With the option `manual_accept`, this takes the place of `accept`."""
        return ConnectRequest(self._native.next_request().wait(timeout))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Context(ContextBase):
    """An event loop, which the threads that wait on its connections run in turn.

    The package's functions use a default one. Make others to give them options, or so that threads can copy in
    parallel. It ends when nothing refers to it or to its connections.
    """

    def __init__(self, domain: Domain | None = None, **options: Unpack[ContextOptions]) -> None:
        super().__init__(domain, False, **options)

    def listen(self, address: str, **options: Unpack[ListenOptions]) -> Listener:
        """Listens on `host:port`, `:port` or `transport://host:port`. Port 0 takes any that is free."""
        return Listener(_core.Listener(self._native, checked(address), dict(options)))

    def connect(
        self, address: str, *, timeout: float | None = None, **options: Unpack[ConnectionOptions]
    ) -> Connection:
        """Tries shm, verbs and iwarp in turn, or the transport that the address names."""
        return Connection(self._native.connect(checked(address), dict(options)).wait(timeout))

    def share(self, memory: Memory, access: Access) -> Grant:
        """Opens memory to any peer of the domain that is given the grant's `remote`. Keep the grant."""
        return Grant(self._native.share(*granted(memory, access)).wait(None), None)

    def join_group(self, **options: Unpack[GroupOptions]) -> Group:
        """Returns once all ranks have come. Without `rank` and `size`, it asks torchrun, mpirun or srun."""
        return Group(Joining(self._native, options).wait())


_default = PerProcess(Context)


def listen(address: str, **options: Unpack[ListenOptions]) -> Listener:
    """Listens on `host:port`, `:port` or `transport://host:port`. Port 0 takes any that is free."""
    return _default.get().listen(address, **options)


def connect(address: str, *, timeout: float | None = None, **options: Unpack[ConnectionOptions]) -> Connection:
    """Tries shm, verbs and iwarp in turn, or the transport that the address names."""
    return _default.get().connect(address, timeout=timeout, **options)


def share(memory: Memory, access: Access) -> Grant:
    """Opens memory to any peer of the default domain that is given the grant's `remote`. Keep the grant."""
    return _default.get().share(memory, access)


def join_group(**options: Unpack[GroupOptions]) -> Group:
    """Returns once all ranks have come. Without `rank` and `size`, it asks torchrun, mpirun or srun."""
    return _default.get().join_group(**options)
