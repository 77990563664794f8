"""What `put` and `get` keep of a file, as cp does: the links to it, its owner, its attributes and its holes."""

import errno
import os
import struct

from exports import ExportTest, contents
from programs import YONDER, main, run

MIB = 1 << 20
NOBODY = 65534
# Linux's form of an ACL: the owner, the user 1, the group, the mask and the others.
ENTRIES = ((1, 6, -1), (2, 4, 1), (4, 0, -1), (0x10, 4, -1), (0x20, 0, -1))
ACL = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in ENTRIES)


def description(path):
    status = path.stat()
    attributes = {name: os.getxattr(path, name) for name in os.listxattr(path)}
    return status.st_uid, status.st_gid, status.st_mode, status.st_nlink, attributes


class Replacing(ExportTest):
    def setUp(self):
        super().setUp()
        self.serve()

    def each_way(self, content=b"new"):
        """Gives an action, and the directory that it writes to. The other one has the file `new`."""
        for action, near, far in (("put", self.local, self.export), ("get", self.export, self.local)):
            (near / "new").write_bytes(content)
            yield action, far

    def set_attribute(self, path, name, value):
        try:
            os.setxattr(path, name, value)
        except OSError as error:
            if error.errno != errno.EOPNOTSUPP:
                raise
            self.skipTest(f"the file system of {path} has no {name}")

    def test_a_link_is_written_through_unless_it_dangles(self):
        for action, far in self.each_way():
            (far / "inner").mkdir()
            (far / "real").write_text("old")
            links = {"inner/new": "../real", "current": "inner/new", "dangling": "absent", "loop": "loop"}
            for name, target in links.items():
                (far / name).symlink_to(target)
            for destination in ("current", "inner"):
                (far / "real").write_text("old")
                self.fs(action, "new", destination)
                self.assertEqual((far / "real").read_text(), "new")
            self.expect_failure(self.try_fs(action, "new", "dangling"), 1, "dangling is a dangling symbolic link")
            self.expect_failure(self.try_fs(action, "new", "loop"), 1, "loop: Too many levels")
            self.assertEqual({name: os.readlink(far / name) for name in links}, links)

    def test_put_follows_no_link_out_of_the_export(self):
        (self.local / "new").write_text("new")
        (self.export / "namesake").write_text("old")
        links = {"absolute": self.canary / "secret", "up": f"../{self.canary.name}/secret", "over": "../namesake"}
        for name, target in links.items():
            (self.export / name).symlink_to(target)
            self.expect_failure(self.try_fs("put", "new", name), 1, f"^yonder: {name}")
            self.assertTrue((self.export / name).is_symlink())
        self.expect_failure(self.try_fs("cat", "over"), 1, "leaves the export")
        self.assertEqual((self.export / "namesake").read_text(), "old")

    def test_the_owner_and_the_attributes_stay(self):
        for action, far in self.each_way():
            for name in ("rich", "plain"):
                (far / name).write_text("old")
            for name, value in (
                ("user.empty", b""),
                ("user.long", os.urandom(3000)),
                ("system.posix_acl_access", ACL),
            ):
                self.set_attribute(far / "rich", name, value)
            # A new file here inherits an ACL, which `plain` must not get.
            self.set_attribute(far, "system.posix_acl_default", ACL)
            if os.geteuid() == 0:
                os.chown(far / "rich", NOBODY, NOBODY)
            for path in (far / "rich", far / "plain"):
                before, inode = description(path), path.stat().st_ino
                self.fs(action, "new", path.name)
                self.assertEqual((description(path), path.read_text()), (before, "new"))
                self.assertNotEqual(path.stat().st_ino, inode, "it was not replaced in one step")

    def test_a_files_other_names_get_the_new_bytes(self):
        content = os.urandom(9 * MIB + 1)
        for action, far in self.each_way(content):
            (far / "one").touch()
            os.link(far / "one", far / "two")
            for size in (5, 10 * MIB):
                (far / "one").write_bytes(b"x" * size)
                self.fs(action, "new", "one")
                self.assertTrue((far / "two").read_bytes() == content)
                self.assertEqual(list(far.glob(".yonder-*")), [])

    def test_another_users_file_stays_theirs(self):
        if os.geteuid() != 0:
            self.skipTest("only root can make another user's file")
        self.scratch.chmod(0o755)
        _, self.address = self.start_server("serve", self.export, "--user", "nobody")
        for action, far in self.each_way():
            far.chmod(0o777)
            (far / "shared").write_text("older")
            (far / "shared").chmod(0o666)
            before = description(far / "shared")
            # The server and the client can write to the file, but neither can give one away.
            without_chown = ("setpriv", "--bounding-set=-chown", "--regid=1", "--clear-groups")
            self.succeed(*without_chown, YONDER, "fs", self.address, action, "new", "shared", cwd=self.local)
            self.assertEqual((description(far / "shared"), (far / "shared").read_text()), (before, "new"))

    def test_holes_stay_holes_and_zeros_stay_stored(self):
        for places in ((), (0,), (MIB + 7, 3 * MIB - 1), (8 * MIB - 3,)):
            with (self.local / "image").open("wb") as image:
                image.truncate(8 * MIB)
                for place in places:
                    os.pwrite(image.fileno(), b"abc", place)
            self.fs("put", "image")
            self.fs("get", "image", "back")
            for path in (self.export / "image", self.local / "back"):
                self.assertTrue(path.read_bytes() == (self.local / "image").read_bytes())
                self.assertLessEqual(path.stat().st_blocks, (self.local / "image").stat().st_blocks + 64)
        for action, far in self.each_way(bytes(MIB)):
            self.fs(action, "new", "zeros")
            self.assertEqual((far / "zeros").stat().st_blocks, (far.parent / "local/new").stat().st_blocks)

    def test_a_full_disk_leaves_the_old_file_whole(self):
        self.serve_after('mount -t tmpfs -o size=1m none . && cd "$1" && echo old >one && ln one two')
        # The first does not fit at all, and the second only as a draft.
        for size in (2 * MIB, 700_000):
            (self.local / "new").write_bytes(b"x" * size)
            self.expect_failure(self.try_fs("put", "new", "one"), 1, "^yonder: one: No space left")
            self.assertEqual(self.fs("ls") + self.fs("cat", "one"), "one\ntwo\nold\n")

    def test_a_limit_on_file_size_leaves_the_old_file_whole(self):
        limit = 256 * MIB  # The pool's memory counts against it too.
        with (self.export / "new").open("wb") as sparse:
            sparse.truncate(limit + 1)
        (self.local / "new").write_text("old")
        before = contents(self.local)
        done = run("prlimit", f"--fsize={limit}", YONDER, "fs", self.address, "get", "new", cwd=self.local)
        self.expect_failure(done, 1, "^yonder: new: File too large")
        self.assertEqual(contents(self.local), before)


if __name__ == "__main__":
    main()
