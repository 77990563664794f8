"""Runs the built programs as a user would."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("YONDER_BUILD", SOURCE / "build")).resolve()
YONDER = BUILD / "bin" / "yonder"
PATIENCE = 120  # Seconds. Only a failing test waits this long.

# Commands leave alone a signal that they inherit as ignored, as SIGINT is if a script runs us in the background.
signal.signal(signal.SIGINT, signal.default_int_handler)


def run(*command, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": PATIENCE, **options}
    return subprocess.run([str(word) for word in command], stdin=subprocess.DEVNULL, text=True, **options)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the condition never held")
        time.sleep(0.005)


def port_of(address):
    return int(address.rpartition(":")[2])


class Running:
    """A command in the background, in a process group of its own. Both outputs come as one stream of lines."""

    def __init__(self, *arguments):
        self.process = subprocess.Popen(
            [YONDER, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        self.lines = queue.Queue()
        self.seen = []
        threading.Thread(target=self.collect, daemon=True).start()

    def collect(self):
        with self.process.stdout as output:
            for line in output:
                self.lines.put(line.rstrip("\n"))
        self.lines.put(None)

    def next_line(self):
        line = self.lines.get(timeout=PATIENCE)
        if line is not None:
            self.seen.append(line)
        return line

    def line_with(self, part):
        for line in iter(self.next_line, None):
            if part in line:
                return line
        raise AssertionError(f"it ended without saying '{part}': {self.seen}")

    def finish(self):
        """The exit status and the lines not yet taken. Returns only once its children have ended too."""
        rest = list(iter(self.next_line, None))
        return self.process.wait(PATIENCE), rest

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)

    def kill(self):
        if self.process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


class CommandTest(unittest.TestCase):
    def succeed(self, *command, **options):
        done = run(*command, **options)
        self.assertEqual(done.returncode, 0, f"{command}\n{done.stdout}\n{done.stderr}")
        return done.stdout

    def results(self, *arguments):
        return [json.loads(line) for line in self.succeed(YONDER, *arguments, "--json").splitlines()]

    def expect_failure(self, done, status, cause):
        self.assertEqual(done.returncode, status, done.stderr)
        self.assertRegex(done.stderr, cause)

    def start(self, *arguments):
        running = Running(*arguments)
        self.addCleanup(running.kill)
        return running

    def start_server(self, command, *arguments, listen="127.0.0.1:0"):
        server = self.start(command, "--listen", listen, *arguments)
        return server, server.line_with("listening on ").removeprefix("listening on ")

    def stop_server(self, server):
        """A sanitizer's finding shows in the status."""
        server.press_ctrl_c()
        status, rest = server.finish()
        self.assertEqual(status, 0, server.seen)
        return rest


def main():
    result = unittest.main(exit=False, verbosity=2).result
    skipped_in_ci = result.skipped and os.environ.get("CI") == "true"
    sys.exit(0 if result.wasSuccessful() and not skipped_in_ci else 1)
