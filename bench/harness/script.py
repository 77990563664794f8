"""The options, the programs and the exit statuses that every script has."""

import argparse
import os
import re
import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .processes import Failure, run_json

TRANSPORTS = ("shm", "iwarp")


@dataclass(frozen=True)
class Setup:
    build: Path
    cpus: tuple[int, int]
    duration: float
    rounds: int

    def command(self, program: str, *arguments: str) -> list[str]:
        """Runs `yonder`, `yonder-limits` or `yonder-scenarios` with this duration and these cores."""
        path = self.build / "bin" / program
        if not path.exists():
            raise Failure(f"{path} is missing; run scripts/build, or give --build")
        return [str(path), *arguments, "--duration", f"{self.duration:.6f}s", "--cpus", "{},{}".format(*self.cpus)]

    def bench(self, test: str, transport: str, size: int, *arguments: str) -> float:
        """The mean time of an operation, in microseconds."""
        return self.mean_us(
            self.command(
                "yonder", "bench", test, "--transport", transport, "--size", str(size), "--json", *arguments
            )
        )

    def limit(self, test: str, size: int, *arguments: str) -> float:
        """The same for a bare limit. A stream counts with the faster of its two ways to wait."""
        names = [test, f"blocking-{test}"] if test.endswith("stream") else [test]
        return min(
            self.mean_us(self.command("yonder-limits", name, "--size", str(size), *arguments)) for name in names
        )

    def mean_us(self, command: list[str]) -> float:
        return float(run_json(command, timeout=120 + 2 * self.duration)[0]["mean_us"])


def positive_count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def seconds(text: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(ms|s|)", text)
    if not match or float(match[1]) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a time like 250ms or 2s")
    return float(match[1]) / (1000 if match[2] == "ms" else 1)


def two_cores(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+),(\d+)", text)
    if not match:
        raise argparse.ArgumentTypeError(f"'{text}' is not two cores like 0,1")
    return int(match[1]), int(match[2])


def make_parser(description: str | None, duration: str | None, rounds: int = 5) -> argparse.ArgumentParser:
    """A script whose runs have a fixed size has no duration."""
    allowed = sorted(os.sched_getaffinity(0))[:2]
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--build",
        type=Path,
        default=Path(__file__).resolve().parents[2] / "build",
        metavar="DIR",
        help="the build to measure (default: build/)",
    )
    parser.add_argument(
        "--cpus",
        type=two_cores,
        default=(allowed[0], allowed[-1]),
        metavar="A,B",
        help="the client's and the server's core (default: the first two)",
    )
    if duration is None:
        parser.set_defaults(duration=0.0)
    else:
        parser.add_argument(
            "--duration", type=seconds, default=duration, metavar="TIME", help="of each run (default: %(default)s)"
        )
    parser.add_argument("--rounds", type=positive_count, default=rounds, metavar="N", help="(default: %(default)s)")
    parser.add_argument("--format", choices=["text", "markdown", "json"], default="text")
    parser.add_argument("--output", type=Path, metavar="FILE", help="also save the results as JSON")
    return parser


def add_against(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--against",
        type=Path,
        metavar="DIR",
        help="another build, or an installed release, to run in turn with this one; prints new over old",
    )


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def run_script(parser: argparse.ArgumentParser, body: Callable[[Setup, argparse.Namespace], None]) -> None:
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that servers and namespaces are cleaned up.
    try:
        body(Setup(options.build, options.cpus, options.duration, options.rounds), options)
    except (Failure, OSError) as error:
        sys.exit(f"{parser.prog}: {error}")
    except KeyboardInterrupt:
        sys.exit(f"{parser.prog}: interrupted")
