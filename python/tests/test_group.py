import array
import asyncio
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import yonder
import yonder.aio

from support import SOURCE, TRANSPORTS


class Store(dict):
    set = dict.__setitem__


def run_ranks(body, size=3, **options):
    store = Store()

    def be_rank(rank):
        with yonder.Context().join_group(rank=rank, size=size, store=store, interface="lo", **options) as group:
            return body(group)

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(be_rank, range(size)))


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_every_call(transport):
    def body(group):
        rank = group.rank
        data = np.arange(90_000, dtype=np.float32) + rank
        total = np.empty_like(data)
        group.all_reduce(data, into=total)
        group.reduce(data, 1, "maximum")
        group.broadcast(data, 1)
        assert (total == 3 * np.arange(90_000) + 3).all() and (data == np.arange(90_000) + 2).all()

        whole = np.zeros(6, np.int16)
        group.all_gather(np.full(rank + 1, rank, np.int16), whole, sizes=[1, 2, 3])
        assert whole.tolist() == [0, 1, 1, 2, 2, 2]
        part = np.zeros(2, np.int16)
        group.reduce_scatter(whole, part, yonder.Reduction.PRODUCT)
        assert part.tolist() == [[0, 1], [1, 8], [8, 8]][rank]
        words = [bytearray(size) for size in range(3)]
        group.gather(b"x" * rank, words if rank == 2 else None, 2)
        group.scatter(words if rank == 2 else None, word := bytearray(rank), 2)
        assert word == b"x" * rank
        group.all_to_all(array.array("d", [rank, 10 + rank, 20 + rank]), column := np.zeros(3))
        assert column.tolist() == [10 * rank + other for other in range(3)]

        with group.split(rank % 2) as half:
            assert (half.rank, half.size) == (rank // 2, 2 - rank % 2)
        if rank == 0:
            assert {group.receive(total, tag=7) for _ in range(2)} == {(1, 360_000), (2, 360_000)}
        else:
            group.send(data, 0, 7)
        group.barrier()
        return group.statistics()

    for statistics in run_ranks(body, transport=transport):
        assert getattr(statistics, f"{transport}_peers") == 2 and statistics.bytes_sent > 360_000


def test_a_type_without_a_name_is_moved_but_not_reduced():
    def body(group):
        days = np.zeros(3, "datetime64[D]")
        group.all_gather(np.full(group.rank + 1, group.rank + 5, days.dtype), days, sizes=[1, 2])
        assert days.astype(int).tolist() == [5, 6, 6]
        with pytest.raises(ValueError, match=">f4 cannot be reduced"):
            group.all_reduce(np.zeros(2, ">f4"))

    run_ranks(body, 2)


def test_bad_arguments_are_named_and_harm_nothing():
    def body(group):
        data = np.zeros(4)
        for call, cause in [
            (lambda: group.all_reduce(data, "mean"), "no reduction 'mean'; there are: sum, average"),
            (lambda: group.all_reduce(data[::2]), "strided"),
            (lambda: group.all_reduce(b"1234"), "read-only"),
            (lambda: group.all_reduce(data, "bit_or"), "float64 has no bit_or"),
            (lambda: group.all_gather(data, np.zeros(8, np.int64)), "float64 and int64"),
            (lambda: group.all_gather(data, []), "0 parts for 2 ranks"),
            (lambda: group.all_gather(data, data, sizes=[5, -1]), "cannot have -1"),
            (lambda: group.broadcast(data, 2), "ranks 0 to 1, not 2"),
            (lambda: group.receive(data, -1), "None means any"),
            (lambda: group.set_timeout(0), "above 0"),
        ]:
            with pytest.raises(ValueError, match=cause):
                call()
        with pytest.raises(TypeError, match="a list is no array"):
            group.send([1, 2], 0)
        with pytest.raises(TimeoutError):
            group.receive(data, timeout=0.001)
        group.barrier()

    run_ranks(body, 2)
    with pytest.raises(TypeError, match="no option 'ranks'"):
        yonder.join_group(ranks=2)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_only_ranks_with_the_key_can_join(transport, key_file):
    store = Store()

    def be_rank(rank, **key):
        place = {"rank": rank, "size": 2, "store": store, "interface": "lo"}
        with yonder.Context().join_group(transport=transport, **place, **key) as group, group.split(0) as again:
            again.all_reduce(data := np.ones(300_000))
            return data.sum()

    with ThreadPoolExecutor() as pool:
        first = pool.submit(be_rank, 0, key_file=str(key_file))
        with pytest.raises(yonder.Error, match="cannot meet rank 0.*key"):
            be_rank(1, timeout=30)
        assert be_rank(1, key_file=str(key_file)) == first.result() == 600_000


def test_what_the_store_raises_ends_the_join():
    class Broken(Store):
        def get(self, key):
            raise KeyError("the store is down")

    with pytest.raises(KeyError, match="is down"):
        yonder.join_group(rank=1, size=2, store=Broken())


def test_asyncio_has_several_in_flight():
    store = Store()

    async def be_rank(rank):
        async with await yonder.aio.join_group(rank=rank, size=2, store=store, interface="lo") as group:
            arrays = [np.full(50_000, index) for index in range(4)]
            inbox = np.zeros(50_000)
            exchange = group.send(np.full(50_000, rank + 1.0), 1 - rank), group.receive(inbox, 1 - rank)
            await asyncio.gather(*map(group.all_reduce, arrays), *exchange)
            assert [data[-1] for data in arrays] == [0, 2, 4, 6] and inbox[-1] == 2 - rank

    async def main():
        await asyncio.gather(be_rank(0), be_rank(1))

    asyncio.run(main())


def test_the_example_runs_under_mpirun():
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", "3"]
    command = [*mpirun, sys.executable, os.fspath(SOURCE / "examples/python/ranks/sums.py")]
    assert subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout == "[6 6 6 6]\n"


def test_the_manual_shows_only_code_of_the_examples():
    examples = [path.read_text() for path in (SOURCE / "examples/python/ranks").glob("*.py")]
    for page in ("groups.md", "pytorch.md"):
        blocks = re.findall(
            r"^```python\n(.*?)^```", (SOURCE / "docs" / page).read_text(), re.MULTILINE | re.DOTALL
        )
        assert blocks and all(any(block in example for example in examples) for block in blocks)
