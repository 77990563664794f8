"""The keyword arguments of `connect`, `listen`, `Context` and `Domain`. Times are in seconds."""

from collections.abc import Sequence
from enum import StrEnum, auto
from os import PathLike
from typing import NamedTuple, TypedDict

from ._values import Memory


class Mode(StrEnum):
    """What a connection adds to RDMA."""

    MANAGED = auto()
    """yonder at both ends: flow control, large messages, keepalive and an orderly close."""
    PLAIN = auto()
    """One message is one RDMA Send, so any RDMA program can be the peer."""


class Standby(StrEnum):
    """When a context's own threads serve peers."""

    WHEN_AWAY = auto()
    ALWAYS = auto()
    OFF = auto()
    """It has no threads, so peers are served only during a call."""


class GrantMethod(StrEnum):
    """How a NIC opens memory to one connection."""

    AUTOMATIC = auto()
    WINDOW = auto()
    REGISTRATION = auto()


class PcieOrdering(StrEnum):
    """Whether a NIC's writes to this host's memory may overtake each other."""

    STRICT = auto()
    RELAXED = auto()
    """Faster on some hosts. Trust what a peer wrote only after receiving a later message from it."""


class SizeClass(NamedTuple):
    """The pool's buffers of up to `size` bytes: how many are made at the start, and may be in use (0 for any)."""

    size: int
    minimum: int = 0
    maximum: int = 0


class ConnectionOptions(TypedDict, total=False):
    """As the C++ `ConnectionOptions`, with its `Tuning` among them."""

    mode: Mode
    send_depth: int
    receive_depth: int
    receive_size: int
    list_length: int
    max_message_size: int
    max_held_bytes: int
    """Unlike in C++, its default is twice `max_message_size`, from 8 MiB up to 128 MiB."""
    connect_timeout: float
    keepalive: float
    private_data: Memory
    source: str
    reserved_port: bool
    allow_shm: bool
    device: str
    survive_deadlines: bool
    """Unlike in C++, it is on by default."""
    key_file: str | PathLike[str] | None
    """A file from `yonder keygen`. None takes `YONDER_KEY_FILE`, if that is set."""
    crc: bool
    retry_count: int
    rnr_retry_count: int
    rnr_timer: int
    path_mtu: int
    traffic_class: int | None
    service_level: int | None
    receive_wait: float | None
    ack_timeout: float | None


class ListenOptions(ConnectionOptions, total=False):
    """As the C++ `ListenOptions`, with those of its connections among them."""

    manual_accept: bool
    backlog: int
    max_connections: int
    max_handshakes: int
    handshake_timeout: float
    shared_receives: int


class ContextOptions(TypedDict, total=False):
    """As the C++ `ContextOptions`."""

    standby: Standby
    spin: float


class DomainOptions(TypedDict, total=False):
    """As the C++ `DomainOptions`."""

    max_pool_bytes: int
    grants: GrantMethod
    size_classes: Sequence[SizeClass]
    max_unused_bytes: int
    prefault: bool
    huge_pages: bool
    statistics_socket: bool
    statistics_prefix: str
    expose_pool_to_other_users: bool
    pcie_ordering: PcieOrdering
