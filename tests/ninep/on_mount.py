"""The lab's guest runs this, in its group's folder, as `on_mount.py YONDER`. It mounts the server of server.log.

Each scenario runs on a local file system and on the mount, and has to see the same on both. One process does it
all, with few imports, since emulation makes each start slow.
"""

import fcntl
import os
import struct
import sys
import time

YONDER = sys.argv[1]
MOUNT, LOCAL, OTHER = "/run/mount", "/run/local", "/run/other"
GROUP = os.getcwd()
BIG = os.urandom(1_200_000)
failed = False


def start(*command):
    return os.posix_spawnp(command[0], command, os.environ)


def succeed(*command):
    assert os.waitpid(start(*command), 0)[1] == 0, command


def in_child(body):
    if child := os.fork():
        return child
    try:
        os._exit(body() or 0)
    finally:
        os._exit(99)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)


def write(path, data=b""):
    with open(path, "wb") as file:
        file.write(data)


def read(path):
    with open(path, "rb") as file:
        return file.read()


def errno_of(call, *arguments):
    try:
        call(*arguments)
        return 0
    except OSError as error:
        return error.errno


def check(name, body, *arguments):
    global failed
    began = time.monotonic()
    try:
        body(*arguments)
        print(f"[       OK ] {name} ({time.monotonic() - began:.1f} s)")
    except Exception:
        sys.excepthook(*sys.exc_info())
        print(f"[  FAILED  ] {name}")
        failed = True


def make_archive():
    os.makedirs("/run/source/a/b")
    os.chdir("/run/source")
    for size in (0, 1, 4072, 4073, 50_000):
        write(f"a/size-{size}", BIG[:size])
    write(b"a/b/\xff name\n", b"odd")
    write("a/b/" + "n" * 255)
    os.chmod("a/size-1", 0o400)
    os.link("a/size-4072", "hard")
    os.symlink("a/b", "soft")
    succeed("tar", "-cf", "/run/archive.tar", "--owner=nobody", "--group=nogroup", "a", "hard", "soft")


def an_archive_unpacks_and_compares_equal():
    succeed("tar", "-xf", "/run/archive.tar")
    succeed("tar", "-df", "/run/archive.tar")
    yield sorted(os.listdir(b"soft"))


def a_file_larger_than_a_message():
    write("big", BIG)
    yield read("big") == BIG


def a_directory_of_5000_files():
    entries = list(os.scandir("../many"))
    yield sorted(int(entry.name) for entry in entries) == list(range(1, 5001))
    yield len({entry.inode() for entry in entries}), all(entry.is_file() for entry in entries)
    yield [entry.inode() == entry.stat().st_ino for entry in entries[::1000]]


def links():
    write("file", b"one")
    os.link("file", "twin")
    os.symlink("twin", "link")
    write("link", b"two")
    yield read("file"), os.readlink("link"), os.stat("file").st_nlink, os.path.samefile("file", "link")
    os.unlink("twin")
    yield os.stat("file").st_nlink, errno_of(read, "link"), errno_of(os.symlink, "x", "file")


def renames():
    os.makedirs("a/b")
    write("a/b/file", b"one")
    write("other", b"two")
    inner = os.open("a/b", os.O_RDONLY)
    os.rename("a", "z")
    os.rename("other", "file", dst_dir_fd=inner)
    yield read("z/b/file"), os.listdir(inner), os.listdir()
    os.close(inner)
    os.mkdir("y")
    yield errno_of(os.rename, "y", "z"), errno_of(os.rename, "z/b/file", "y"), errno_of(os.rmdir, "z")


def attributes():
    write("file", b"0123456789")
    os.truncate("file", 4)
    os.chmod("file", 0o640)
    os.utime("file", (1, 3))  # Linux rounds these to seconds on 9P.
    os.mkfifo("fifo")
    status = os.stat("file")
    yield status.st_size, status.st_mode, status.st_mtime_ns, os.stat("fifo").st_mode, os.statvfs(".").f_blocks > 0
    os.setxattr("file", "user.colour", b"blue")
    yield os.getxattr("file", "user.colour"), os.listxattr("file")
    os.removexattr("file", "user.colour")
    yield errno_of(os.getxattr, "file", "user.colour")


def an_open_file_that_is_deleted():
    with open("file", "w+b", buffering=0) as file:
        file.write(b"before")
        os.unlink("file")
        file.write(b" and after")
        file.truncate(10)
        os.fsync(file)
        yield os.pread(file.fileno(), 99, 0), os.fstat(file.fileno()).st_size, os.listdir()


def locks(elsewhere="file"):
    """`elsewhere` is the name by which a second process finds the file."""

    def rival(lock):
        def attempt():
            with open(elsewhere, "r+b") as file:
                return errno_of(lock, file)

        return os.waitpid(in_child(attempt), 0)[1]

    def test(file):
        found = fcntl.fcntl(file, fcntl.F_GETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0))
        assert struct.unpack_from("hhqq", found) == (fcntl.F_WRLCK, 0, 10, 10)

    at_once = fcntl.LOCK_EX | fcntl.LOCK_NB
    with open("file", "w+b") as file:
        fcntl.lockf(file, fcntl.LOCK_EX, 10, 10)
        yield [rival(lambda other: fcntl.lockf(other, at_once, 1, byte)) for byte in (19, 20)], rival(test)
        waiter = in_child(lambda: fcntl.lockf(open(elsewhere, "r+b"), fcntl.LOCK_EX))
        fcntl.lockf(file, fcntl.LOCK_UN)
        yield os.waitpid(waiter, 0)[1]
        fcntl.flock(file, fcntl.LOCK_EX)
        yield rival(lambda other: fcntl.flock(other, at_once))
    yield rival(lambda other: fcntl.flock(other, at_once))


def observe(top, folder, scenario, *arguments):
    os.mkdir(f"{top}/{folder}")
    os.chdir(f"{top}/{folder}")
    return list(scenario(*arguments))


def as_on_a_local_disk(scenario, folder, *arguments):
    if scenario not in EXPECTED:
        EXPECTED[scenario] = observe(LOCAL, folder, scenario)
    seen = observe(MOUNT, folder, scenario, *arguments)
    assert seen == EXPECTED[scenario], f"{seen} is not {EXPECTED[scenario]}"


def hold_a_reader(name, start_reader):
    """The server's disk does not answer for this file until NAME.hold is removed: see slow_disk.cpp."""
    os.chdir(MOUNT)
    write(name, b"data")
    write(f"{name}.hold")
    reader = start_reader()
    wait_until(lambda: os.path.exists(f"{name}.held"))
    return reader


def an_interrupted_read(name):
    reader = hold_a_reader(name, lambda: in_child(lambda: len(read(name))))
    os.kill(reader, 9)
    # It dies while the server's read still hangs.
    assert os.waitpid(reader, 0)[1] == 9
    os.unlink(f"{name}.hold")
    assert read(name) == b"data"


def mount(place, options=""):
    succeed(*ADVICE[:-1], place, *(["-o", options] if options else []))


def unmount(place):
    os.chdir("/")
    succeed("umount", place)


def at_message_size(size):
    mount(MOUNT, f"msize={size}" if size else "")
    shown = next(line for line in read("/proc/mounts").decode().splitlines() if MOUNT in line)
    assert "trans=rdma" in shown and (f"msize={size}," in shown if size else "msize" not in shown), shown
    for scenario in SCENARIOS:
        name = scenario.__name__
        check(f"msize {size or 'default'}: {name}", as_on_a_local_disk, scenario, f"{name}-{size}")
    check(f"msize {size or 'default'}: an_interrupted_read", an_interrupted_read, f"slow-{size}")
    unmount(MOUNT)


def with_a_second_mount():
    """Only the server knows of both mounts' locks. A mount with a cache sends other requests."""
    mount(OTHER)
    as_on_a_local_disk(locks, "shared", f"{OTHER}/shared/file")
    unmount(OTHER)
    mount(OTHER, "cache=loose")
    observe(OTHER, "cached", a_file_larger_than_a_message)
    unmount(OTHER)
    assert read(f"{MOUNT}/cached/big") == BIG


def after_the_server_is_killed():
    address = "verbs://" + LOG[0].split("/")[-1]
    succeed(YONDER, "fs", address, "get", "cached/big", "/run/big")
    assert read("/run/big") == BIG
    reader = hold_a_reader("slow-last", lambda: start(YONDER, "fs", address, "cat", "slow-last"))
    write(f"{GROUP}/kill-the-server")
    wait_until(lambda: os.path.exists(f"{GROUP}/killed"))
    killed = time.monotonic()
    assert os.waitpid(reader, 0)[1] == 1 << 8
    seconds = time.monotonic() - killed
    print(f"yonder fs failed {seconds:.2f} s after the kill")
    assert seconds < int(os.environ["YONDER_TEST_SCALE"])
    assert errno_of(os.mkdir, f"{MOUNT}/late") and errno_of(read, f"{MOUNT}/cached/big")
    unmount(MOUNT)


SCENARIOS = [
    an_archive_unpacks_and_compares_equal,
    a_file_larger_than_a_message,
    a_directory_of_5000_files,
    links,
    renames,
    attributes,
    an_open_file_that_is_deleted,
    locks,
]
EXPECTED = {}
LOG = read("server.log").decode().splitlines()
ADVICE = next(line for line in LOG if line.startswith("mount it with: ")).removeprefix("mount it with: ").split()

for directory in (MOUNT, OTHER, LOCAL, f"{LOCAL}/many"):
    os.mkdir(directory)
for number in range(1, 5001):
    os.mknod(f"{LOCAL}/many/{number}")
make_archive()
for message_size in (4096, None, 1 << 20):
    check(f"the mount with msize {message_size or 'default'}", at_message_size, message_size)
mount(MOUNT)
check("locks between two mounts, and a mount with a cache", with_a_second_mount)
check("after the server is killed", after_the_server_is_killed)
sys.exit(failed)
