"""What the server does with each request, as a client written from the protocol sees it."""

import contextlib
import fcntl
import os
import stat
from errno import (
    E2BIG,
    EAGAIN,
    EBADF,
    EEXIST,
    EINVAL,
    EIO,
    EMFILE,
    EMSGSIZE,
    ENAMETOOLONG,
    ENODATA,
    ENOENT,
    ENOSPC,
    ENOTDIR,
    ENOTEMPTY,
    EOPNOTSUPP,
    EROFS,
)

from exports import AWKWARD_NAMES, ExportTest, contents
from programs import main, wait_until
from wire import NO_FID, NO_TAG, REQUESTS, message, pack, request, unpack

READ, WRITE, UNLOCK = range(3)


class Files(ExportTest):
    def setUp(self):
        super().setUp()
        self.serve()
        self.client = self.connect()
        self.call = self.client.call

    def test_names_hold_any_bytes_and_errors_are_errnos(self):
        for name in AWKWARD_NAMES:
            self.call("write", self.client.create(name), 0, name)
            self.assertEqual((self.export / os.fsdecode(name)).read_bytes(), name)
        listed = {name for _, _, name in self.client.entries(self.client.open())}
        self.assertEqual(listed, {b".", b"..", *AWKWARD_NAMES})
        self.refused(ENAMETOOLONG, self.client.create, b"n" * 256)
        self.refused(EEXIST, self.client.create, "a b", flags=0o200)
        self.refused(ENOENT, self.client.walk, "missing")
        self.refused(ENOTDIR, self.client.walk, "x", start=self.client.walk("a b"))
        self.refused(EBADF, self.call, "write", self.client.open("a b"), 0, b"x")
        self.refused(EBADF, self.client.read, self.client.walk("a b"))
        self.refused(EINVAL, self.client.read, self.client.open("a b"), 1 << 63)
        self.refused(EBADF, self.call, "walk", 0, 1, [])
        self.refused(EBADF, self.call, "clunk", 999)
        self.refused(ENOENT, self.call, "auth", 999, "", "")
        self.client.link.send(message(124, 1, pack("I", 0)))  # The Tstat of plain 9P2000.
        self.refused(EOPNOTSUPP, self.client.finish, "getattr", 1)

    def test_a_fid_follows_its_file_through_renames_and_deletion(self):
        self.call("mkdir", 0, "old", 0o777)
        self.assertEqual((self.export / "old").stat().st_mode, stat.S_IFDIR | 0o777)
        directory, file = self.client.walk("old"), self.client.create("file", mode=0o400)
        self.call("link", directory, file, "twin")
        self.call("renameat", 0, "old", 0, "new")
        self.call("rename", self.client.walk("file"), directory, "moved")
        self.assertEqual(sorted(contents(self.export)), ["new", "new/moved", "new/twin"])
        self.assertEqual(self.client.stat(file)["links"], 2)
        self.refused(ENOTEMPTY, self.call, "unlinkat", 0, "new", 0x200)
        self.call("unlinkat", directory, "twin")
        self.call("remove", self.client.walk("new", "moved"))
        self.call("remove", directory)
        self.assertEqual(contents(self.export), {})
        self.call("write", file, 0, b"still here")
        self.call("setattr", file, 8, 0, 0, 0, 5)
        self.assertEqual((self.client.read(file), self.client.stat(file)["links"]), (b"still", 0))

    def test_a_walk_that_stops_short_makes_no_fid(self):
        (self.export / "there").mkdir()
        self.assertEqual(unpack("H", self.call("walk", 0, 7, ["there", "missing"]))[0], [1])
        self.refused(EBADF, self.client.stat, 7)

    def test_attributes_plain_and_extended(self):
        file, path = self.client.create("file"), self.export / "file"
        self.call("setattr", file, 0x1B1, 0o640, 0, 0, 0, 11, 12, 13, 14)
        got = path.stat()
        self.assertEqual(
            (got.st_mode & 0o7777, got.st_atime_ns, got.st_mtime_ns), (0o640, 11_000_000_012, 13_000_000_014)
        )
        self.assertEqual(self.client.stat(file)["inode"], got.st_ino)
        self.assertEqual(unpack("IIQ", self.call("statfs", 0))[0][2], os.statvfs(path).f_blocks)
        value = os.urandom(2500)
        self.client.set_attribute(file, "user.colour", value)
        self.assertEqual(
            (os.getxattr(path, "user.colour"), self.client.attribute(file, "user.colour")), (value, value)
        )
        self.assertIn(b"user.colour\0", self.client.attribute(file, ""))
        self.refused(EEXIST, self.client.set_attribute, file, "user.colour", b"x", os.XATTR_CREATE)
        self.refused(E2BIG, self.call, "xattrcreate", self.client.walk("file"), "user.big", 1 << 40)
        self.client.set_attribute(file, "user.colour", b"", os.XATTR_REPLACE)
        self.refused(ENODATA, self.client.attribute, file, "user.colour")

    def test_appends_of_two_clients_do_not_overwrite_each_other(self):
        for client in (self.client, self.connect()):
            client.call("write", client.create("log", flags=0o2001), 0, b"line\n")
        self.assertEqual((self.export / "log").read_bytes(), b"line\nline\n")

    def test_a_listing_resumes_after_any_entry(self):
        for number in range(300):
            (self.export / f"{number}{'x' * (number % 40)}").touch()
        directory, entries = self.client.open(), []
        while more := self.client.entries(directory, entries[-1][1] if entries else 0, 70 + len(entries) * 3):
            entries += more
        self.assertEqual(
            sorted(name.decode() for _, _, name in entries), sorted([".", "..", *os.listdir(self.export)])
        )
        for place in (250, 3, 100):
            self.assertEqual(self.client.entries(directory, entries[place][1])[0], entries[place + 1])
        self.refused(EINVAL, self.client.entries, directory, 0, 10)

    def test_locks_belong_to_a_process_and_hold_against_other_clients_and_local_programs(self):
        def granted(client, fid, kind, process, start=0, length=0):
            return client.call("lock", fid, kind, 1, start, length, process, "host") == b"\0"

        mine, other = self.client, self.connect()
        first, second, theirs = mine.create("file"), mine.open("file"), other.open("file", flags=2)
        self.assertTrue(granted(mine, first, WRITE, 1, 10, 10))
        self.assertTrue(granted(mine, second, WRITE, 1, 15, 5))
        self.assertFalse(granted(other, theirs, READ, 1, 19, 1))
        self.assertTrue(granted(other, theirs, WRITE, 1, 20, 1))
        self.assertEqual(unpack("BQQ", other.call("getlock", theirs, UNLOCK, 0, 0, 1, "host"))[0], [WRITE, 10, 10])
        # A child that closes its copy of the descriptor unlocks nothing of its parent's.
        self.assertTrue(granted(mine, first, UNLOCK, 2))
        with open(self.export / "file", "r+") as local:
            self.refused(EAGAIN, fcntl.lockf, local, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, 10)
            other.link.close()
            fcntl.lockf(local, fcntl.LOCK_EX, 1, 20)
            mine.call("clunk", first)
            mine.call("clunk", second)
            fcntl.lockf(local, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # flock(1) locks a shell's descriptor from a new process each time.
        shell = mine.open("file")
        self.assertTrue(
            granted(mine, shell, WRITE, 3) and granted(mine, shell, WRITE, 4) and granted(mine, shell, READ, 5)
        )


class Limits(ExportTest):
    def test_no_reply_exceeds_the_agreed_size(self):
        self.serve()
        data = os.urandom(2 << 20)
        (self.export / "big").write_bytes(data)
        for asked, agreed in ((4096, 4096), (131096, 131096), (1 << 30, 1 << 20)):
            client = self.connect(size=asked)
            self.assertEqual(client.read(client.open("big"), 5, 0xFFFFFFFF), data[5 : agreed - 6])
        (self.export / "link").symlink_to("t" * 4090)
        client = self.connect(size=4096)
        self.refused(EMSGSIZE, client.call, "readlink", client.walk("link"))
        self.refused(EMSGSIZE, client.call, "version", 4095, "9P2000.L", tag=NO_TAG)
        self.assertEqual(client.call("version", 8192, "9P2000.u", tag=NO_TAG), pack("Is", 8192, "unknown"))

    def test_a_malformed_message_ends_that_connection_alone(self):
        self.serve()
        bystander, good = self.connect(), request("getattr", 1, 0)
        for bad in (
            b"",
            good[:6],
            good[:-1],
            good + b"x",
            message(24, 1, good[7:-1]),
            message(24, 1, good[7:] + b"x"),
            message(25, 1, b""),
            message(108, 1, b""),
            message(110, 1, pack("IIHH", 0, 1, 1, 9)),
            request("walk", 1, 0, 1, ["a"] * 17),
            request("write", 1, 0, 0, bytes(4096)),
            request("write", 1, 0, 0, bytes(1 << 20)),
        ):
            with self.subTest(bad=bad[:24]), self.assertRaises((EOFError, ConnectionError)):
                client = self.connect(size=4096)
                client.link.send(bad)
                client.next_reply()
            self.assertTrue(bystander.stat(0))
        self.server.line_with("malformed 9P message")
        self.assertRaises(EOFError, self.connect(attach=False).call, "attach", 0, NO_FID, "", "")

    def test_a_client_holds_a_bounded_number_of_locked_ranges(self):
        self.serve("--max-files", "20")
        client = self.connect()
        file = client.create("file")
        for _ in range(200):
            client.call("lock", file, WRITE, 1, 0, 1, 1, "host")
        with self.assertRaises(OSError) as refusal:
            for start in range(0, 400, 2):
                client.call("lock", file, WRITE, 1, start, 1, 1, "host")
        self.assertEqual(refusal.exception.errno, EMFILE)
        client.call("lock", file, UNLOCK, 1, 0, 0, 1, "host")
        self.assertEqual(client.call("lock", file, WRITE, 1, 0, 1, 1, "host"), b"\0")

    def test_a_client_holds_no_more_than_max_files(self):
        self.serve("--max-files", "4")
        client = self.connect()
        fids = [client.walk() for _ in range(3)]
        self.refused(EMFILE, client.walk)
        self.refused(EMFILE, client.call, "xattrcreate", fids[0], "user.big", 2048)
        self.connect().walk()
        client.call("clunk", fids[0])
        client.walk()
        client.call("version", 4096, "9P2000.L", tag=NO_TAG)
        self.refused(EBADF, client.stat, 0)

    def test_a_full_disk_is_enospc_and_inode_numbers_are_unique_across_file_systems(self):
        self.serve_after("mkdir a b && mount -t tmpfs -o size=16k none a && mount -t tmpfs none b && touch a/f b/f")
        client = self.connect()
        inodes = [client.stat(client.walk(*path))["inode"] for path in ("", "a", "b", "af", "bf")]
        self.assertEqual(len(set(inodes)), 5)
        self.assertIn((inodes[3], b"f"), [(inode, name) for inode, _, name in client.entries(client.open("a"))])
        file = client.open("a", "f", flags=1)
        (written,), _ = unpack("I", client.call("write", file, 0, bytes(60_000)))
        self.refused(ENOSPC, client.call, "write", file, written + 4096, b"more")

        (self.local / "big").write_bytes(bytes(1 << 20))
        client.call("setattr", file, 8, 0, 0, 0, 3)
        self.expect_failure(self.try_fs("put", "big", "a/f"), 1, "a/f: No space left on device")
        self.assertEqual((self.fs("ls", "a"), self.fs("cat", "a/f")), ("f\n", "\0\0\0"))

    def test_read_only_refuses_every_change(self):
        (self.export / "file").write_text("text")
        before = contents(self.export)
        self.serve("--read-only")
        client = self.connect()
        file = client.walk("file")
        for change in (
            ("lopen", file, 1),
            ("lopen", file, 2),
            ("lopen", file, 0o1000),
            ("lcreate", 0, "new"),
            ("mkdir", 0, "new"),
            ("symlink", 0, "new", "x"),
            ("mknod", 0, "new"),
            ("link", 0, file, "new"),
            ("rename", file, 0, "new"),
            ("renameat", 0, "file", 0, "new"),
            ("unlinkat", 0, "file"),
            ("setattr", file, 1),
            ("xattrcreate", file, "user.x"),
            ("remove", file),
        ):
            self.refused(EROFS, client.call, *change)
        self.assertEqual((client.read(client.open("file")), contents(self.export)), (b"text", before))


class SlowDisk(ExportTest):
    def setUp(self):
        super().setUp()
        (self.export / "slow").write_text("data")
        self.serve("--requests", "4", slow_disk=True)
        self.client = self.connect()
        self.file = self.client.open("slow", flags=2)

    def test_the_reply_to_fsync_follows_the_real_call_and_carries_its_error(self):
        for data_only, call in enumerate(("fsync", "fdatasync")):
            with self.holding("slow") as held_call:
                self.client.start("fsync", self.file, data_only, tag=2)
                self.assertEqual(held_call(), call)
                # The next reply is this one, so the fsync has none yet, and holds nothing up.
                self.client.stat(self.file)
            self.client.finish("fsync", 2)
        (self.export / "slow.fail").touch()
        self.refused(EIO, self.client.call, "fsync", self.file)
        self.refused(EIO, self.client.read, self.file)

    def test_a_flushed_read_is_dropped_at_once_and_a_flushed_fsync_is_answered_first(self):
        with self.holding("slow") as held_call:
            self.client.start("read", self.file, 0, 4, tag=2)
            held_call()
            self.client.call("flush", 2)
            self.client.call("flush", 77)
            self.client.start("fsync", self.file, tag=2)
            self.client.start("flush", 2, tag=3)
            self.client.call("flush", 77)
        self.client.finish("fsync", 2)
        self.client.finish("flush", 3)
        self.assertEqual(self.client.read(self.file), b"data")

    def test_requests_past_the_limit_wait_and_other_clients_do_not(self):
        with self.holding("slow") as held_call:
            for tag in range(10, 14):
                self.client.start("read", self.file, 0, 4, tag=tag)
            for tag in range(14, 50):
                self.client.start("getattr", 0, tag=tag)
            held_call()
            self.assertTrue(self.connect().stat(0))
        replies = [self.client.next_reply() for _ in range(40)]
        self.assertEqual(replies[0][0], REQUESTS["read"][0] + 1)
        self.assertEqual(sorted(tag for _, tag, _ in replies), list(range(10, 50)))

    def test_clients_that_left_requests_running_count_until_those_end(self):
        def leave_a_request():
            # The last client's connection may still be counted.
            with contextlib.suppress(EOFError, ConnectionError):
                client = self.connect()
                file = client.open("slow", flags=2)
                client.start("fsync", file, tag=2)
                client.stat(0)
                client.link.close()
                return True

        self.serve("--max-clients", "1", slow_disk=True)
        with self.holding("slow"):
            wait_until(leave_a_request)
            wait_until(leave_a_request)
            wait_until(lambda: "clients that have left" in self.try_fs("ls").stderr)
        wait_until(lambda: self.try_fs("ls").returncode == 0)

    def test_a_tag_in_use_ends_the_connection(self):
        with self.holding("slow"):
            self.client.start("fsync", self.file, tag=1)
            self.assertRaises(EOFError, self.client.stat, 0)

    def test_ctrl_c_answers_what_is_in_flight(self):
        with self.holding("slow") as held_call:
            self.client.start("read", self.file, 0, 4, tag=2)
            held_call()
            self.server.press_ctrl_c()
            with self.assertRaises(OSError):
                while True:
                    self.client.stat(0)
        self.assertEqual(self.client.finish("read", 2), pack("d", b"data"))
        self.assertRaises(EOFError, self.client.next_reply)
        self.client.link.close()
        self.assertEqual(self.server.finish()[0], 0)


if __name__ == "__main__":
    main()
