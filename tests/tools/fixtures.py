"""What the tests of cat, tap and replay share."""

import contextlib
import random
import shutil
import struct
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import DEVNULL, PIPE

import plain_peer
from programs import PATIENCE, YONDER, CommandTest

TRANSPORTS = ("shm", "iwarp")
RECORDINGS = Path(__file__).resolve().parent / "corpus" / "recording"
CLIENT, SERVER = 0, 1


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def ninep(kind, tag, body):
    return struct.pack("<IBH", 7 + len(body), kind, tag) + body


def ninep_conversation(read_size):
    """Version, attach, read and clunk. The committed recordings hold it with a read of 16 bytes."""
    version = struct.pack("<IH", 1 << 20, 8) + b"9P2000.L"
    data = (b"0123456789abcdef" * (read_size // 16 + 1))[:read_size]
    return [
        (CLIENT, ninep(100, 0xFFFF, version)),
        (SERVER, ninep(101, 0xFFFF, version)),
        (CLIENT, ninep(104, 1, struct.pack("<IIH4sH1sI", 1, 0xFFFFFFFF, 4, b"root", 1, b"/", 0))),
        (SERVER, ninep(105, 1, struct.pack("<BIQ", 0x80, 0, 2))),
        (CLIENT, ninep(116, 2, struct.pack("<IQI", 1, 0, read_size))),
        (SERVER, ninep(117, 2, struct.pack("<I", read_size) + data)),
        (CLIENT, ninep(120, 3, struct.pack("<I", 1))),
        (SERVER, ninep(121, 3, b"")),
    ]


class ToolTest(CommandTest):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.threads = ThreadPoolExecutor(8)
        self.addCleanup(self.threads.shutdown, wait=False)

    def file(self, name, content):
        (self.folder / name).write_bytes(content)
        return self.folder / name

    def spawn(self, *arguments, stdin=DEVNULL, stdout=DEVNULL, stderr=PIPE, before=()):
        """Starts yonder with streams of bytes. A path stands for that file."""
        with contextlib.ExitStack() as files:
            stdin = files.enter_context(stdin.open("rb")) if isinstance(stdin, Path) else stdin
            stdout = files.enter_context(stdout.open("wb")) if isinstance(stdout, Path) else stdout
            command = [str(word) for word in (*before, YONDER, *arguments)]
            process = subprocess.Popen(command, stdin=stdin, stdout=stdout, stderr=stderr, bufsize=0)
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def spawn_listener(self, *arguments, transport="iwarp", **streams):
        process = self.spawn(*arguments, "--listen", f"{transport}://127.0.0.1:0", **streams)
        line = self.threads.submit(process.stderr.readline).result(PATIENCE).decode()
        self.assertRegex(line, "^listening on ")
        return process, line.split()[-1]

    def expect_end(self, process, status, said="^$"):
        ended, text = process.wait(PATIENCE), process.stderr.read().decode()
        self.assertEqual(ended, status, text)
        self.assertRegex(text, said)

    def wireshark(self, program, *arguments):
        if not shutil.which(program):
            self.skipTest(f"Wireshark's {program} is not installed")
        return self.succeed(program, *arguments)

    def play(self, peer, side, conversation):
        for speaker, message in conversation:
            if speaker == side:
                peer.send(message)
            else:
                self.assertEqual(peer.receive(), message)

    def replay_to_a_peer(self, side, path, *options):
        """Starts a replay, and gives it with the peer, which has that side."""
        if side == CLIENT:
            replay, address = self.start_server("replay", path, *options)
            return replay, plain_peer.connect(self, address)
        listener = plain_peer.Listener(self)
        return self.start("replay", path, listener.address, *options), listener.accept()

    def expect_recording_of(self, path, conversation, *options, sides=(CLIENT, SERVER), status=0):
        """Replay has the conversation with a peer on each side, and finds no difference. Gives what it said."""
        for side in sides:
            replay, peer = self.replay_to_a_peer(side, path, *options)
            self.play(peer, side, conversation)
            if side == SERVER:
                self.assertIsNone(peer.receive())
            peer.close()
            self.assertEqual(replay.finish()[0], status, replay.seen)
            received = sum(speaker == side for speaker, _ in conversation)
            self.assertIn(f"sent {len(conversation) - received}, received {received}, no diff", replay.seen[-1])
        return "\n".join(replay.seen)
