"""Runs the distributed tests that ship inside PyTorch on yonder, with three ranks.

usage: torch_suite.py TRANSPORT...

torch_suite.txt names them.
"""

import functools
import gc
import multiprocessing
import os
import sys
import tempfile
import types
import unittest
from datetime import timedelta
from pathlib import Path

FORK = multiprocessing.get_context("fork")


def on_yonder(make, dist):
    """The tests pick themselves by the back end's name, so they are left to believe in Gloo."""

    @functools.wraps(make)
    def make_group(*arguments, timeout=None, **named):
        if named.get("backend") == "gloo":
            named["backend"] = "yonder"
        # A short timeout is meant for the collectives. On a busy machine, the ranks need longer to meet.
        group = make(*arguments, timeout=timedelta(minutes=2), **named)
        if timeout is not None and group != dist.GroupMember.NON_GROUP_MEMBER:
            (group or dist.group.WORLD).set_timeout(timeout)
        return group

    return make_group


def main(scratch):
    os.environ.update(
        BACKEND="gloo", WORLD_SIZE="3", TEMP_DIR=scratch, OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo"
    )
    # The tests' base class comes from this package, which PyTorch does not install.
    sys.modules.setdefault("expecttest", types.SimpleNamespace(TestCase=unittest.TestCase, ACCEPT=False))
    import torch._dynamo  # noqa: F401  DDP would import it anew in each rank.
    import torch.distributed as dist
    import yonder.torch  # noqa: F401
    from torch.testing._internal.distributed import distributed_test

    dist.init_process_group = on_yonder(dist.init_process_group, dist)
    dist.new_group = on_yonder(dist.new_group, dist)

    class Suite(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
        def setUp(self):
            super().setUp()
            self._start_processes(FORK.Process)

    gc.freeze()  # Or each rank's collector would copy every page.
    lines = Path(__file__).with_suffix(".txt").read_text().splitlines()
    names = [line for line in lines if line and not line.startswith("#")]

    def run(transport, part):
        os.environ.update(YONDER_TRANSPORT=transport, TEMP_DIR=tempfile.mkdtemp(dir=scratch))
        result = unittest.TextTestRunner().run(unittest.TestSuite(map(Suite, part)))
        with passed[transport].get_lock():
            passed[transport].value += result.testsRun - len(result.failures + result.errors + result.skipped)

    # The tests mostly sleep, so several run at once.
    passed = {transport: FORK.Value("i") for transport in sys.argv[1:]}
    runners = [FORK.Process(target=run, args=(name, names[half::2])) for name in passed for half in range(2)]
    for runner in runners:
        runner.start()
    for runner in runners:
        runner.join()
    for transport, count in passed.items():
        print(transport, count.value, "passed")
    return any(count.value != len(names) for count in passed.values())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(folder))
