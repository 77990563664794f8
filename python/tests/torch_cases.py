"""What PyTorch's own tests leave out. Each case runs on two ranks, forked so that PyTorch is imported once."""

import gc
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional

CASES = []


def case(backend="yonder", statuses=(0, 0)):
    return lambda body: CASES.append((body, backend, list(statuses)))


@case()
def strided_tensors_and_parameters(rank, store):
    table = torch.arange(12.0).reshape(3, 4) * (rank + 1)
    dist.all_reduce(table[:, 1])
    dist.all_reduce(table.t()[2:], dist.ReduceOp.MAX, async_op=True).wait()
    assert table[1].tolist() == [4 * (rank + 1), 15, 12, 14]
    columns = torch.zeros(3, 2)
    dist.all_gather(list(columns.t()), torch.full((6,), rank + 1.0)[::2])
    assert columns.tolist() == [[1, 2]] * 3
    dist.send(columns.t(), 1) if rank == 0 else dist.recv(table[:2, :3], 0)
    assert rank == 0 or table[:2, :3].tolist() == [[1] * 3, [2] * 3]
    weight = torch.nn.Parameter(torch.full((2, 2), float(rank)))
    dist.broadcast(weight, 1)
    dist.all_reduce(conjugate := torch.tensor([1 + 2j]).conj().resolve_conj())
    assert weight.sum() == 4 and conjugate == 2 - 4j


@case()
def every_type_and_empty_tensors(rank, store):
    for dtype in (torch.bool, torch.int8, torch.int16, torch.float16, torch.bfloat16, torch.float64):
        dist.all_reduce(data := torch.tensor([rank, 0, 1 + rank]).to(dtype))
        assert data.equal(torch.tensor([1, 0, 3]).to(dtype)), dtype
    dist.all_gather_single(
        both := torch.zeros(2).to(torch.float8_e4m3fn), torch.tensor([rank + 1.0]).to(both.dtype)
    )
    dist.all_reduce(mean := torch.tensor(rank + 1.0), dist.ReduceOp.AVG)
    dist.all_reduce(torch.zeros(0, 3))
    assert both.float().tolist() == [1, 2] and mean == 1.5


@case()
def sparse_tensors(rank, store):
    dense = torch.tensor([[1.0, 2], [0, 0], [3 * rank, 0]])
    dist.all_reduce(sparse := dense.to_sparse(1))
    assert sparse.is_coalesced() and sparse.to_dense().tolist() == [[2, 4], [0, 0], [3, 0]]
    with pytest.raises(RuntimeError, match=r"shape \[4\].*one of \[3\]"):
        dist.all_reduce(torch.ones(3 + rank).to_sparse())


@case()
def unequal_parts_old_names_and_short_forms(rank, store):
    group = dist.group.WORLD
    rows = torch.zeros(2 + 2 * rank, 2)
    dist.all_to_all_single(rows, torch.arange(6.0).reshape(3, 2) + 10 * rank, [rank + 1] * 2, [1, 2])
    assert rows[:, 0].tolist() == [[0, 10], [2, 4, 12, 14]][rank]
    dist.all_to_all_single(rows, torch.ones(3, 2), torch.tensor([rank + 1] * 2), torch.tensor([1, 2]).numpy())
    assert rows.eq(1).all()
    group._allgather_base(both := torch.zeros(2), torch.tensor([rank + 1.0])).wait()
    group._reduce_scatter_base(own := torch.zeros(1), both).wait()
    group.allreduce(own).wait()
    group.broadcast(both, 1).wait()
    group.barrier().wait()
    assert own == 6
    with dist._coalescing_manager():
        dist.reduce_scatter_single(own, both)
        dist.reduce_scatter_single(pair := torch.zeros(2), torch.ones(4))
    dist.all_reduce(twice := functional.all_reduce(pair, "sum", group))
    assert own == 2 * (rank + 1) and twice.tolist() == [8, 8]


@case()
def an_asynchronous_call_ends_while_the_program_is_elsewhere(rank, store):
    data, done = torch.ones(1_000_000), threading.Event()
    if rank == 1:
        store.wait(["started"])
    work = dist.all_reduce(data, async_op=True)
    if rank == 0:
        assert not work.is_completed()
        with pytest.raises(dist.DistBackendError, match="within the timeout"):
            work.wait(timedelta(milliseconds=1))
        store.set("started", "")

    def again(future):
        result = dist.all_reduce(future.value()[0], async_op=True).get_future().wait()
        done.set()
        return result[0][-1]

    future = work.get_future().then(again)
    done.wait()
    assert future.wait() == 4 and work.is_completed() and work.result()[0] is data


@case()
def callbacks_may_wait_for_a_later_future(rank, store):
    if rank == 1:
        store.wait(["chained"])
    *earlier, last = (dist.all_reduce(torch.ones(1) * n, async_op=True).get_future() for n in (1, 2, 3, 4))
    sums = [each.then(lambda future: future.value()[0] + last.wait()[0]) for each in earlier]
    store.set("chained", "")
    assert [each.wait() for each in sums] == [10, 12, 14]


@case()
def a_receive_goes_on_after_a_wait_for_it_has_run_out(rank, store):
    if rank == 1:
        store.wait(["ran out"])
        return dist.send(torch.ones(5000), 0)
    work = dist.irecv(inbox := torch.zeros(5000), 1)
    with pytest.raises(dist.DistBackendError, match="within the timeout"):
        work.wait(timedelta(milliseconds=200))
    store.set("ran out", "")
    while not work.is_completed():
        time.sleep(0.01)
    assert inbox[-1] == 1


@case()
def messages_outlive_their_handles_and_tell_their_source(rank, store):
    for tag in range(40):
        dist.isend(torch.full((5000,), float(tag)), 1 - rank, tag=tag)
    for tag in reversed(range(40)):
        assert dist.recv(inbox := torch.zeros(5000), tag=tag) == 1 - rank and inbox[-1] == tag
    future = dist.irecv(inbox, 1 - rank).get_future()
    dist.send(torch.ones(5000), 1 - rank)
    assert future.wait()[0][0] == 1


@case()
def a_key_among_the_options_covers_later_groups(rank, store):
    if rank == 0:
        with open(key := f"{store.path}.key", "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write("a" * 64)
        store.set("key", key)
    key = store.get("key").decode()
    dist.destroy_process_group()
    again = dist.PrefixStore("again", store)
    dist.init_process_group("yonder", store=again, rank=rank, world_size=2, pg_options={"key_file": key})
    dist.barrier(dist.new_group())
    dist.barrier()
    if rank == 0:
        os.remove(key)
        with pytest.raises(RuntimeError, match="cannot use the key file"):
            dist.new_group(timeout=timedelta(seconds=1))


@case()
def other_devices_are_refused_with_the_remedy(rank, store):
    with pytest.raises(RuntimeError, match="not on meta.*cpu:yonder,cuda:nccl"):
        dist.all_reduce(torch.ones(1, device="meta"))
    dist.barrier()


@case("cpu:yonder,cuda:gloo")
def it_shares_a_group_with_another_back_end(rank, store):
    assert {device.type for device in dist.group.WORLD._device_types} == {"cpu", "cuda"}
    assert dist.group.WORLD._get_backend(torch.device("cpu")).name() == "yonder"
    assert dist.group.WORLD._get_backend(torch.device("cpu")).options.backend == "yonder"
    dist.all_reduce(data := torch.ones(3))
    assert dist.all_reduce(data, async_op=True).get_future().wait()[0].tolist() == [4] * 3
    dist.all_gather_object(names := [None, None], f"rank {rank}")
    dist.monitored_barrier()
    assert names == ["rank 0", "rank 1"]


@case()
def different_calls_are_both_shown(rank, store):
    with pytest.raises(
        RuntimeError, match=r"rank 0 called all_reduce \(sum\) of 3 float32, but rank 1 .* 4 float32"
    ):
        dist.all_reduce(torch.ones(3 + rank))


@case(statuses=(0, -signal.SIGKILL))
def a_death_fails_ddp_and_names_the_rank(rank, store):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
    loss = model(torch.ones(2)).sum()
    if rank == 1:
        store.wait(["ready"])
        os.kill(os.getpid(), signal.SIGKILL)
    store.set("ready", "")
    with pytest.raises(RuntimeError, match=r"rank 1 \(process \d+ on .*\) is gone"):
        loss.backward()


@case()
def ctrl_c_ends_a_wait_and_the_other_rank_is_told(rank, store):
    if rank == 1:
        store.wait(["interrupted"])
        with pytest.raises(dist.DistBackendError, match="rank 0 has given up its barrier"):
            dist.barrier()
        return store.set("told", "")

    def interrupt_inside_the_call(_, frame):
        if frame.f_code.co_name == "_run":
            calls.append(frame)
        if len(calls) == 3:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    calls = []
    signal.signal(signal.SIGALRM, interrupt_inside_the_call)
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
    with pytest.raises(KeyboardInterrupt):
        dist.barrier()
    store.set("interrupted", "")
    store.wait(["told"])


def be_rank(body, backend, rank, path):
    store = dist.FileStore(path)
    dist.init_process_group(backend, store=store, rank=rank, world_size=2, timeout=timedelta(seconds=60))
    # So that no rank fails the group while the other is still joining.
    store.set(f"joined {rank}", "")
    store.wait([f"joined {1 - rank}"])
    body(rank, store)
    dist.destroy_process_group()


def main(folder):
    os.environ.update(GLOO_SOCKET_IFNAME="lo")
    torch.set_num_threads(1)
    gc.freeze()
    failed = []
    for body, backend, statuses in CASES:
        arguments = [(body, backend, rank, f"{folder}/{body.__name__}") for rank in range(2)]
        ranks = [multiprocessing.get_context("fork").Process(target=be_rank, args=each) for each in arguments]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join(90)
            rank.kill()
        if [rank.exitcode for rank in ranks] != statuses:
            failed.append(body.__name__)
    print(len(CASES) - len(failed), "passed")
    return f"failed: {failed}" if failed else 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(scratch))
