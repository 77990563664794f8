"""UCX and libfabric, run through their own benchmarks."""

import json
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from .cells import Cell
from .processes import Failure, free_port, run, run_pair
from .script import Setup, note

UCX_TESTS = {
    "send-lat": ["tag_lat", "ucp_am_lat"],
    "write-lat": ["ucp_put_lat"],
    "read-lat": ["ucp_get -O 1"],
    "atomic-lat": ["ucp_fadd -O 1"],
    "send-bw": ["tag_bw", "ucp_am_bw"],
    "write-bw": ["ucp_put_bw"],
    "read-bw": ["ucp_get -O 32"],
}
UCX_ENVIRONMENTS = {
    "shm": ["UCX_TLS=sm,self", "UCX_TLS=posix,self"],
    "iwarp": [
        "UCX_TLS=tcp UCX_NET_DEVICES=lo",
        "UCX_TLS=tcp UCX_NET_DEVICES=lo UCX_TCP_TX_SEG_SIZE=256k UCX_TCP_RX_SEG_SIZE=256k",
    ],
}
# On a shared host one run may be several times too slow, and would make a worse setting seem the best.
TUNING_ROUNDS = 4


def rough_us(cell: Cell) -> float:
    """Enough to choose a number of iterations, which is all that these benchmarks take."""
    return 0.1 + cell.size / 10e3 if cell.transport == "shm" else 15 + cell.size / 2e3


def iterations(cell: Cell, seconds: float, each_us: float) -> int:
    halves = 2 if cell.test in ("send-lat", "write-lat") else 1
    return max(100, round(seconds * 1e6 / each_us / halves))


@dataclass(frozen=True)
class UcxSetting:
    program: str
    environment: str
    test: str

    def __str__(self) -> str:
        return f"{self.environment} {self.program} -t {self.test}"

    def measure(self, setup: Setup, cell: Cell, count: int) -> float:
        port = free_port()
        common = [self.program, "-p", str(port), "-c"]
        client = [
            *common,
            str(setup.cpus[0]),
            "127.0.0.1",
            "-t",
            *self.test.split(),
            "-s",
            str(cell.size),
            "-n",
            str(count),
            "-w",
            str(count // 5),
            "-f",
            "-v",
        ]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("UCX_")}
        environment.update(item.partition("=")[::2] for item in self.environment.split())
        output = run_pair([*common, str(setup.cpus[1])], port, client, 20 + 4 * setup.duration, environment)
        # The last field is the overall message rate, which has more digits than the latency.
        rates = re.findall(r"^ *\d+(?:,[\d.]+){6},(\d+)$", output, re.MULTILINE)
        if not rates or int(rates[-1]) == 0:
            raise Failure(f"{self} printed no result: {output.strip()}")
        return 1e6 / int(rates[-1])


class Ucx:
    """Measures each cell at the best of all versions and settings, which it finds once and keeps in a file."""

    def __init__(self, setup: Setup, programs: list[str], retune: bool) -> None:
        self.setup = setup
        self.programs = programs
        self.path = setup.build / "ucx-settings.json"
        self.times = {} if retune else self.load()

    def load(self) -> dict[str, float]:
        """The time of each setting that was tried. The file is only a cache, so a damaged one is made again."""
        try:
            times = {key: float(value) for key, value in json.loads(self.path.read_bytes()).items()}
            if all(value > 0 for value in times.values()):
                return times
        except FileNotFoundError:
            return {}
        except (ValueError, TypeError, AttributeError):
            pass
        note(f"{self.path} is damaged, and is made again")
        return {}

    def best(self, cell: Cell) -> tuple[UcxSetting, float]:
        settings = {f"{setting} -s {cell.size}": setting for setting in self.settings(cell)}
        if not settings.keys() <= self.times.keys():
            self.tune(cell, settings)
        key = min(settings, key=self.times.__getitem__)
        return settings[key], self.times[key]

    def settings(self, cell: Cell) -> list[UcxSetting]:
        return [
            UcxSetting(program, environment, test)
            for program in self.programs
            for environment in UCX_ENVIRONMENTS[cell.transport]
            for test in UCX_TESTS["send-bw" if cell.adopted else cell.test]
        ]

    def tune(self, cell: Cell, settings: dict[str, UcxSetting]) -> None:
        note(f"finding UCX's best setting for {cell.name}")
        times = dict.fromkeys(settings, float("inf"))
        working = dict(settings)
        count = iterations(cell, self.setup.duration / 4, rough_us(cell))
        for _ in range(TUNING_ROUNDS):
            for key, setting in list(working.items()):
                try:
                    times[key] = min(times[key], setting.measure(self.setup, cell, count))
                except Failure as failure:
                    note(f"left out: {failure}")
                    del working[key]
        if min(times.values()) == float("inf"):
            raise Failure(f"UCX cannot run {cell.name} with any setting")
        self.times.update(times)
        self.path.write_text(json.dumps(self.times, indent=1) + "\n")

    def measure(self, cell: Cell) -> float:
        setting, each_us = self.best(cell)
        return setting.measure(self.setup, cell, iterations(cell, self.setup.duration, each_us))


def ucx_version(program: str) -> str:
    try:
        found = re.search(r"\d+\.\d+\.\d+", run([str(Path(program).with_name("ucx_info")), "-v"]))
    except Failure:
        found = None
    return found[0] if found else "unknown"


def libfabric_covers(cell: Cell) -> bool:
    """Its packaged benchmark has only a ping-pong of sends."""
    return cell.test == "send-lat" and shutil.which("fi_pingpong") is not None


def measure_libfabric(setup: Setup, cell: Cell) -> float:
    provider = ["-p", "shm", "-e", "rdm"] if cell.transport == "shm" else ["-p", "tcp", "-d", "lo", "-e", "msg"]
    count = iterations(cell, setup.duration, max(0.5, rough_us(cell)))
    common = ["fi_pingpong", *provider, "-S", str(cell.size), "-I", str(count)]
    port = free_port()
    output = run_pair(
        ["taskset", "-c", str(setup.cpus[1]), *common, "-B", str(port)],
        port,
        ["taskset", "-c", str(setup.cpus[0]), *common, "-P", str(port), "127.0.0.1"],
        20 + 4 * setup.duration,
    )
    try:
        return float(output.splitlines()[-1].split()[6])
    except (IndexError, ValueError) as error:
        raise Failure(f"fi_pingpong printed no result: {output.strip()}") from error
