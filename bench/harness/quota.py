"""A limit on the CPU time of some programs together, as a container has."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from .processes import Failure

PERIOD_US = 100_000


def own_group() -> Path:
    """Where this process's CPU controller is: in a hierarchy of its own (version 1), or in the unified one."""
    entries = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    for _, controllers, path in entries:
        if "cpu" in controllers.split(","):
            return Path("/sys/fs/cgroup/cpu" + path)
    # A group of version 2 that holds processes cannot give a controller to its children.
    return Path("/sys/fs/cgroup")


@contextlib.contextmanager
def cpu_quota(cores: float) -> Iterator[list[str]]:
    """Gives the words to put before a command. Its processes must have ended before the block does."""
    group = own_group() / f"yonder-bench-{os.getpid()}"
    try:
        group.mkdir()
    except OSError as error:
        raise Failure(f"a CPU quota needs root and a writable cgroup: {error}") from error
    try:
        quota = round(cores * PERIOD_US)
        if (group / "cpu.max").exists():
            (group / "cpu.max").write_text(f"{quota} {PERIOD_US}")
        else:
            (group / "cpu.cfs_period_us").write_text(str(PERIOD_US))
            (group / "cpu.cfs_quota_us").write_text(str(quota))
        yield ["sh", "-c", 'echo $$ >"$0" && exec "$@"', str(group / "cgroup.procs")]
    finally:
        group.rmdir()
