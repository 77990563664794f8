"""The pool, and registered memory."""

import math
import operator
import sys
from collections.abc import Iterable
from typing import Any, SupportsIndex, Unpack

from . import _core
from ._defaults import PerProcess
from ._errors import Errc, error_of
from ._options import DomainOptions
from ._statistics import PoolStatistics, pool_statistics_of
from ._tensors import forbid_resizing
from ._values import Memory

Shape = SupportsIndex | Iterable[SupportsIndex]


def check_size(name: str, number: SupportsIndex) -> int:
    size = operator.index(number)
    if not 0 <= size <= sys.maxsize:
        raise error_of(Errc.INVALID_ARGUMENT, f"{name} must be from 0 to {sys.maxsize}, not {size}")
    return size


class Domain:
    """Devices, keys and a memory pool. Make one only to give it options, and pass it to a `Context`."""

    def __init__(self, **options: Unpack[DomainOptions]) -> None:
        self._native = _core.Domain(dict(options))

    @staticmethod
    def process_default() -> "Domain":
        """The one that contexts and the package's functions use. A forked child gets its own."""
        return _default.get()

    def allocate(self, size: int, alignment: int = 64) -> memoryview:
        """Bytes of the pool, with unspecified contents. They go back once nothing refers to them."""
        return memoryview(self._native.allocate(check_size("a size", size), check_size("an alignment", alignment)))

    def empty(self, shape: Shape, dtype: Any = float) -> Any:
        """A NumPy array in the pool, with unspecified contents; or for a dtype of PyTorch's, a tensor."""
        try:
            lengths = [operator.index(shape)]  # type: ignore[arg-type]
        except TypeError:
            lengths = list(shape)  # type: ignore[arg-type]
        count = math.prod(check_size("a dimension", length) for length in lengths)
        torch = sys.modules.get("torch")
        if torch is not None and isinstance(dtype, torch.dtype):
            if count == 0:
                return torch.empty(lengths, dtype=dtype, device="cpu")
            return torch.frombuffer(self.allocate(count * dtype.itemsize), dtype=dtype).view(lengths)
        try:
            import numpy
        except ImportError as missing:
            raise ImportError("yonder.empty needs NumPy; install it, or use yonder.allocate") from missing
        element = numpy.dtype(dtype)
        if element.hasobject:
            raise error_of(Errc.INVALID_ARGUMENT, f"the pool holds plain data, and the dtype {element} has objects")
        return numpy.ndarray(lengths, element, self.allocate(count * element.itemsize))

    def adopt(self, memory: Memory) -> memoryview:
        """Keeps memory registered for as long as the view that it returns lives.

        Transfers need no adoption. But on a NIC, each would otherwise pin and unpin the pages of its memory.
        """
        forbid_resizing(memory)
        return memoryview(self._native.adopt(memory))

    def adopt_file(
        self, descriptor: int, offset: int, size: int, *, read_only: bool = False, allow_unsealed: bool = False
    ) -> memoryview:
        """Maps a range of a memfd, or of a file on tmpfs or hugetlbfs, which shm peers reach as they do the pool.

        They get the whole file for that. One without F_SEAL_SHRINK needs `allow_unsealed`; if it is then truncated,
        this process or a peer dies of SIGBUS.
        """
        offset, size = check_size("an offset", offset), check_size("a size", size)
        return memoryview(self._native.adopt_file(descriptor, offset, size, read_only, allow_unsealed))

    def trim(self) -> int:
        """Gives back the memory that the pool keeps for reuse, and returns its bytes."""
        return self._native.trim()

    def pool_statistics(self) -> PoolStatistics:
        """What the pool holds, and has done."""
        return pool_statistics_of(self._native.pool_statistics())

    def __repr__(self) -> str:
        return f"<yonder.Domain at {id(self):#x}>"


_default = PerProcess(Domain)


def allocate(size: int, alignment: int = 64) -> memoryview:
    """Bytes of the default domain's pool, with unspecified contents."""
    return _default.get().allocate(size, alignment)


def empty(shape: Shape, dtype: Any = float) -> Any:
    """A NumPy array in the default domain's pool, or for a dtype of PyTorch's a tensor. It is not initialised.

    Peers on this host read and write the pool directly, and a NIC has it registered already.
    """
    return _default.get().empty(shape, dtype)


def adopt(memory: Memory) -> memoryview:
    """Keeps memory registered with the default domain, for as long as the view that it returns lives."""
    return _default.get().adopt(memory)
