"""Two hosts that reach nothing else, on which programs run under yonder run as a user who is not root."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import programs
from programs import BUILD, PATIENCE, SOURCE, YONDER, CommandTest, run, wait_until

INSIDE = "YONDER_DROPIN_USER"
ADDRESSES = {"near": "192.0.2.1", "far": "192.0.2.2"}
# Root becomes another user. Anyone else is root in a user namespace, and gives that up in a second one.
AS_ROOT = ("unshare --mount --net", "setpriv --reuid=65533 --regid=65533 --clear-groups")
AS_USER = ("unshare --map-root-user --mount --net", "unshare --map-user=1000 --map-group=1000")


def listens(process, port):
    """Asks the kernel, since a trial connection would use up a server that takes one client."""
    if process.poll() is not None:
        raise AssertionError(f"{process.args} ended early: {process.stdout.read()}")
    tables = {path.name: path.read_text() for path in Path(f"/proc/{process.pid}/net").glob("tcp*")}
    rows = (line.split() for table in tables.values() for line in table.splitlines())
    # A server that is pinned to shm has no TCP port.
    over_shm = re.search(rf"@yonder/\S+:{port}\n", Path(f"/proc/{process.pid}/net/unix").read_text())
    pinned = "shm" in process.args
    return any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in rows) or (pinned and bool(over_shm))


@unittest.skipUnless(INSIDE in os.environ, "it needs ip, and the right to make namespaces")
class HostsTest(CommandTest):
    @classmethod
    def setUpClass(cls):
        if Path("/run/netns/near").exists():
            return
        run("mount", "-t", "tmpfs", "run", "/run", check=True)
        lines = ["netns add near", "netns add far", "-n near link add wire type veth peer wire netns far"]
        for host, address in ADDRESSES.items():
            steps = ("link set lo up", f"address add {address}/24 dev wire", "link set wire up")
            lines += [f"-n {host} {step}" for step in (*steps, "route add 224.0.0.0/4 dev wire")]
        for line in lines:
            run("ip", *line.split(), check=True)
        # That user may have no way into the build's folder.
        for folder, files in (
            ("bin", [YONDER, *BUILD.glob("bin/plain_verbs")]),
            ("lib", BUILD.glob("lib/*dropin*.so.?")),
        ):
            os.mkdir(f"/run/{folder}")
            for file in files:
                shutil.copy(file, f"/run/{folder}")
        os.chdir(tempfile.mkdtemp(dir="/run"))
        os.chmod(".", 0o777)

    def on(self, host, line):
        return ["ip", "netns", "exec", host, *os.environ[INSIDE].split(), "/run/bin/yonder", "run", *line.split()]

    def start_on(self, host, line):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = subprocess.Popen(self.on(host, line), text=True, **streams)
        self.addCleanup(process.communicate)
        self.addCleanup(process.kill)
        return process

    def compile(self, name, *options, folder=SOURCE / "tests" / "dropin" / "c"):
        """Builds a C program, and gives a path that the user can run."""
        source = Path(folder) / f"{name}.c"
        self.succeed(os.environ.get("CXX", "c++"), "-x", "c", source, "-o", f"/run/bin/{name}", *options)
        return f"/run/bin/{name}"

    def output_of(self, process):
        output = process.communicate(timeout=PATIENCE)[0]
        self.assertEqual(process.returncode, 0, f"{process.args}\n{output}")
        return output

    def check_pair(self, server, port, client, client_says, server_says=""):
        """On one host and across two. HOST in either line stands for the server's address."""
        for host in ADDRESSES:
            with self.subTest(client=client, host=host):
                serving = self.start_on("near", server.replace("HOST", ADDRESSES["near"]))
                try:
                    wait_until(lambda: listens(serving, port))
                    calling = self.start_on(host, client.replace("HOST", ADDRESSES["near"]))
                    self.assertRegex(self.output_of(calling), client_says)
                    self.assertRegex(self.output_of(serving) + "\n", server_says or "\n")
                finally:
                    serving.kill()


def main():
    isolate, become_user = AS_ROOT if os.geteuid() == 0 else AS_USER
    if (
        INSIDE not in os.environ
        and shutil.which("ip")
        and run(*isolate.split(), *become_user.split(), "true").returncode == 0
    ):
        os.execvpe("unshare", [*isolate.split(), sys.executable, *sys.argv], {**os.environ, INSIDE: become_user})
    programs.main()
