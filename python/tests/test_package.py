"""The installed wheel: its command, what it needs of the system, its types, and the manual's examples."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yonder

from support import SOURCE

PACKAGE = Path(yonder.__file__).parent
EXAMPLES = SOURCE / "examples/python"
TALK = """
import sys, yonder
with yonder.listen("127.0.0.1:0") as listener:
    print(*listener.transports)
    for transport in ("shm", "iwarp", "verbs"):
        try:
            with yonder.connect(f"{transport}://{listener.address}", crc=True) as peer:
                peer.send(transport.encode())
                print(listener.accept().receive().decode())
        except yonder.Error as error:
            print(error.code, error)
"""


def succeed(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_it_is_installed_outside_the_checkout_with_its_version():
    assert not PACKAGE.is_relative_to(SOURCE)
    assert (
        yonder.__version__ in succeed("yonder", "--version") == succeed(sys.executable, "-m", "yonder", "--version")
    )


def test_the_command_runs_a_verbs_program():
    assert "hca_id" in succeed("yonder", "run", "ibv_devinfo")


def test_numpy_and_pytorch_are_optional():
    program = "import sys; sys.modules.update(numpy=None, torch=None)" + TALK + "yonder.aio.listen; yonder.empty(1)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.splitlines()[1:3] == ["shm", "iwarp"]
    assert done.stderr.endswith("ImportError: yonder.empty needs NumPy; install it, or use yonder.allocate\n")


def test_pytorch_loads_after_it(torch):
    succeed(sys.executable, "-c", "import yonder, torch")


@pytest.fixture
def bare_machine(tmp_path):
    """Runs a command where the libraries that yonder was built with have been removed."""
    names = re.compile(r"lib(ibverbs|rdmacm|fmt|isal|pcap|ssl|crypto)\.so")
    known = re.findall(r"=> (\S+)", succeed("/sbin/ldconfig", "-p")) + list(Path(sys.base_prefix).glob("lib/*.so*"))
    folders = {Path(path).parent.resolve() for path in known if names.match(Path(path).name)}
    script = f"set -e; mount -t tmpfs none {tmp_path}\n"
    for number, folder in enumerate(folders):
        upper, work = tmp_path / f"upper{number}", tmp_path / f"work{number}"
        script += f"mkdir {upper} {work}\n"
        # In an overlay, such a device hides the file below it.
        script += "".join(
            f"mknod {upper}/{path.name} c 0 0\n" for path in folder.iterdir() if names.match(path.name)
        )
        script += f"mount -t overlay -o lowerdir={folder},upperdir={upper},workdir={work} none {folder}\n"
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script + 'exec "$@"', "sh"]
    if (trial := subprocess.run([*command, "true"], capture_output=True, text=True)).returncode != 0:
        pytest.skip(f"there are no overlays in user namespaces: {trial.stderr}")
    for name in ("libibverbs.so.1", "librdmacm.so.1", "libisal.so.2", "libssl.so.3"):
        load = [*command, sys.executable, "-c", f"import ctypes; ctypes.CDLL('{name}')"]
        assert "No such file" in subprocess.run(load, capture_output=True, text=True).stderr
    return command


def test_it_runs_without_rdma_core_fmt_isal_openssl_or_libpcap(bare_machine, key_file):
    lines = succeed(*bare_machine, sys.executable, "-c", TALK).splitlines()
    assert lines[:3] == ["shm iwarp", "shm", "iwarp"]
    assert re.fullmatch(r"no_device .*lib\w+\.so\.1.*install rdma-core.*", lines[3])
    results = succeed(*bare_machine, "yonder", "bench", "--size", "8", "--duration", "1ms", "--verify", "--json")
    assert {json.loads(line)["transport"] for line in results.splitlines()} == {"shm", "iwarp"}
    assert "install rdma-core" in succeed(*bare_machine, "yonder", "info")
    keyed = subprocess.run(
        [*bare_machine, "yonder", "ping", "--listen", "0", "--key-file", key_file], capture_output=True
    )
    assert keyed.returncode == 1 and b"a key needs OpenSSL 3" in keyed.stderr


def test_a_key_shares_openssl_with_python_whichever_loads_it_first(key_file):
    talk = f"import os; os.environ['YONDER_KEY_FILE'] = '{key_file}'" + TALK
    tls = "import ssl; ssl.create_default_context()\n"
    for program in (tls + talk, talk + tls):
        assert succeed(sys.executable, "-c", program).splitlines()[:3] == ["shm iwarp", "shm", "iwarp"]


def test_it_loads_the_systems_rdma_core_when_verbs_is_first_tried():
    """The lab's group `python` goes on from here, on a kernel with a device."""
    look = "print('libibverbs' in open('/proc/self/maps').read())"
    lines = succeed(sys.executable, "-c", f"import yonder; {look}{TALK}{look}").splitlines()
    assert (lines[0], lines[-1]) == ("False", "True") and "install rdma-core" not in lines[-2]


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_an_example_prints_what_it_should(example, request):
    if "import torch" in example.read_text():
        request.getfixturevalue("torch")
    done = subprocess.run([sys.executable, "-X", "dev", example], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, example.with_suffix(".txt").read_text(), "")


def test_the_manual_shows_only_code_of_the_examples():
    def blocks(page):
        return re.findall(r"^```python\n(.*?)^```", (SOURCE / page).read_text(), re.MULTILINE | re.DOTALL)

    def lines(code):
        return "\n" + "".join(line.strip() + "\n" for line in code.splitlines() if line.strip())

    assert blocks("README.md") == [(EXAMPLES / "hello.py").read_text()]
    for block in blocks("docs/python.md"):
        assert any(lines(block) in lines(path.read_text()) for path in EXAMPLES.glob("*.py")), block


def test_its_types_pass_mypy_and_catch_mistakes(tmp_path):
    (tmp_path / "wrong.py").write_text(
        "import yonder\n"
        "peer = yonder.connect('a:1', keepalive='long')\n"
        "peer.send('text')\n"
        "peer.read(bytearray(1), peer.receive())\n"
    )
    command = [sys.executable, "-m", "mypy", "--strict", EXAMPLES / "hello.py", EXAMPLES / "serving.py", "wrong.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert re.findall(r"^(\S+): error", done.stdout, re.MULTILINE) == [f"wrong.py:{line}" for line in (2, 3, 4)]


def test_the_stubs_name_what_the_native_module_has():
    stubs = (PACKAGE / "_core.pyi").read_text()
    for name, body in re.findall(r"^class (\w+).*:\n((?:(?:    .*)?\n)*)", stubs, re.MULTILINE):
        members = {member for member in vars(getattr(yonder._core, name)) if not member.startswith("_")}
        assert set(re.findall(r"def ([a-z]\w*)", body)) == members


def test_the_benchmark_runs():
    command = [SOURCE / "bench/python", "--rounds", "1", "--duration", "1ms", "--format", "json"]
    cells = "round-trip|shm/.*/1M/numpy"
    records = map(json.loads, succeed(sys.executable, *command, "--cells", cells, "--build", PACKAGE).splitlines())
    assert [record["ratio"]["median"] > 0 for record in records] == [True] * 7
