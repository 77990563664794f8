"""The cells of bench/everyday, and the short notation that names many of them."""

import itertools
import re
from dataclasses import dataclass

from .cells import KIB, MIB
from .report import size_name
from .script import TRANSPORTS

PROGRAMS = ("call", "send", "read", "write", "read-list", "write-list")
COMMANDS = ("cat", "fs-cat")
CONDITIONS = ("manager", "deadline", "beside-calls", "one-core", "quota", "wan")
LIST_BYTES = 32 * MIB
SIZES = "1,16,256,1K,4K,8K,16K,64K,256K,1M,4M"
SETS = {
    "table": ["call/16/x4,x32", "send/64,16K,1M", "read-list,write-list/4K,64K", "write/16M/beside-calls"],
    "sizes": [f"call,send,read,write/{SIZES}"],
    "clients": ["call/16/x1,x2,x4,x8,x32,x256", "call,send/16K,1M/x4,x32"],
    "deadlines": ["call/16/x1,x4,x32/deadline", "send,read,write/64,16K,1M/deadline"],
    "managers": ["call/16/x1,x4,x32,x256/manager", "send/64,16K,1M/manager"],
    "cpu": ["call/16/x1,x4,x32/one-core,quota"],
    "link": ["send/8000,64K/wan", "cat,fs-cat/128M/wan"],
}


@dataclass(frozen=True)
class Workload:
    """What a cell's transports and their reference all do."""

    test: str
    size: int
    clients: int
    conditions: tuple[str, ...]

    @property
    def name(self) -> str:
        clients = [f"x{self.clients}"] if self.clients > 1 else []
        return "/".join([self.test, size_name(self.size), *clients, *self.conditions])

    @property
    def bytes_each(self) -> int:
        return LIST_BYTES if self.test.endswith("-list") else self.size


def parse_cell(words: list[str]) -> tuple[Workload, list[str]]:
    """Gives the workload and its transports. Raises ValueError."""
    transports = [words.pop(0)] if words and words[0] in TRANSPORTS else list(TRANSPORTS)
    if len(words) < 2 or words[0] not in PROGRAMS + COMMANDS:
        raise ValueError(f"give a set ({', '.join(SETS)}), or a test ({', '.join(PROGRAMS + COMMANDS)}) and a size")
    test, size_word, *rest = words
    if not (size := re.fullmatch(r"([1-9]\d*)([KM]?)", size_word)):
        raise ValueError(f"'{size_word}' is not a size like 16, 4K or 1M")
    clients = int(rest.pop(0)[1:]) if rest and re.fullmatch(r"x[1-9]\d*", rest[0]) else 1
    if unknown := set(rest) - set(CONDITIONS):
        raise ValueError(f"'{min(unknown)}' is none of {', '.join(CONDITIONS)}")
    if "manager" in rest and test not in ("call", "send"):
        raise ValueError("only call and send have a program for the manager")
    if "beside-calls" in rest and not test.startswith(("read", "write")):
        raise ValueError("only reads and writes run beside calls")
    if test in COMMANDS and (clients > 1 or "deadline" in rest):
        raise ValueError(f"{test} has one client and no deadline")
    if "wan" in rest:
        if transports == ["shm"]:
            raise ValueError("shm does not cross a link")
        transports = ["iwarp"]
    conditions = tuple(condition for condition in CONDITIONS if condition in rest)
    return Workload(test, int(size[1]) * {"": 1, "K": KIB, "M": MIB}[size[2]], clients, conditions), transports


def expand(pattern: str) -> list[tuple[Workload, list[str]]]:
    """A pattern is a set's name, or a cell's in which each part may list alternatives."""
    if pattern == "all" or pattern in SETS:
        return [cell for member in SETS.get(pattern, SETS) for cell in expand(member)]
    parts = [part.split(",") for part in pattern.split("/")]
    return [parse_cell([word for word in words if word]) for words in itertools.product(*parts)]
