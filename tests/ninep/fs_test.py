"""`yonder fs` against `yonder serve`."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import time

from exports import AWKWARD_NAMES, ExportTest, contents, make_tree
from programs import PATIENCE, YONDER, main, wait_until


class Fs(ExportTest):
    def setUp(self):
        super().setUp()
        self.serve(slow_disk=True)

    def start_fs(self, *arguments, **options):
        options = {"cwd": self.local, "stdin": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        process = subprocess.Popen([YONDER, "fs", self.address, *arguments], **options)
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def test_a_tree_goes_there_and_back_on_each_transport(self):
        make_tree(self.local / "tree")
        plain = self.address
        for transport, size in (("shm", "4K"), ("iwarp", "4K"), ("shm", "1M"), ("iwarp", "256K")):
            self.address = f"{transport}://{plain}"
            copy = f"{transport}-{size}"
            self.fs("put", "-r", "tree", copy, "--message-size", size)
            self.fs("get", "-r", copy, "--message-size", size)
            for top in (self.export, self.local):
                self.assertEqual(contents(top / copy), contents(self.local / "tree"))
            self.fs("rm", "-r", copy)
        self.assertEqual(contents(self.export), {})

    def test_the_destination_follows_the_rules_of_cp(self):
        (self.local / "file").write_text("one")
        self.fs("mkdir", "-r", "a/b/", "a")
        self.fs("put", "file")
        self.fs("put", "file", "a")
        self.fs("mv", "file", "a/b")
        self.fs("mv", "a/file", "a/other")
        self.assertEqual(self.fs("ls", "-r"), "a\na/b\na/other\na/b/file\n")
        self.fs("get", "-r", "/", "whole/")
        self.fs("get", "a/other", "whole")
        self.fs("put", "-r", "whole/.", "a/b")
        self.assertEqual(sorted(contents(self.local / "whole")), ["a", "a/b", "a/b/file", "a/other", "other"])
        self.assertEqual(self.fs("ls", "a/b"), "a\nfile\nother\n")

    def test_ls_and_stat_describe_files(self):
        make_tree(self.export)
        self.assertEqual(self.fs("ls"), "a\ndangling\nempty\nlink\n")
        self.assertRegex(self.fs("ls", "-l"), r"\ndrwx------ .* empty\nlrwxrwxrwx .* link -> a/size-1\n$")
        real, told = (self.export / "a/size-4071").stat(), json.loads(self.fs("stat", "a/size-4071", "--json"))
        self.assertEqual(
            [told[field] for field in ("type", "size", "permissions", "inode", "uid")],
            ["file", 4071, 0o644, real.st_ino, real.st_uid],
        )
        self.assertAlmostEqual(told["modified"], real.st_mtime, 3)
        files = [json.loads(line) for line in self.fs("ls", "a/b", "--json").splitlines()]
        paths = [bytes.fromhex(file["path_hex"]) if "path_hex" in file else file["path"].encode() for file in files]
        self.assertEqual(paths, [b"a/b/" + name for name in sorted(AWKWARD_NAMES)])

    def test_relative_links_are_followed_inside_the_export(self):
        (self.export / "a").mkdir()
        (self.export / "a" / "file").write_text("text")
        links = {"to-a": "a", "a/up": "../to-a/./file", "loop": "loop", "out": f"../{self.canary.name}/secret"}
        for name, target in {**links, "absolute": self.canary / "secret"}.items():
            (self.export / name).symlink_to(target)
        self.assertEqual(self.fs("cat", "to-a/up", "/a/../a/file") + self.fs("ls", "to-a"), "texttextfile\nup\n")
        for name, cause in (("loop", "Too many levels"), ("out", "No such file"), ("absolute", "not followed")):
            self.expect_failure(self.try_fs("cat", name), 1, cause)
        self.fs("rm", "-r", "to-a")
        self.assertTrue((self.export / "a" / "file").exists())

    def test_a_file_that_fails_is_named_and_the_others_are_done(self):
        make_tree(self.export / "tree")
        expected = contents(self.export / "tree")
        for top in (self.export / "tree" / "a", self.local):
            os.mkfifo(top / "fifo")
        self.expect_failure(self.try_fs("get", "-r", "tree"), 1, "^yonder: tree/a/fifo is a device, a FIFO")
        self.assertEqual(contents(self.local / "tree"), expected)
        for arguments, cause in (
            (("cat", "tree/missing/x"), "tree/missing/x: No such file"),
            (("cat", "tree/link/x"), "Not a directory"),
            (("cat", "tree"), "tree: Is a directory"),
            (("get", "tree"), "tree needs -r"),
            (("get", "tree/link", "fifo"), "fifo is not a regular file"),
            (("get", "tree/link", "missing/x"), "missing/x: No such file"),
            (("put", "tree"), "tree needs -r"),
            (("put", "tree/link", "missing/x"), ": missing/x: No such file"),
            (("mkdir", "tree"), "tree: File exists"),
            (("rm", "tree"), "tree: Directory not empty"),
            (("rm", "-r", "/"), "is the root"),
            (("mv", "tree", "tree/a"), "cannot move tree to tree/a/tree"),
            (("cat", "x/" * 3000), "File name too long"),
        ):
            self.expect_failure(self.try_fs(*arguments), 1, cause)
        with open("/dev/full", "w") as full:
            self.expect_failure(self.try_fs("cat", "tree/link", stdout=full), 1, "No space left")

    def test_get_replaces_a_file_only_when_the_copy_is_whole(self):
        (self.export / "slow").write_text("new")
        (self.local / "slow").write_text("old")
        (self.local / "slow").chmod(0o600)
        before = contents(self.local)
        with self.holding("slow") as held_call:
            get = self.start_fs("get", "slow")
            held_call()
            get.send_signal(signal.SIGINT)
            self.assertEqual((get.stderr.read(), get.wait(PATIENCE)), (b"yonder: interrupted\n", 1))
        (self.export / "slow.fail").touch()
        self.expect_failure(self.try_fs("get", "slow"), 1, "slow: Input/output error")
        self.assertEqual(contents(self.local), before)
        (self.export / "slow.fail").unlink()
        self.fs("get", "slow")
        self.assertEqual(contents(self.local), {"slow": (before["slow"][0], b"new")})

    def test_put_replaces_a_file_only_when_the_copy_is_whole(self):
        (self.export / "file").write_text("old")
        (self.export / "file").chmod(0o600)
        before = contents(self.export)
        put = self.start_fs("put", "-", "file")
        put.stdin.write(b"part")
        put.stdin.flush()
        wait_until(lambda: len(os.listdir(self.export)) == 2)
        put.send_signal(signal.SIGINT)
        self.assertEqual((put.wait(PATIENCE), contents(self.export)), (1, before))
        self.assertEqual(self.start_fs("put", "-", "file").communicate(b"new", PATIENCE), (None, b""))
        self.assertEqual(contents(self.export), {"file": (before["file"][0], b"new")})

    def test_a_terminal_sees_progress_and_no_control_characters(self):
        (self.export / "\x1b]name").touch()
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        self.addCleanup(os.close, terminal)
        os.set_blocking(screen, False)
        shown = bytearray()

        def shows(text):
            with contextlib.suppress(BlockingIOError):
                shown.extend(os.read(screen, 4096))
            return text in shown

        self.try_fs("ls", stdout=terminal)
        wait_until(lambda: shows(b"\\x1b]name"))
        put = self.start_fs("put", "-", "upload", stderr=terminal, bufsize=0)
        wait_until(lambda: put.stdin.write(b"more") and shows(b"upload"))

    def seconds_to_notice_a_kill(self, transport, *arguments):
        self.serve(slow_disk=True)
        self.address = f"{transport}://{self.address}"
        with self.holding("slow") as held_call:
            waiting = self.start_fs(*arguments)
            held_call() if arguments[0] == "cat" else wait_until(lambda: list(self.export.glob(".yonder-*")))
            self.server.kill()
            start = time.monotonic()
            self.assertRegex(waiting.stderr.readline(), b"died|process ended")
            seconds = time.monotonic() - start
        self.assertEqual(waiting.wait(PATIENCE), 1)
        for draft in self.export.glob(".yonder-*"):
            draft.unlink()
        return seconds

    def test_it_fails_within_a_second_of_the_servers_death(self):
        (self.export / "slow").write_text("data")
        for transport in ("shm", "iwarp"):
            for arguments in (("cat", "slow"), ("put", "-", "from-an-idle-pipe")):
                # A busy machine may take one try's time away.
                self.assertTrue(any(self.seconds_to_notice_a_kill(transport, *arguments) < 1 for _ in range(5)))


if __name__ == "__main__":
    main()
