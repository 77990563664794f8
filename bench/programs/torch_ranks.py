"""Times PyTorch's collectives on Gloo and on yonder, in turn, in the same processes. bench/collectives runs it.

usage: torch_ranks.py RANKS CORE,CORE ROUNDS SECONDS TRANSPORT/TEST/SIZE...

It prints a JSON object for each cell and round. Gloo counts with the faster of pinned and unpinned threads.
"""

import functools
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import yonder.torch  # noqa: F401

RANKS, ROUNDS, SECONDS = int(sys.argv[1]), int(sys.argv[3]), float(sys.argv[4])
CORES = [int(core) for core in sys.argv[2].split(",")]
CELLS = [cell.split("/") for cell in sys.argv[5:]]


def training_step(group: Any) -> Callable[[], object]:
    model: torch.nn.Module = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(8)))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    if group is not None:
        model = torch.nn.parallel.DistributedDataParallel(model, process_group=group)
    batch = torch.randn(16, 1024)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()

    step()  # DDP makes its buckets anew after the first.
    return step


@functools.cache
def tensor_of(count: int, _role: str) -> torch.Tensor:
    return torch.zeros(count)


@functools.cache
def call_for(test: str, size: int, group: Any) -> Callable[[], object]:
    if test == "ddp":
        return training_step(group)
    whole, part = tensor_of(size // 4, "whole"), tensor_of(size // 4 // RANKS, "part")
    calls: dict[str, Callable[[], object]] = {
        "barrier": lambda: dist.barrier(group),
        "all_reduce": lambda: dist.all_reduce(whole, group=group),
        "all_gather": lambda: dist.all_gather_single(whole, part, group=group),
        "reduce_scatter": lambda: dist.reduce_scatter_single(part, whole, group=group),
    }
    return calls[test]


def microseconds(call: Callable[[], object]) -> float:
    """For a call, on the slowest rank: the median of five runs."""

    def run(count: int) -> float:
        dist.barrier()
        start = time.perf_counter()
        for _ in range(count):
            call()
        dist.all_reduce(seconds := torch.tensor(time.perf_counter() - start), dist.ReduceOp.MAX)
        return float(seconds)

    count = 1
    while (seconds := run(count)) < SECONDS / 20:
        count *= 4
    count = max(1, round(count * SECONDS / 5 / seconds))
    return statistics.median(run(count) for _ in range(5)) / count * 1e6


def be_rank(rank: int, path: str) -> None:
    own_core = {CORES[rank % len(CORES)]}
    os.sched_setaffinity(0, CORES)
    dist.init_process_group("gloo", f"file://{path}", rank=rank, world_size=RANKS)
    os.sched_setaffinity(0, own_core)  # Threads that start from here on inherit it.
    pinned = dist.new_group()
    ours = {name: dist.new_group(backend="yonder", pg_options={"transport": name}) for name in ("shm", "iwarp")}
    for _ in range(ROUNDS):
        theirs: dict[tuple[str, str], tuple[float, float]] = {}
        for transport, test, size in CELLS:
            if (test, size) not in theirs:
                alone = microseconds(call_for(test, 0, None)) if test == "ddp" else 0
                os.sched_setaffinity(0, CORES)
                gloo = microseconds(call_for(test, int(size), dist.group.WORLD))
                os.sched_setaffinity(0, own_core)
                theirs[test, size] = alone, min(gloo, microseconds(call_for(test, int(size), pinned)))
            alone, gloo = theirs[test, size]
            times = microseconds(call_for(test, int(size), ours[transport])) - alone, gloo - alone
            if rank == 0:
                print(json.dumps({"cell": f"{transport}/{test}/{size}", "times_us": times}), flush=True)
    dist.destroy_process_group()


os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.set_num_threads(1)
with tempfile.TemporaryDirectory() as folder:
    fork = multiprocessing.get_context("fork")
    processes = [fork.Process(target=be_rank, args=(rank, f"{folder}/store"), daemon=True) for rank in range(RANKS)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
        if process.exitcode != 0:
            sys.exit(1)
