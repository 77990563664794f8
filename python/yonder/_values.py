"""Small types that calls take and give."""

from dataclasses import dataclass
from enum import Flag, StrEnum, auto
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

if TYPE_CHECKING:
    from ._core import Remote


class Access(Flag):
    """What a peer may do to memory."""

    READ = 1
    WRITE = 2
    ATOMIC = 4


class Transport(StrEnum):
    """In order of preference."""

    SHM = auto()
    VERBS = auto()
    IWARP = auto()


class State(StrEnum):
    """Of a connection."""

    CONNECTED = auto()
    FLUSHING = auto()
    """One side has asked to close, and started operations are finishing."""
    CLOSING = auto()
    CLOSED = auto()
    ERROR = auto()


@dataclass(frozen=True)
class Capabilities:
    """What a connection can do."""

    atomics: bool
    host_atomics: bool
    """Its atomics are also atomic against the CPUs of the peer's host."""
    private_grants: bool
    """A grant's key works only on the connection that made it."""
    survives_deadlines: bool
    """A timeout or a cancellation ends its operation at once and alone."""


class Message(bytes):
    """The bytes of a received message."""

    __slots__ = ()

    @property
    def is_notice(self) -> bool:
        """Whether it is the notice of a write, whose data is then in place."""
        return isinstance(self, Notice)


class Notice(Message):
    __slots__ = ()


class SupportsBuffer(Protocol):
    def __buffer__(self, flags: int, /) -> memoryview:
        ...


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any:
        ...


Memory: TypeAlias = SupportsBuffer | SupportsDLPack
"""Contiguous memory of the CPU: bytes, a bytearray, an mmap, an array, a tensor and the like."""


def decode_remote(data: bytes) -> "Remote":
    """Lets a Remote be copied, and passed to another process by multiprocessing."""
    from ._core import Remote

    return Remote.decode(data)
