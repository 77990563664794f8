"""Makes the operations of a group, for the blocking class, asyncio's and PyTorch's back end."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any, NamedTuple, Protocol, TypeAlias

from . import _core
from ._common import Named
from ._errors import Errc, error_of
from ._options import ConnectionOptions
from ._values import Memory, Transport


class Reduction(StrEnum):
    """How the ranks' elements are combined. float16 and bfloat16 are accumulated in float32, and rounded once."""

    SUM = auto()
    AVERAGE = auto()
    PRODUCT = auto()
    MINIMUM = auto()
    MAXIMUM = auto()
    BIT_AND = auto()
    BIT_OR = auto()
    BIT_XOR = auto()


class Store(Protocol):
    """A key-value store that all ranks see. Groups that meet at the same time need different ones."""

    def set(self, key: str, value: str, /) -> object:
        """Rank 0 says where it listens."""

    def get(self, key: str, /) -> str | bytes | None:
        """None if the key has not been set yet. It does not wait."""


class GroupOptions(ConnectionOptions, total=False):
    """As the C++ `GroupOptions`, with those of its connections among them."""

    rank: int
    size: int
    meet: str
    store: Store
    interface: str
    transport: Transport | str
    timeout: float


class Received(NamedTuple):
    """The rank that has sent a message, and its size in bytes."""

    rank: int
    size: int


@dataclass(frozen=True)
class GroupStatistics:
    """Of one rank's collectives, without headers."""

    collectives: int
    steps: int
    bytes_sent: int
    bytes_received: int
    staging_bytes: int
    shm_peers: int
    verbs_peers: int
    iwarp_peers: int


Parts: TypeAlias = Memory | Sequence[Memory]
Sizes: TypeAlias = Sequence[int] | None
Pending: TypeAlias = "_core.Operation[None]"


class Kind:
    BARRIER, BROADCAST, ALL_REDUCE, REDUCE, ALL_GATHER, REDUCE_SCATTER = range(6)
    GATHER, SCATTER, ALL_TO_ALL, SEND, CLOSE = range(6, 11)


class Element(NamedTuple):
    """A type without a name of the library's is moved as bytes, `scale` for each element, and cannot be reduced."""

    name: str
    code: int
    size: int
    scale: int = 1


# In the order of the C++ DataType.
_NAMES = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64 complex64 complex128"
)
_SIZES = (1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16)
_ELEMENTS = {name: Element(name, code, _SIZES[code]) for code, name in enumerate(_NAMES.split())}
_BYTE = _ELEMENTS["uint8"]
_FAMILIES = {"bhilqn": "int", "BHILQNc": "uint", "efd": "float"}
_REDUCTIONS: dict[str, int] = {reduction: code for code, reduction in enumerate(Reduction)}
_by_dtype: dict[object, Element] = {}


def _named(name: str, size: int) -> Element:
    return _ELEMENTS.get(name) or Element(name, _BYTE.code, 1, size)


def _element_of(memory: Any) -> Element:
    if (dtype := getattr(memory, "dtype", None)) is not None:
        if (element := _by_dtype.get(dtype)) is None:
            element = _by_dtype[dtype] = _named(str(dtype).removeprefix("torch."), dtype.itemsize)
        return element
    try:
        view = memoryview(memory)
    except TypeError:
        raise TypeError(f"a {type(memory).__name__} is no array; pass an array, a tensor or a buffer") from None
    letter = view.format.lstrip("@=")
    for letters, family in _FAMILIES.items():
        if len(letter) == 1 and letter in letters:
            return _named(f"{family}{8 * view.itemsize}", view.itemsize)
    return _named("bool" if letter == "?" else view.format, view.itemsize)


def _invalid(message: str) -> Exception:
    return error_of(Errc.INVALID_ARGUMENT, message)


def _reduction_code(reduction: Reduction | str, element: Element) -> int:
    if element.name not in _ELEMENTS:
        raise _invalid(f"{element.name} cannot be reduced; these types can: {', '.join(_ELEMENTS)}")
    try:
        return _REDUCTIONS[reduction]
    except KeyError:
        raise _invalid(f"there is no reduction {reduction!r}; there are: {', '.join(Reduction)}") from None


class Calls:
    """Each gives an operation that has not been started."""

    def __init__(self, native: _core.Group) -> None:
        self.native = native
        self.rank = native.rank
        self.size = native.size

    def _side(self, parts: Any, sizes: Sizes, element: Element) -> object:
        listed = isinstance(parts, (list, tuple))
        if listed and sizes is not None:
            raise _invalid("a list of parts needs no sizes")
        if (listed or sizes is not None) and (count := len(parts if sizes is None else sizes)) != self.size:
            raise _invalid(f"there are {count} parts for {self.size} ranks")
        for part in parts if listed else [parts]:
            if (other := _element_of(part)) != element:
                raise _invalid(f"all arrays must have one type, but there are {element.name} and {other.name}")
        if sizes is None:
            return list(parts) if listed else parts
        if min(sizes) < 0:
            raise _invalid(f"a part cannot have {min(sizes)} elements")
        return parts, [operator.index(size) * element.scale for size in sizes]

    def barrier(self) -> Pending:
        return self.native.call(Kind.BARRIER, _BYTE.code, 1, None, None, 0, 0, 0)

    def broadcast(self, data: Memory, root: int) -> Pending:
        element = _element_of(data)
        source, into = (data, None) if root == self.rank else (None, data)
        return self.native.call(Kind.BROADCAST, element.code, element.size, source, into, 0, root, 0)

    def all_reduce(self, data: Memory, reduction: Reduction | str, into: Memory | None = None) -> Pending:
        element = _element_of(data)
        how = _reduction_code(reduction, element)
        if into is None:
            return self.native.call(Kind.ALL_REDUCE, element.code, element.size, None, data, how, 0, 0)
        if (other := _element_of(into)) != element:
            raise _invalid(f"all arrays must have one type, but there are {element.name} and {other.name}")
        return self.native.call(Kind.ALL_REDUCE, element.code, element.size, data, into, how, 0, 0)

    def reduce(self, data: Memory, root: int, reduction: Reduction | str) -> Pending:
        element = _element_of(data)
        how = _reduction_code(reduction, element)
        source, into = (None, data) if root == self.rank else (data, None)
        return self.native.call(Kind.REDUCE, element.code, element.size, source, into, how, root, 0)

    def gather(self, source: Memory, into: Parts | None, root: int | None, sizes: Sizes = None) -> Pending:
        """To all ranks, if there is no root."""
        element = _element_of(source)
        parts = self._side(into, sizes, element) if root in (None, self.rank) else None
        kind = Kind.ALL_GATHER if root is None else Kind.GATHER
        return self.native.call(kind, element.code, element.size, source, parts, 0, root or 0, 0)

    def scatter(self, source: Parts | None, into: Memory, root: int, sizes: Sizes = None) -> Pending:
        element = _element_of(into)
        parts = self._side(source, sizes, element) if root == self.rank else None
        return self.native.call(Kind.SCATTER, element.code, element.size, parts, into, 0, root, 0)

    def reduce_scatter(
        self, source: Parts, into: Memory, reduction: Reduction | str, sizes: Sizes = None
    ) -> Pending:
        element = _element_of(into)
        how = _reduction_code(reduction, element)
        parts = self._side(source, sizes, element)
        return self.native.call(Kind.REDUCE_SCATTER, element.code, element.size, parts, into, how, 0, 0)

    def all_to_all(
        self, source: Parts, into: Parts, source_sizes: Sizes = None, into_sizes: Sizes = None
    ) -> Pending:
        element = _element_of(source[0] if isinstance(source, (list, tuple)) and source else source)
        sides = self._side(source, source_sizes, element), self._side(into, into_sizes, element)
        return self.native.call(Kind.ALL_TO_ALL, element.code, element.size, *sides, 0, 0, 0)

    def send(self, data: Memory, to: int, tag: int) -> Pending:
        _element_of(data)
        return self.native.call(Kind.SEND, _BYTE.code, 1, data, None, 0, to, tag)

    def receive(self, into: Memory, source: int | None, tag: int) -> "_core.Operation[tuple[int, int]]":
        if source is not None and source < 0:
            raise _invalid(f"the group has the ranks 0 to {self.size - 1}, not {source}; None means any")
        return self.native.receive(into, -1 if source is None else source, tag)

    def close(self) -> Pending:
        return self.native.call(Kind.CLOSE, _BYTE.code, 1, None, None, 0, 0, 0)


class Joining:
    """A join, whose caller calls `serve_store` now and then until it has ended."""

    def __init__(self, context: _core.Context, options: GroupOptions) -> None:
        rest: dict[str, Any] = dict(options)
        self._store: Store | None = rest.pop("store", None)
        self._copy = _core.Store()
        rank, size, transport = (rest.pop(name, None) for name in ("rank", "size", "transport"))
        if transport is not None:
            transport = list(Transport).index(Transport(transport.lower()))
        meet, interface, timeout = rest.pop("meet", ""), rest.pop("interface", ""), rest.pop("timeout", 300)
        copy = None if self._store is None else self._copy
        self.operation = _core.join_group(context, rank, size, meet, copy, interface, transport, timeout, rest)

    def serve_store(self) -> None:
        for key, value in self._copy.requests().items():
            assert self._store is not None
            if value is not None:
                self._store.set(key, value)
            elif (found := self._store.get(key)) is not None:
                self._copy.answer(key, found if isinstance(found, str) else found.decode(errors="replace"))

    def wait(self) -> _core.Group:
        try:
            self.operation.launch(None)
            self.serve_store()
            while not self.operation.wait_briefly():
                self.serve_store()
            return self.operation.result()
        finally:
            self.operation.discard()


class GroupBase(Named):
    rank: int
    size: int

    def __init__(self, native: _core.Group) -> None:
        self._calls = Calls(native)
        self.rank = native.rank
        self.size = native.size

    def set_timeout(self, seconds: float) -> None:
        """Replaces the `timeout` that it was joined with."""
        self._calls.native.set_timeout(seconds)

    def statistics(self) -> GroupStatistics:
        """What this rank has sent and received in collectives."""
        return GroupStatistics(*self._calls.native.statistics())

    def __repr__(self) -> str:
        return self._repr(f"as rank {self.rank} of {self.size}")
