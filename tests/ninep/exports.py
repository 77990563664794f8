"""A scratch export for each test, with a canary directory beside it that has to stay as it is."""

import contextlib
import os
import stat
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import wire
from programs import BUILD, PATIENCE, YONDER, CommandTest, run, wait_until

SLOW_DISK = {
    "LD_PRELOAD": str(BUILD / "lib" / "libslow_disk.so"),
    "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
}
AWKWARD_NAMES = [b"\xff\xfe", b"a b", b"line\nbreak", b"\x1b[2J", b"-r", b"...", "é".encode(), b"n" * 255]


def contents(top):
    """Everything below a directory: each file's mode, and its bytes or its target."""
    found = {}
    for path in top.rglob("*"):
        mode = path.lstat().st_mode
        inside = os.readlink(path) if stat.S_ISLNK(mode) else path.read_bytes() if stat.S_ISREG(mode) else None
        found[str(path.relative_to(top))] = (mode, inside)
    return found


def make_tree(top):
    (top / "a" / "b").mkdir(parents=True)
    (top / "empty").mkdir(mode=0o700)
    for size in (0, 1, 4071, 4072, 4073, 300_000):
        (top / "a" / f"size-{size}").write_bytes(os.urandom(size))
    for name in AWKWARD_NAMES:
        (top / "a" / "b" / os.fsdecode(name)).write_bytes(name)
    (top / "a" / "size-1").chmod(0o500)
    (top / "link").symlink_to("a/size-1")
    (top / "dangling").symlink_to("../nowhere")


class ExportTest(CommandTest):
    def setUp(self):
        os.umask(0o022)
        scratch = tempfile.TemporaryDirectory(prefix="yonder-ninep-")
        self.addCleanup(scratch.cleanup)
        self.scratch = Path(scratch.name)
        # The canary's name starts with the export's, which a careless comparison of paths would take for inside.
        self.export, self.canary, self.local = (
            self.scratch / name for name in ("export", "export-canary", "local")
        )
        for directory in (self.export, self.canary, self.local):
            directory.mkdir()
        (self.canary / "secret").write_text("secret")
        self.addCleanup(lambda before: self.assertEqual(self.canary_state(), before), self.canary_state())

    def canary_state(self):
        changes = [path.stat().st_ctime_ns for path in (self.canary, self.canary / "secret")]
        return contents(self.canary), changes, sorted(os.listdir(self.scratch))

    def serve(self, *options, slow_disk=False):
        with mock.patch.dict(os.environ, SLOW_DISK if slow_disk else {}):
            self.server, self.address = self.start_server("serve", self.export, "--as-root", *options)
        self.addCleanup(lambda server: server.process.poll() is not None or self.stop_server(server), self.server)

    def serve_after(self, commands):
        """In a mount namespace of its own, where the commands have run in the export."""
        unshare = ("unshare", "--map-root-user", "--mount")
        if run(*unshare, "true").returncode != 0:
            self.skipTest("this system allows no user namespaces")
        script = f'cd "$1" && {commands} && exec "$0" serve . --as-root --listen iwarp://127.0.0.1:0'
        server = subprocess.Popen([*unshare, "sh", "-c", script, YONDER, self.export], stderr=subprocess.PIPE)
        self.addCleanup(server.communicate, timeout=PATIENCE)
        self.addCleanup(server.terminate)
        self.address = server.stderr.readline().decode().split()[-1]

    def connect(self, **options):
        client = wire.Client(self.address, **options)
        self.addCleanup(client.link.close)
        return client

    def refused(self, number, call, *values, **options):
        with self.assertRaises(OSError) as caught:
            call(*values, **options)
        self.assertEqual(caught.exception.errno, number, values)

    def try_fs(self, *arguments, **options):
        return run(YONDER, "fs", self.address, *arguments, cwd=self.local, errors="surrogateescape", **options)

    def fs(self, *arguments):
        done = self.try_fs(*arguments)
        self.assertEqual((done.returncode, done.stderr), (0, ""), arguments)
        return done.stdout

    @contextlib.contextmanager
    def holding(self, name):
        """Calls on that file do not return meanwhile. It gives a function that waits for one, and names it."""
        hold, held = self.export / f"{name}.hold", self.export / f"{name}.held"
        held.unlink(missing_ok=True)
        hold.touch()
        try:
            yield lambda: wait_until(lambda: held.exists() and held.read_text()) or held.read_text()
        finally:
            hold.unlink()
