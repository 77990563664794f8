"""yonder cat between two of its kind."""

import os
import pty
import re
import signal
import socket
import sys
import zlib
from pathlib import Path
from subprocess import PIPE
from unittest import mock

from fixtures import TRANSPORTS, ToolTest, noise
from programs import BUILD, PATIENCE, SOURCE, YONDER, main, run

MIB = 1 << 20
MODES = ((), ("--plain",))


def write_all(stream, blocks):
    with stream:
        for block in blocks:
            view = memoryview(block)
            while view:
                view = view[os.write(stream.fileno(), view) :]


def peak_memory(process):
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])


class Cat(ToolTest):
    def test_files_pass_both_ways_at_once(self):
        for transport, mode, sizes in [
            *((transport, mode, (3 * MIB + 1, MIB + 77)) for transport in TRANSPORTS for mode in MODES),
            *(("shm", mode, sizes) for mode in MODES for sizes in ((0, 0), (0, 1), (5, 0))),
            ("iwarp", ("--crc",), (MIB, 8193)),
        ]:
            with self.subTest(transport=transport, mode=mode, sizes=sizes):
                there, back = noise(sizes[0], 1), noise(sizes[1], 2)
                outputs = self.folder / "there.out", self.folder / "back.out"
                listener, address = self.spawn_listener(
                    "cat", *mode, transport=transport, stdin=self.file("back", back), stdout=outputs[0]
                )
                self.expect_end(
                    self.spawn("cat", *mode, address, stdin=self.file("there", there), stdout=outputs[1]), 0
                )
                self.assertTrue(outputs[0].read_bytes() == there, "it exited before the peer had written all")
                self.expect_end(listener, 0)
                self.assertTrue(outputs[1].read_bytes() == back)

    # The address sanitizer would keep hundreds of MiB of freed memory.
    @mock.patch.dict(os.environ, ASAN_OPTIONS=os.environ.get("ASAN_OPTIONS", "") + ":quarantine_size_mb=1")
    def test_a_long_stream_passes_unchanged_in_constant_memory(self):
        count = 5 << 10 if os.environ.get("YONDER_TEST_LONG") == "1" else 96
        base = noise(MIB - 8)
        for transport in TRANSPORTS:
            listener, address = self.spawn_listener("cat", transport=transport, stdin=PIPE, stdout=PIPE)
            client = self.spawn("cat", address, stdin=PIPE)
            before = peak_memory(listener)
            feeding = self.threads.submit(
                write_all, client.stdin, (n.to_bytes(8, "big") + base for n in range(count))
            )
            with open(listener.stdout.fileno(), "rb", closefd=False) as output:
                for number in range(count):
                    self.assertTrue(output.read(MIB) == number.to_bytes(8, "big") + base, f"MiB {number} differs")
                # The output ends although the listener's own input is still open.
                self.assertEqual(output.read(), b"")
            feeding.result()
            self.assertLess(max(peak_memory(listener), peak_memory(client)) - before, 48 * MIB)
            listener.stdin.close()
            self.expect_end(client, 0)
            self.expect_end(listener, 0)

    def test_an_echo_through_a_pipe_or_a_socket_does_not_deadlock(self):
        data = noise(12 * MIB)
        source, echo = self.file("source", data), self.folder / "echo"
        for mode in MODES:
            ends = os.pipe()
            listener, address = self.spawn_listener("cat", *mode, stdin=ends[0], stdout=ends[1])
            for end in ends:
                os.close(end)
            self.expect_end(self.spawn("cat", *mode, address, stdin=source, stdout=echo), 0)
            self.expect_end(listener, 0)
            self.assertEqual(zlib.crc32(echo.read_bytes()), zlib.crc32(data))
        reading, writing = socket.socketpair()
        with reading, writing:
            listener, address = self.spawn_listener("cat", stdin=reading, stdout=writing)
        self.expect_end(self.spawn("cat", address, stdin=source, stdout=echo), 0)
        self.assertEqual(zlib.crc32(echo.read_bytes()), zlib.crc32(data))

    def test_a_full_disk_fails_both_ends_with_the_cause_and_the_position(self):
        cause = "cannot write to standard output after 0 bytes: No space left on device"
        for transport in TRANSPORTS:
            for source in (self.file("small", b"x"), Path("/dev/zero")):
                listener, address = self.spawn_listener("cat", transport=transport, stdout=Path("/dev/full"))
                self.expect_end(self.spawn("cat", address, stdin=source), 1, f"the peer failed: {cause}")
                self.expect_end(listener, 1, cause)

    def test_a_closed_output_pipe_fails_both_ends(self):
        cause = "cannot write to standard output after 5 bytes: Broken pipe"
        for mode, told in zip(MODES, (cause, "closed the connection before the end.*read 9 bytes")):
            listener, address = self.spawn_listener("cat", *mode, stdout=PIPE)
            client = self.spawn("cat", *mode, address, stdin=PIPE)
            client.stdin.write(b"first")
            self.assertEqual(listener.stdout.read(5), b"first")
            listener.stdout.close()
            write_all(client.stdin, [b"more"])
            self.expect_end(listener, 1, cause)
            self.expect_end(client, 1, told)

    def test_unreadable_input_fails_both_ends(self):
        folder = os.open(self.folder, os.O_RDONLY)
        self.addCleanup(os.close, folder)
        listener, address = self.spawn_listener("cat")
        cause = "cannot read standard input after 0 bytes: Is a directory"
        self.expect_end(self.spawn("cat", address, stdin=folder), 1, cause)
        self.expect_end(listener, 1, cause)

    def stalled_transfer(self, transport, mode):
        """The client has all of its input, but nobody takes the listener's output."""
        listener, address = self.spawn_listener("cat", *mode, transport=transport, stdout=PIPE)
        client = self.spawn("cat", *mode, address, stdin=self.file("source", bytes(2 * MIB)))
        self.assertEqual(listener.stdout.read(1), b"\0")
        return listener, client

    def test_a_killed_peer_is_a_failure(self):
        for transport in TRANSPORTS:
            for mode in MODES:
                listener, client = self.stalled_transfer(transport, mode)
                listener.kill()
                self.expect_end(client, 1, r"127.0.0.1:\d+.*\(read \d+ bytes, wrote 0\)")

    def test_ctrl_c_ends_it_but_never_with_success(self):
        listener, client = self.stalled_transfer("shm", ())
        listener.send_signal(signal.SIGINT)
        self.expect_end(listener, 1, r"interrupted \(read 0 bytes, wrote \d+\)")
        self.expect_end(client, 1, "the peer failed: interrupted")
        listener, _ = self.spawn_listener("cat")
        listener.send_signal(signal.SIGINT)
        self.expect_end(listener, 1, "interrupted before a peer")

    def test_other_clients_are_turned_away_and_the_listener_waits_on(self):
        for transport in TRANSPORTS:
            for mode, other in (MODES, reversed(MODES)):
                listener, address = self.spawn_listener("cat", *mode, transport=transport, stdout=PIPE)
                self.expect_failure(run(YONDER, "cat", *other, address), 1, "plain")
                self.expect_end(self.spawn("cat", *mode, address, stdin=self.file("word", b"word")), 0)
                self.assertEqual((listener.stdout.read(), listener.wait(PATIENCE)), (b"word", 0))
        _, address = self.spawn_listener("cat")
        self.expect_failure(run(YONDER, "bench", "send-lat", address), 1, "this is yonder cat")

    def terminal(self):
        ends = pty.openpty()
        for end in ends:
            self.addCleanup(os.close, end)
        return ends

    def test_a_terminal_shows_progress(self):
        screen, terminal = self.terminal()
        listener, address = self.spawn_listener("cat", transport="shm")
        client = self.spawn("cat", address, stdin=PIPE, stderr=terminal)
        client.stdin.write(bytes(1536))
        shown = b""
        while not re.search(rb"over shm: 1.5 KiB, [\d.]+ \w+/s", shown):
            shown += self.threads.submit(os.read, screen, 4096).result(PATIENCE)
        client.stdin.close()
        self.assertEqual(client.wait(PATIENCE), 0)

    def test_a_receiver_at_a_terminal_needs_no_ctrl_d(self):
        for mode in MODES:
            listener, address = self.spawn_listener("cat", *mode, stdin=self.terminal()[1], stdout=PIPE)
            self.expect_end(self.spawn("cat", *mode, address, stdin=self.file("word", b"word")), 0)
            self.assertEqual(listener.stdout.read(), b"word")
            self.expect_end(listener, 0)

    def test_wrong_usage(self):
        for arguments, culprit in [
            ((), "address or --listen"),
            (("1", "--listen", "2"), "address or --listen"),
            (("1", "--block-size", "1K"), "only with --plain"),
            (("1", "--plain", "--block-size", "3"), "--block-size: '3'"),
        ]:
            self.expect_failure(run(YONDER, "cat", *arguments), 2, culprit)

    def test_the_benchmark_runs(self):
        script = (sys.executable, SOURCE / "bench" / "cat", "--build", BUILD)
        lines = self.succeed(*script, "--size", "1", "--rounds", "1").splitlines()
        self.assertEqual(
            [line.split()[:2] for line in lines[1:]], [[s, t] for s in ("file", "pipe") for t in TRANSPORTS]
        )

    def test_under_nohup_it_receives_and_sends_nothing(self):
        content = noise(MIB + 1)
        with open(os.devnull, "wb") as as_nohup_leaves_it:
            streams = {"stdin": as_nohup_leaves_it, "stdout": self.folder / "out", "before": ["nohup"]}
            listener, address = self.spawn_listener("cat", **streams)
        listener.send_signal(signal.SIGHUP)
        self.expect_end(self.spawn("cat", address, stdin=self.file("in", content), stdout=self.folder / "back"), 0)
        self.expect_end(listener, 0)
        self.assertTrue((self.folder / "out").read_bytes() == content)
        self.assertEqual((self.folder / "back").read_bytes(), b"")

    def test_a_stream_that_is_not_open_is_refused_before_a_peer_is_met(self):
        for redirection, stream in (("<&-", "input"), (">&-", "output"), (f"0>{self.folder}/file", "input")):
            done = run("sh", "-c", f'exec "$0" cat --listen 127.0.0.1:0 {redirection}', YONDER)
            self.expect_failure(done, 1, f"^yonder: cannot use standard {stream}")


if __name__ == "__main__":
    main()
