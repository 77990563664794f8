"""Counts and times. Each field means what the C++ one of its name means, and times are in seconds."""

import json
from dataclasses import dataclass
from typing import Any

from . import _core


@dataclass(frozen=True)
class Latency:
    """From the start of a transfer to its success, by samples."""

    samples: int
    mean: float
    p50: float
    p90: float
    p99: float
    p999: float
    max: float


@dataclass(frozen=True)
class Bandwidth:
    """Bytes in the last second, and in the busiest."""

    current: int
    peak: int


@dataclass(frozen=True)
class Statistics:
    """Of one connection, or of the process."""

    sends: int
    receives: int
    writes: int
    reads: int
    atomics: int
    bytes_out: int
    bytes_in: int
    errors: int
    credit_stalls: int
    send_queue: int
    waiting: int
    receive_queue: int
    connections: int
    connections_made: int
    latency: Latency
    bandwidth_out: Bandwidth
    bandwidth_in: Bandwidth
    callback_time: float
    completion_time: float
    cpu_time: float
    uptime: float
    served_writes: int
    served_reads: int
    served_atomics: int
    served_bytes_in: int
    served_bytes_out: int


@dataclass(frozen=True)
class SizeClassStatistics:
    """In buffers."""

    size: int
    hits: int
    misses: int
    in_use: int
    peak_in_use: int


@dataclass(frozen=True)
class PoolStatistics:
    """The library's own buffers count too."""

    bytes_in_use: int
    bytes_total: int
    peak_bytes_in_use: int
    peak_bytes_total: int
    bytes_in_huge_pages: int
    allocations: int
    frees: int
    hits: int
    misses: int
    size_classes: tuple[SizeClassStatistics, ...]


def statistics_of(fields: dict[str, Any]) -> Statistics:
    for name, kind in (("latency", Latency), ("bandwidth_out", Bandwidth), ("bandwidth_in", Bandwidth)):
        fields[name] = kind(**fields[name])
    return Statistics(**fields)


def pool_statistics_of(fields: dict[str, Any]) -> PoolStatistics:
    fields["size_classes"] = tuple(SizeClassStatistics(**each) for each in fields["size_classes"])
    return PoolStatistics(**fields)


def total_statistics() -> Statistics:
    """Of every connection that this process has had."""
    return statistics_of(_core.total_statistics())


def statistics_report() -> dict[str, Any]:
    """What `yonder stats` reads from this process: the total, each connection and each pool."""
    return dict(json.loads(_core.statistics_report()))
