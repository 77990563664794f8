"""Running programs, each with a time limit, and ending them."""

import contextlib
import json
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

Command = Sequence[str]
Environment = Mapping[str, str] | None


class Failure(Exception):
    """A measurement could not be made."""


def run(command: Command, timeout: float = 120, environment: Environment = None) -> str:
    """Gives the standard output of a program that succeeds."""
    try:
        done = subprocess.run(
            command,
            env=environment,
            timeout=timeout,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Failure(str(error)) from error
    if done.returncode != 0:
        said = done.stderr.strip() or done.stdout.strip()
        raise Failure(f"{' '.join(command)} ended with status {done.returncode}: {said}")
    return done.stdout


def run_json(command: Command, timeout: float = 120) -> list[dict[str, Any]]:
    return [json.loads(line) for line in run(command, timeout).splitlines()]


@contextlib.contextmanager
def background(command: Command, environment: Environment = None) -> Iterator["subprocess.Popen[str]"]:
    """Kills the program at the end. Its standard input stays open, since some servers end with it."""
    try:
        process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise Failure(str(error)) from error
    with process:
        try:
            yield process
        finally:
            process.kill()


def announced_address(server: "subprocess.Popen[str]") -> str:
    """Waits for one of our servers to say where it listens."""
    assert server.stderr is not None
    line = str(server.stderr.readline()).strip()
    if not line.startswith("listening on "):
        raise Failure(f"{server.args!r} did not start: {line}")
    return line.removeprefix("listening on ")


@contextlib.contextmanager
def announcing_server(command: Command) -> Iterator[str]:
    """Starts one of our servers, and gives the address that it announces."""
    with background(command) as process:
        yield announced_address(process)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def is_listening(port: int, process: int | str = "self") -> bool:
    """In the network namespace of that process. A trial connection would use up a server that takes one client."""
    rows = (line.split() for line in Path(f"/proc/{process}/net/tcp").read_text().splitlines())
    return any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in rows)


def run_pair(server: Command, port: int, client: Command, timeout: float, environment: Environment = None) -> str:
    """Runs another project's server, which announces nothing, and then its client."""
    with background(server, environment) as process:
        deadline = time.monotonic() + timeout
        while not is_listening(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise Failure(f"{' '.join(server)} did not start")
            time.sleep(0.005)
        output = run(client, timeout, environment)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(2)  # So that it removes its shared memory.
        return output
