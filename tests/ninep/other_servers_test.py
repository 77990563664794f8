"""`yonder fs` against diod, and against a server that says whatever a test wants."""

import os
import socket
import stat
import subprocess

from exports import ExportTest, contents, make_tree
from programs import PATIENCE, main, wait_until
from wire import REQUESTS, Listening, TcpLink, accept_iwarp, message, pack, relay_to, unpack

NAMES = {kind: (name, layout) for name, (kind, layout) in REQUESTS.items()}


class Diod(ExportTest):
    def test_every_action_works_through_a_relay(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            where = probe.getsockname()
        address = "{}:{}".format(*where)
        command = ["/usr/sbin/diod", "-f", "-n", "-c", "/dev/null", "-l", address, "-e", self.export]
        # It keeps our ignoring of SIGPIPE, or a client that leaves before its reply would kill it.
        diod = subprocess.Popen(command, stderr=subprocess.DEVNULL, restore_signals=False)
        self.addCleanup(diod.wait, PATIENCE)
        self.addCleanup(diod.kill)

        def listens():
            with socket.socket() as trial:
                return trial.connect_ex(where) == 0

        def fs(*arguments):
            return self.fs(*arguments, "--export", self.export)

        wait_until(listens)
        self.address = "iwarp://" + Listening(self, accept_iwarp, relay_to(TcpLink, address)).address
        make_tree(self.local / "tree")
        fs("mkdir", "top")
        fs("put", "-r", "tree", "top")
        fs("put", "-r", "tree", "top")
        fs("mv", "top/tree", "moved")
        fs("get", "-r", "moved")
        for top in (self.export, self.local):
            self.assertEqual(contents(top / "moved"), contents(self.local / "tree"))
        self.assertEqual(fs("ls", "moved"), "a\ndangling\nempty\nlink\n")
        self.assertIn(" 300000 ", fs("stat", "moved/a/size-300000"))
        self.assertEqual(fs("cat", "moved/a/b/a b"), "a b")
        fs("rm", "-r", "moved", "top")
        self.assertEqual(contents(self.export), {})
        self.expect_failure(self.try_fs("ls"), 1, "cannot attach")


class Mock:
    """Serves a root whose listing is `entries`: pairs of a name and bytes (a file), a str (a link) or such a list.
    A name that is listed twice changes its meaning once it has been looked at."""

    def __init__(self, entries):
        self.fids = {0: entries}
        self.written = bytearray(20_000)

    def serve(self, link):
        while True:
            (_, kind, tag), body = unpack("IBH", link.receive())
            name, layout = NAMES[kind]
            try:
                link.send(self.reply(name, kind, tag, unpack(layout, body)[0]))
            except StopIteration:
                link.send(message(7, tag, pack("I", 2)))

    def reply(self, name, kind, tag, values):
        return message(kind + 1, tag, getattr(self, name, lambda *_: b"")(*values))

    def qid(self, file):
        return pack("BIQ", {list: 0x80, str: 2, bytes: 0}[type(file)])

    def version(self, size, name):
        return pack("Is", 4096, name)

    def attach(self, *_):
        return self.qid([])

    def walk(self, fid, new_fid, names):
        file, qids = self.fids[fid], b""
        for name in names:
            self.last = (file, name)
            file = next(inner for listed, inner in file if listed.encode() == name)
            qids += self.qid(file)
        self.fids[new_fid] = file
        return pack("H", len(names)) + qids

    def getattr(self, fid, _):
        mode = {list: stat.S_IFDIR, str: stat.S_IFLNK, bytes: stat.S_IFREG}[type(self.fids[fid])] | 0o6755
        return pack("Q", 0x7FF) + self.qid(self.fids[fid]) + pack("III" + "Q" * 15, mode)

    def readlink(self, fid):
        directory, name = self.last
        twins = [entry for entry in directory if entry[0].encode() == name]
        if len(twins) > 1:
            directory.remove(twins[0])
        return pack("s", self.fids[fid])

    def lopen(self, fid, *_):
        return self.qid(self.fids[fid]) + pack("I")

    def lcreate(self, fid, name, *_):
        self.fids[fid].append((name.decode(), b""))
        return self.qid(b"") + pack("I")

    def readdir(self, fid, offset, _):
        entries = [self.qid(file) + pack("QBs", 1, 8, name) for name, file in self.fids[fid]]
        return pack("d", b"" if offset else b"".join(entries))

    def read(self, fid, offset, count):
        return pack("d", self.fids[fid][offset : offset + min(count, 999)])

    def write(self, fid, offset, data):
        self.written[offset : offset + len(data[:999])] = data[:999]
        return pack("I", len(data[:999]))


class AnyServer(ExportTest):
    def mock(self, entries, **overrides):
        mock = Mock(entries)
        vars(mock).update(overrides)
        self.address = "iwarp://" + Listening(self, accept_iwarp, mock.serve).address
        return mock

    def test_short_reads_and_writes_lose_nothing(self):
        data = os.urandom(20_000)
        mock = self.mock([("file", data)])
        self.fs("get", "file")
        self.fs("put", "file", "copy")
        self.assertEqual((contents(self.local), mock.written), ({"file": (stat.S_IFREG | 0o755, data)}, data))

    def test_get_refuses_a_name_that_is_a_path(self):
        for name in (f"../../{self.canary.name}/secret", str(self.canary / "secret"), "a\0b", ""):
            self.mock([(name, b"overwritten")])
            self.expect_failure(self.try_fs("get", "-r", "/", "copy"), 1, "impossible name")
        self.assertEqual(contents(self.local), {})

    def test_get_writes_through_no_link_that_it_made_or_found(self):
        planted = [("secret", b"overwritten")]
        self.mock([("..", planted), ("twice", str(self.canary)), ("twice", planted)])
        self.expect_failure(self.try_fs("get", "-r", "/", ".", "--requests", "1"), 1, "twice: Not a directory")
        (self.local / "file").symlink_to(self.canary / "secret")
        self.mock([("twice", planted), ("file", b"new")])
        self.expect_failure(self.try_fs("get", "-r", "/", "."), 1, "twice: Not a directory")
        self.assertEqual(
            [inside for _, (_, inside) in sorted(contents(self.local).items())], [b"new", str(self.canary)]
        )

    def test_a_server_that_breaks_the_protocol_is_named_as_the_cause(self):
        entry = pack("BIQQBs", 0, 0, 0, 5, 8, "again")
        for action, overrides, cause in (
            ("ls", {"version": lambda *_: pack("Is", 4096, "9P2000")}, "speaks '9P2000'"),
            ("ls", {"version": lambda *_: pack("Is", 1 << 21, "9P2000.L")}, "message size"),
            ("ls", {"reply": lambda name, kind, tag, _: message(kind + 1, 99, b"")}, "its tag"),
            ("ls", {"reply": lambda name, kind, tag, _: message(9, tag, b"")}, "its type"),
            ("ls", {"reply": lambda *_: b"short"}, "malformed"),
            ("ls", {"readdir": lambda *_: pack("d", entry)}, "no progress"),
            ("ls", {"readdir": lambda *_: pack("d", entry[:-1])}, "middle of a field"),
            ("cat", {"read": lambda fid, offset, count: pack("d", bytes(count + 1))}, "more than was asked"),
            ("cat", {"read": lambda *_: pack("d", bytes(5000))}, "larger than was agreed"),
        ):
            with self.subTest(cause=cause):
                self.mock([("file", b"")], **overrides)
                self.expect_failure(self.try_fs(action, "file" if action == "cat" else "/"), 1, cause)

    def test_a_silent_server_times_out(self):
        def listen_only(link):
            while True:
                link.receive()

        self.address = "iwarp://" + Listening(self, accept_iwarp, listen_only).address
        self.expect_failure(self.try_fs("ls", "--timeout", "300ms"), 1, "300 ms")

    def test_a_listing_ends_at_a_gibibyte(self):
        # With short names, the limit on entries would come first.
        entry = pack("BIQQBs", 0, 0, 0, 0, 8, "n" * 4000)
        most = pack("d", entry * 260)[: -len(entry)]
        offsets = []

        def readdir(fid, offset, count):
            offsets.append(offset)
            return most + pack("BIQQBs", 0, 0, 0, offset + 1, 8, "n" * 4000)

        self.mock([], version=lambda size, name: pack("Is", size, name), readdir=readdir)
        self.expect_failure(self.try_fs("ls", "--message-size", "1M"), 1, "its listing is larger than 1 GiB")
        self.assertEqual(len(offsets), (1 << 30) // (260 * len(entry)) + 1)


if __name__ == "__main__":
    main()
