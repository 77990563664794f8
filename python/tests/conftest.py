import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import yonder

from support import HOST, TRANSPORTS


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"CI skips nothing: {report.longrepr}"
    return report


@pytest.fixture(params=TRANSPORTS)
def address(request):
    """Where to listen."""
    return f"{request.param}://{HOST}:0"


@pytest.fixture
def pair(address):
    """Two ends, each on a context of its own."""
    with yonder.Context().listen(address) as listener:
        return yonder.Context().connect(listener.address), listener.accept()


@pytest.fixture
def key_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("key") / "cluster.key"
    path.write_text(os.urandom(32).hex())
    path.chmod(0o600)
    return path


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="PyTorch is not installed")


class Child(subprocess.Popen):
    def line(self):
        return self.stdout.readline().strip()

    def freeze(self):
        self.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED)

    def thaw(self):
        self.send_signal(signal.SIGCONT)

    def finish(self):
        """Gives the rest of its output. It must succeed, and warn of nothing."""
        with self.stdin, self.stdout, self.stderr:
            self.stdin.close()
            output, errors = self.stdout.read(), self.stderr.read()
        assert (self.wait(), errors) == (0, "")
        return output


@pytest.fixture
def spawn():
    """Runs a program that has sys and yonder, and finds its first argument in `address`."""
    children = []

    def start(program, address=""):
        source = "import sys, yonder\naddress = sys.argv[1]\n" + textwrap.dedent(program)
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = [sys.executable, "-u", "-X", "dev", "-c", source, address]
        children.append(Child(command, cwd=Path(__file__).parent, text=True, **pipes))
        return children[-1]

    yield start
    for child in children:
        with child:
            child.kill()


@pytest.fixture
def owner(spawn, address):
    """A process that grants each client 1 MiB of sevens, which are not in the pool, and echoes messages."""
    child = spawn(
        """
        listener = yonder.listen(address)
        print(listener.address)
        while peer := listener.accept():
            grant = peer.grant(bytearray(b"\\7" * 2**20), yonder.Access.READ | yonder.Access.WRITE)
            peer.send(grant.remote.encode())
            while True:
                peer.send(peer.receive())
        """,
        address,
    )
    child.address = child.line()
    return child
