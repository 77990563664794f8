"""The group for asyncio."""

import asyncio
import contextlib
import operator
from typing import Self

from . import _core, _group
from ._collectives import GroupBase, GroupOptions, Joining, Parts, Received, Reduction, Sizes
from ._errors import Error
from ._runner import Runner
from ._values import Memory


class Group(GroupBase):
    """As `yonder.Group`. Several calls may be in flight, and collectives run in the order in which they start."""

    __module__ = "yonder.aio"

    def __init__(self, runner: Runner, native: _core.Group) -> None:
        super().__init__(native)
        self._runner = runner
        self._run = runner.run

    async def barrier(self, *, timeout: float | None = None) -> None:
        await self._run(self._calls.barrier(), timeout)

    async def broadcast(self, data: Memory, root: int, *, timeout: float | None = None) -> None:
        await self._run(self._calls.broadcast(data, root), timeout)

    async def all_reduce(
        self,
        data: Memory,
        reduction: Reduction | str = Reduction.SUM,
        *,
        into: Memory | None = None,
        timeout: float | None = None,
    ) -> None:
        await self._run(self._calls.all_reduce(data, reduction, into), timeout)

    async def reduce(
        self, data: Memory, root: int, reduction: Reduction | str = Reduction.SUM, *, timeout: float | None = None
    ) -> None:
        await self._run(self._calls.reduce(data, root, reduction), timeout)

    async def all_gather(
        self, source: Memory, into: Parts, *, sizes: Sizes = None, timeout: float | None = None
    ) -> None:
        await self._run(self._calls.gather(source, into, None, sizes), timeout)

    async def reduce_scatter(
        self,
        source: Parts,
        into: Memory,
        reduction: Reduction | str = Reduction.SUM,
        *,
        sizes: Sizes = None,
        timeout: float | None = None,
    ) -> None:
        await self._run(self._calls.reduce_scatter(source, into, reduction, sizes), timeout)

    async def gather(
        self, source: Memory, into: Parts | None, root: int, *, sizes: Sizes = None, timeout: float | None = None
    ) -> None:
        await self._run(self._calls.gather(source, into, operator.index(root), sizes), timeout)

    async def scatter(
        self, source: Parts | None, into: Memory, root: int, *, sizes: Sizes = None, timeout: float | None = None
    ) -> None:
        await self._run(self._calls.scatter(source, into, root, sizes), timeout)

    async def all_to_all(
        self,
        source: Parts,
        into: Parts,
        *,
        source_sizes: Sizes = None,
        into_sizes: Sizes = None,
        timeout: float | None = None,
    ) -> None:
        await self._run(self._calls.all_to_all(source, into, source_sizes, into_sizes), timeout)

    async def send(self, data: Memory, to: int, tag: int = 0, *, timeout: float | None = None) -> None:
        await self._run(self._calls.send(data, to, tag), timeout)

    async def receive(
        self, into: Memory, source: int | None = None, tag: int = 0, *, timeout: float | None = None
    ) -> Received:
        return Received(*await self._run(self._calls.receive(into, source, tag), timeout))

    async def split(self, color: int, order: int = 0, *, timeout: float | None = None) -> "Group":
        return Group(self._runner, await self._run(self._calls.native.split(color, order), timeout))

    async def close(self, *, timeout: float | None = None) -> None:
        await self._run(self._calls.close(), timeout)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None:
            return self._calls.native.destroy()
        with contextlib.suppress(Error):
            await self.close()


for _name, _call in vars(Group).items():
    if not _name.startswith("_"):
        _call.__doc__ = getattr(_group.Group, _name).__doc__


async def join(context: _core.Context, runner: Runner, options: GroupOptions) -> Group:
    joining = Joining(context, options)
    task = asyncio.ensure_future(runner.run(joining.operation, None))
    try:
        while not (await asyncio.wait([task], timeout=0.02))[0]:
            joining.serve_store()
    finally:
        task.cancel()
    return Group(runner, task.result())
