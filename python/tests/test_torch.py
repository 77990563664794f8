"""The back end for PyTorch. Each test is one program, since importing PyTorch is most of its cost."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yonder

from support import SOURCE

HERE = Path(__file__).parent
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
pytestmark = [
    pytest.mark.skipif(importlib.util.find_spec("torch") is None, reason="PyTorch is not installed"),
    pytest.mark.timeout(900),
]


def succeed(*command):
    """In a network of its own, since torchrun listens on every interface and looks up the host's name."""
    isolate = ["unshare", "--map-root-user", "--mount", "--net", "--uts"]
    if subprocess.run([*isolate, "true"]).returncode != 0:
        pytest.skip("there are no user namespaces")
    script = 'ip link set lo up && hostname localhost && exec "$@"'
    words = [*isolate, "sh", "-c", script, "sh", *map(str, command)]
    done = subprocess.run(words, capture_output=True, text=True, env={**os.environ, "OMP_NUM_THREADS": "1"})
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_pytorchs_own_tests_pass():
    output = succeed(sys.executable, HERE / "torch_suite.py", "shm", "iwarp")
    assert [line for line in output.splitlines() if line.endswith(" passed")] == [
        "shm 89 passed",
        "iwarp 89 passed",
    ]


def test_what_they_leave_out():
    assert succeed(sys.executable, HERE / "torch_cases.py").endswith("14 passed\n")


def test_the_example_trains_under_torchrun():
    output = succeed(*TORCHRUN, "--standalone", "--nproc-per-node", 2, SOURCE / "examples/python/ranks/train.py")
    assert output == "the weights are 1.00 2.00 3.00\n"


def test_a_key_file_covers_it(key_file, monkeypatch, tmp_path):
    (tmp_path / "keyed.py").write_text(
        "import torch, torch.distributed as dist, yonder\n"
        "dist.init_process_group('yonder')\n"
        "total = torch.ones(2**18)\n"
        "dist.all_reduce(total)\n"
        "connections = yonder.statistics_report()['connections']\n"
        "assert total.eq(2).all() and connections and all(each['encrypted'] for each in connections), connections\n"
        "dist.barrier()\n"
        "dist.destroy_process_group()\n"
    )
    monkeypatch.setenv("YONDER_KEY_FILE", str(key_file))
    monkeypatch.setenv("YONDER_TRANSPORT", "iwarp")
    succeed(*TORCHRUN, "--standalone", "--nproc-per-node", 2, tmp_path / "keyed.py")


def test_five_ways_to_train_give_gloos_results_on_one_host(tmp_path):
    output = succeed(*TORCHRUN, "--standalone", "--nproc-per-node", 2, HERE / "torch_programs.py", tmp_path)
    assert output.endswith("the same on shm\n")


def test_they_do_across_two_hosts(tmp_path):
    """Only Gloo is told which interface to use."""
    script = """
        set -e
        mount -t tmpfs run /run
        for node in 0 1; do ip netns add host$node; done
        ip link add wire netns host0 type veth peer wire netns host1
        for node in 0 1; do
            ip -n host$node address add 192.0.2.$((node + 1))/24 dev wire
            for link in lo wire; do ip -n host$node link set $link up; done
        done
        start() { PET_NODE_RANK=$1; export PET_NODE_RANK; shift; ip netns exec host$PET_NODE_RANK "$@"; }
        start 1 "$@" &
        start 0 "$@"
        wait $!
    """
    place = "--nnodes", 2, "--master-addr", "192.0.2.1"
    output = succeed("sh", "-c", script, "sh", *TORCHRUN, *place, HERE / "torch_programs.py", tmp_path, "wire")
    assert output.endswith("the same on iwarp\n")


def test_the_benchmark_runs():
    options = "--rounds", 1, "--duration", "1ms", "--format", "json", "--cells", "gloo/shm/(barrier|.*/64K)"
    output = succeed(
        sys.executable, SOURCE / "bench/collectives", *options, "--build", Path(yonder.__file__).parent
    )
    assert [json.loads(line)["ratio"]["median"] > 0 for line in output.splitlines()] == [True] * 2
