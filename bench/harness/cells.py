"""What is compared with what, and the ratio that we aim for."""

from dataclasses import dataclass

from .report import size_name

KIB = 1 << 10
MIB = 1 << 20


@dataclass(frozen=True)
class Cell:
    transport: str
    test: str
    size: int
    reference: str  # "ucx", "limit", or "pool" for ourselves on pool memory
    target: float
    adopted: bool = False

    @property
    def name(self) -> str:
        return f"{self.transport}/{self.test}/{size_name(self.size)}{'/adopted' if self.adopted else ''}"

    @property
    def is_latency(self) -> bool:
        return self.test.endswith("-lat")

    @property
    def limit(self) -> str | None:
        """The test of yonder-limits that bounds this cell."""
        if self.test in ("send-lat", "write-lat"):
            return "cache-line" if self.transport == "shm" else "socket"
        if self.is_latency:
            return None if self.transport == "shm" else "round-trip"
        if self.size <= 4 * KIB and (self.size == 8 or self.transport == "iwarp"):
            return None  # A system call for each small message is no limit: we put many in one.
        return "memcpy" if self.transport == "shm" else "stream"

    def ratio(self, our_us: float, their_us: float) -> float:
        """Of times for a latency, and of speeds otherwise."""
        return our_us / their_us if self.is_latency else their_us / our_us

    def is_met(self, ratio: float) -> bool:
        return ratio <= self.target if self.is_latency else ratio >= self.target


TABLE = [
    Cell("shm", "send-lat", 8, "ucx", 0.9),
    Cell("shm", "write-lat", 8, "ucx", 1.0),
    Cell("shm", "read-lat", 8, "ucx", 0.8),
    Cell("shm", "atomic-lat", 8, "ucx", 0.8),
    Cell("shm", "send-bw", 8, "ucx", 1.5),
    Cell("shm", "write-bw", 8, "ucx", 1.2),
    *(
        Cell("shm", test, size, "limit", target)
        for test in ("write-bw", "read-bw")
        for size, target in ((4 * KIB, 0.75), (64 * KIB, 0.95), (MIB, 0.95))
    ),
    *(Cell("shm", "send-bw", size, "ucx", 1.2) for size in (4 * KIB, 64 * KIB, MIB)),
    Cell("iwarp", "send-lat", 8, "limit", 1.15),
    Cell("iwarp", "write-lat", 8, "ucx", 0.6),
    Cell("iwarp", "read-lat", 8, "limit", 1.15),
    Cell("iwarp", "atomic-lat", 8, "limit", 1.15),
    Cell("iwarp", "send-bw", 8, "ucx", 20),
    Cell("iwarp", "write-bw", 8, "ucx", 20),
    *(
        Cell("iwarp", test, size, "ucx", 4) if size == 4 * KIB else Cell("iwarp", test, size, "limit", target)
        for test, target in (("write-bw", 0.95), ("read-bw", 0.95), ("send-bw", 0.9))
        for size in (4 * KIB, 64 * KIB, MIB)
    ),
]

# On shm, adopted memory is held against UCX's send, which also starts and ends in the processes' own memory.
ADOPTED = [
    Cell(transport, test, size, reference, 1.0, adopted=True)
    for transport, reference in (("shm", "ucx"), ("iwarp", "pool"))
    for test in ("write-bw", "read-bw", "send-bw")
    for size in (64 * KIB, MIB)
]
