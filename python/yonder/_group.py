"""The group whose calls block."""

import contextlib
import operator
from typing import Self

from ._collectives import GroupBase, Parts, Received, Reduction, Sizes
from ._errors import Error
from ._values import Memory


class Group(GroupBase):
    """Processes that compute together. All ranks call the same collectives in the same order.

    Parts are one for each rank: a list of arrays, or one array in equal parts, or in parts of `sizes` elements.

    A bad argument harms nothing, and nor does a `receive` that times out before a large message has begun to land.
    Any other failure, by a `timeout` or Ctrl-C too, fails the group on every rank, with an error that names the
    rank at fault. `with` closes it.
    """

    def barrier(self, *, timeout: float | None = None) -> None:
        """Returns once all ranks have called it."""
        self._calls.barrier().wait(timeout)

    def broadcast(self, data: Memory, root: int, *, timeout: float | None = None) -> None:
        """Every rank's `data` gets the root's."""
        self._calls.broadcast(data, root).wait(timeout)

    def all_reduce(
        self,
        data: Memory,
        reduction: Reduction | str = Reduction.SUM,
        *,
        into: Memory | None = None,
        timeout: float | None = None,
    ) -> None:
        """In place, or `into` another array. Every rank gets the same bits."""
        self._calls.all_reduce(data, reduction, into).wait(timeout)

    def reduce(
        self, data: Memory, root: int, reduction: Reduction | str = Reduction.SUM, *, timeout: float | None = None
    ) -> None:
        """Only the root's `data` changes."""
        self._calls.reduce(data, root, reduction).wait(timeout)

    def all_gather(self, source: Memory, into: Parts, *, sizes: Sizes = None, timeout: float | None = None) -> None:
        """Part r of `into` gets rank r's `source`."""
        self._calls.gather(source, into, None, sizes).wait(timeout)

    def reduce_scatter(
        self,
        source: Parts,
        into: Memory,
        reduction: Reduction | str = Reduction.SUM,
        *,
        sizes: Sizes = None,
        timeout: float | None = None,
    ) -> None:
        """Rank r's `into` gets the reduction of every rank's part r."""
        self._calls.reduce_scatter(source, into, reduction, sizes).wait(timeout)

    def gather(
        self, source: Memory, into: Parts | None, root: int, *, sizes: Sizes = None, timeout: float | None = None
    ) -> None:
        """As `all_gather`, but only the root's `into` is looked at."""
        self._calls.gather(source, into, operator.index(root), sizes).wait(timeout)

    def scatter(
        self, source: Parts | None, into: Memory, root: int, *, sizes: Sizes = None, timeout: float | None = None
    ) -> None:
        """Rank r's `into` gets part r of the root's `source`."""
        self._calls.scatter(source, into, root, sizes).wait(timeout)

    def all_to_all(
        self,
        source: Parts,
        into: Parts,
        *,
        source_sizes: Sizes = None,
        into_sizes: Sizes = None,
        timeout: float | None = None,
    ) -> None:
        """Part r of `source` goes to rank r, and part r of `into` comes from it."""
        self._calls.all_to_all(source, into, source_sizes, into_sizes).wait(timeout)

    def send(self, data: Memory, to: int, tag: int = 0, *, timeout: float | None = None) -> None:
        """Messages from one rank with one tag arrive in order.

        It waits for the matching receive above 8 KiB, or once the receiver holds 256 KiB of this rank's messages.
        """
        self._calls.send(data, to, tag).wait(timeout)

    def receive(
        self, into: Memory, source: int | None = None, tag: int = 0, *, timeout: float | None = None
    ) -> Received:
        """From any rank, without a `source`. A message that does not fit stays for the next receive."""
        return Received(*self._calls.receive(into, source, tag).wait(timeout))

    def split(self, color: int, order: int = 0, *, timeout: float | None = None) -> "Group":
        """A collective. Ranks with one `color` form a group, numbered by `order` and then by their ranks here."""
        return Group(self._calls.native.split(color, order).wait(timeout))

    def close(self, *, timeout: float | None = None) -> None:
        """Lets started calls finish, delivers what was sent, and leaves the group. It is no collective."""
        self._calls.close().wait(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None:
            return self._calls.native.destroy()
        with contextlib.suppress(Error):
            self.close()
