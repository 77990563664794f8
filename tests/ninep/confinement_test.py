"""No request reaches outside the export. Each test ends with a look at the canary beside it."""

import contextlib
import os
import socket
import stat
import struct
import threading
from errno import EINVAL, ELOOP, ENAMETOOLONG, ENOTDIR, EOPNOTSUPP, EPERM, ESTALE

from exports import ExportTest, contents
from programs import main, wait_until

MODE, OWNER, SIZE, TIMES = 1, 6, 8, 0x1B0


def uses_of_a_name(directory, name, file):
    yield from (("lcreate", directory, name, 2), ("mkdir", directory, name), ("mknod", directory, name))
    yield from (("symlink", directory, name, "x"), ("link", directory, file, name), ("unlinkat", directory, name))
    yield from (("rename", file, directory, name), ("renameat", 0, "file", directory, name))
    yield ("renameat", directory, name, 0, "taken")


class Confinement(ExportTest):
    def setUp(self):
        super().setUp()
        (self.export / "file").write_text("text")
        self.serve()
        self.client = self.connect()
        self.call = self.client.call
        self.file = self.client.walk("file")

    def test_dot_dot_stops_at_the_root(self):
        (self.export / "inner").mkdir()
        root = self.export.stat().st_ino
        for names in ([".."], [".."] * 16, ["inner", "..", "..", "."]):
            self.assertEqual(self.client.stat(self.client.walk(*names))["inode"], root)
        self.assertRaises(OSError, self.client.walk, "..", self.canary.name)
        self.assertIn((root, b".."), [(inode, name) for inode, _, name in self.client.entries(self.client.open())])
        self.assertRaises(OSError, self.call, "rename", 0, self.client.walk("inner"), "root")
        self.assertRaises(OSError, self.call, "remove", self.client.walk())

    def test_a_name_is_one_name(self):
        for name in (f"../{self.canary.name}/secret", str(self.canary / "secret"), "file\0x", "", ".", ".."):
            for use in uses_of_a_name(0, name, self.file):
                self.refused(EINVAL, self.call, *use)
            if name not in (".", ".."):
                self.refused(EINVAL, self.client.walk, name)
        self.assertEqual(list(contents(self.export)), ["file"])

    def test_a_symbolic_link_is_never_followed(self):
        for name, target in (
            ("to-directory", self.canary),
            ("to-file", self.canary / "secret"),
            ("to-new", self.canary / "new"),
        ):
            self.call("symlink", 0, name, str(target))
            link = self.client.walk(name)
            self.assertTrue(stat.S_ISLNK(self.client.stat(link)["mode"]))
            for step in ("secret", "..", "."):
                self.refused(ENOTDIR, self.client.walk, step, start=link)
            for use in uses_of_a_name(link, "secret", self.file):
                self.refused(ENOTDIR, self.call, *use)
            self.refused(ELOOP, self.call, "lopen", link, 0)
            self.refused(ELOOP, self.client.create, name, flags=0o1002)
            self.refused(EOPNOTSUPP, self.call, "setattr", link, MODE, 0o777)
            self.refused(EINVAL, self.call, "setattr", link, SIZE)
            self.refused(EPERM, self.client.set_attribute, link, "user.mark", b"x")
            self.call("setattr", link, OWNER | TIMES, 0, os.getuid(), os.getgid())
            self.assertEqual((self.export / name).lstat().st_mtime, 0)
            self.call("link", 0, link, f"{name}-twin")
            self.assertTrue((self.export / f"{name}-twin").is_symlink())
            self.call("remove", link)

    def test_what_is_moved_out_of_the_export_is_out_of_reach(self):
        (self.export / "leaving").mkdir()
        (self.export / "leaving" / "inner").write_text("text")
        directory, listing, inner = (
            self.client.walk("leaving"),
            self.client.open("leaving"),
            self.client.walk("leaving", "inner"),
        )
        outside = self.export.with_name("export-moved")
        (self.export / "leaving").rename(outside)
        before = contents(outside)
        for use in (
            *uses_of_a_name(directory, "inner", self.file),
            *(("walk", directory, 99, [name]) for name in ("..", ".", "inner")),
            ("readdir", listing, 0, 4000),
            ("lopen", inner, 0),
            ("getattr", inner),
            ("setattr", inner, SIZE),
            ("statfs", inner),
            ("link", 0, inner, "back"),
            ("rename", inner, 0, "back"),
            ("xattrwalk", inner, 99, ""),
            ("xattrcreate", inner, "user.x"),
            ("remove", inner),
        ):
            self.refused(ESTALE, self.call, *use)
        self.assertEqual(contents(outside), before)
        outside.rename(self.export / "back")
        self.assertEqual(self.client.read(self.client.open("back", "inner")), b"text")

    def test_the_export_itself_may_be_renamed(self):
        self.export.rename(self.local / "renamed")
        self.assertEqual(self.client.stat(self.file)["size"], 4)
        (self.local / "renamed").rename(self.export)

    def test_a_rename_that_races_a_walk_leads_nowhere_else(self):
        home, away, link = self.export / "racer", self.local / "racer", self.export / "link"
        home.mkdir()
        link.symlink_to(self.canary)
        stop = threading.Event()

        def shuffle():
            while not stop.is_set():
                for source, destination in ((home, away), (link, home), (home, link), (away, home)):
                    source.rename(destination)
                    os.sched_yield()

        racer = self.client.walk("racer")
        inside = {path.lstat().st_ino for path in (self.export, home, link)}
        shuffler = threading.Thread(target=shuffle)
        shuffler.start()
        self.addCleanup(shuffler.join)
        self.addCleanup(stop.set)
        outcomes = []

        def race():
            for start, names in ((racer, [".."]), (0, ["racer", "..", ".."]), (0, ["racer", "secret"])):
                outcomes.append(None)
                with contextlib.suppress(OSError):
                    reply = self.call("walk", start, self.client.new_fid(), names)
                    outcomes[-1] = int.from_bytes(reply[-8:], "little")
            return len(outcomes) > 300 and None in outcomes[::3] and any(outcomes[::3])

        wait_until(race)
        self.assertLessEqual(set(outcomes), {None, *inside})

    def test_a_path_too_long_to_check_is_not_made(self):
        directory = 0
        with self.assertRaises(OSError) as caught:
            for _ in range(20):
                self.call("mkdir", directory, "d" * 255, 0o700)
                directory = self.client.walk("d" * 255, start=directory)
        self.assertEqual((caught.exception.errno, self.client.stat(directory)["type"]), (ENAMETOOLONG, 0x80))
        self.assertEqual(self.fs("rm", "-r", "d" * 255, "--message-size", "4K") + self.fs("ls"), "file\n")

    def test_it_makes_no_device_and_opens_no_device_or_fifo(self):
        for kind in (stat.S_IFCHR, stat.S_IFBLK):
            self.refused(EPERM, self.call, "mknod", 0, "device", kind | 0o600, 1, 3)
        self.call("mknod", 0, "fifo", stat.S_IFIFO | 0o600)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(self.export / "socket"))
        self.serve_after("touch device && mount --bind /dev/null device")
        client = self.connect()
        for name in ("fifo", "socket", "device"):
            self.refused(EPERM, client.open, name)
            self.refused(EPERM, client.create, name)
            self.refused(EINVAL, client.call, "setattr", client.walk(name), SIZE)

    def test_it_makes_no_set_id_file(self):
        self.client.create("created", mode=0o6755)
        self.call("mknod", 0, "node", stat.S_IFREG | 0o6755)
        for bit in (stat.S_ISUID, stat.S_ISGID):
            self.refused(EPERM, self.call, "setattr", self.file, MODE, bit | 0o755)
        self.refused(EOPNOTSUPP, self.client.set_attribute, self.file, "security.capability", bytes(20))
        for name in ("written", "resized"):
            (self.export / name).touch()
            (self.export / name).chmod(0o6755)
        self.refused(EPERM, self.call, "link", 0, self.client.walk("written"), "twin")
        self.call("write", self.client.open("written", flags=1), 0, b"text")
        self.call("setattr", self.client.walk("resized"), SIZE, 0, 0, 0, 9)
        late = self.client.create("late")
        (self.export / "late").chmod(0o6755)
        self.call("write", late, 0, b"text")
        (self.export / "private").touch()
        (self.export / "private").chmod(0o4700)
        # Version 2, then the owner, the group and the others, each with all rights.
        acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", tag, 7, -1) for tag in (0x01, 0x04, 0x20))
        with contextlib.suppress(OSError):  # Not every file system has ACLs.
            self.client.set_attribute(self.client.walk("private"), "system.posix_acl_access", acl)
        self.assertEqual({mode & 0o6000 for mode, _ in contents(self.export).values()}, {0})


if __name__ == "__main__":
    main()
