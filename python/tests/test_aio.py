"""yonder.aio."""

import asyncio
import functools
import gc
import inspect
import os
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import yonder
from yonder import aio

from support import EVERYTHING, fails


def in_a_loop(test):
    return functools.wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


async def connected(address):
    async with aio.listen(address) as listener:
        return await asyncio.gather(aio.connect(listener.address), listener.accept())


async def started(call):
    task = asyncio.ensure_future(call)
    await asyncio.sleep(0)
    return task


async def cancel(*tasks):
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    assert all(task.cancelled() for task in tasks)


def test_it_has_every_blocking_call_with_the_same_parameters():
    for name in ("Connection", "ConnectRequest", "Context", "Grant", "Listener"):
        ours, blocking = getattr(aio, name), getattr(yonder, name)
        for member, function in inspect.getmembers(blocking, inspect.isfunction):
            if not member.startswith("_"):
                twin = getattr(ours, member)
                assert inspect.signature(twin).parameters == inspect.signature(function).parameters
                assert twin.__doc__ == function.__doc__ is not None


@in_a_loop
async def test_each_call_works(address):
    listener = await aio.listen(address, manual_accept=True)
    connecting = asyncio.create_task(aio.connect(listener.address))
    async with await (await listener.next_request()).accept(b"hi") as far, await connecting as near:
        assert near.private_data == b"hi" and repr(near).startswith("<yonder.aio.Connection to ")
        target, out = np.zeros(4, np.int64), np.zeros(4, np.int64)
        async with await far.grant(target, EVERYTHING) as grant:
            await near.write(np.arange(4), grant.remote, b"written")
            assert (await far.receive()).is_notice
            assert await near.fetch_add(grant.remote[8:], 10) == 1
            assert await near.compare_swap(grant.remote[16:], 2, 20) == 2
            await near.write_ranges([(np.array([5]), grant.remote)])
            await near.write_pages(np.array([3]), grant.remote, yonder.Pages(8, [0], [24]))
            await near.read(out[:1], grant.remote)
            await near.read_pages(out, grant.remote, yonder.Pages(8, [8], [8]))
            await near.read_ranges([(out[2:], grant.remote[16:])])
        assert out.tolist() == target.tolist() == [5, 11, 20, 3]
        async with await aio.share(b"shared", yonder.Access.READ) as share:
            await near.read(text := bytearray(6), share.remote)
        large = np.arange(1 << 18)
        _, size = await asyncio.gather(near.send(large), far.receive_into(back := np.zeros_like(large)))
        assert text == b"shared" and size == large.nbytes and (back == large).all()
    await far.closed()
    with fails("closed", ConnectionError):
        await far.receive()


@in_a_loop
async def test_operations_start_in_the_order_of_their_tasks(address):
    near, far = await connected(address)
    messages = [str(number).encode() for number in range(2000)]
    got = await asyncio.gather(*map(near.send, messages), *(far.receive() for _ in messages))
    assert got[len(messages) :] == messages


@in_a_loop
async def test_no_thread_is_added_for_operations_and_a_busy_task_lets_others_run(address):
    near, far = await connected(address)
    grant = await far.grant(yonder.allocate(8), EVERYTHING)
    threads = set(os.listdir("/proc/self/task"))
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.05):
            while True:
                await near.fetch_add(grant.remote, 1)
    assert set(os.listdir("/proc/self/task")) <= threads


@in_a_loop
async def test_only_another_task_makes_the_event_loop_count_as_busy(address):
    """This rests on asyncio's private attributes. If they change, every quick answer costs a sleep."""
    near, far = await connected(address)
    is_idle = functools.partial(near._runner._is_idle, asyncio.get_running_loop())
    await near.send(b"the context's own poll is due now")
    await asyncio.sleep(0)
    assert is_idle()
    other = asyncio.create_task(far.receive())
    assert not is_idle()
    await other


@pytest.mark.parametrize("how", ["cancel", "timeout", "asyncio.timeout"])
@in_a_loop
async def test_ending_a_read_early_spares_the_connection_and_the_buffer(owner, how):
    async with aio.connect(owner.address) as peer:
        table = yonder.Remote.decode(await peer.receive())
        owner.freeze()
        abandoned, out = bytearray(len(table)), bytearray(len(table))
        first = await started(peer.read(abandoned, table, timeout=0.05 if how == "timeout" else None))
        second = await started(peer.read(out, table))
        if how == "cancel":
            await cancel(first)
        else:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(first, None if how == "timeout" else 0.05)
        abandoned.append(0)  # Nothing holds it.
        owner.thaw()
        await second
        assert set(out) == {7} and set(abandoned) == {0}


@in_a_loop
async def test_cancelling_at_random_loses_and_reorders_nothing(address):
    near, far = await connected(address)
    chance = random.Random(2)
    messages = [chance.randbytes(chance.choice([1, 200, 20_000])) for _ in range(300)]
    room = bytearray(20_000)

    async def send():
        for message in messages:
            await near.send(message)
            await asyncio.sleep(0)

    async def receive():
        if form := chance.choice([None, far.receive, far.receive_buffer]):
            return await form()
        return room[: await far.receive_into(room)]

    sending = asyncio.create_task(send())
    got = []
    while len(got) < len(messages):
        task = asyncio.create_task(receive())
        for _ in range(chance.randrange(5)):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        if not task.cancelled():
            got.append(task.result())
    await sending
    assert got == messages


@in_a_loop
async def test_what_a_cancelled_task_had_got_goes_to_those_that_wait(address):
    near, far = await connected(address)
    first, second, *others = [await started(far.receive()) for _ in range(4)]
    # Each send runs the context, and gives the event loop no turn.
    await near.send(b"one")
    await near.send(b"two")
    while far.statistics().receives < 2:
        assert far.state == "connected"
    await cancel(first, second)
    assert await asyncio.gather(*others) == [b"one", b"two"]


@in_a_loop
async def test_a_connection_that_a_cancelled_accept_had_got_is_kept(address):
    near, _ = await connected(address)
    async with aio.listen(address) as listener:
        accepting = await started(listener.accept())
        made = yonder.total_statistics().connections_made
        connecting = await started(aio.connect(listener.address, private_data=b"me"))
        while yonder.total_statistics().connections_made < made + 2:
            assert near.state == "connected"
        await cancel(accepting)
        assert (await listener.accept()).private_data == b"me"
        await connecting


def test_a_connection_serves_later_loops_and_those_of_other_threads(address):
    near, far = asyncio.run(connected(address))

    async def echo():
        for _ in range(300):
            await far.send(await far.receive())

    async def ask():
        for number in range(300):
            await near.send(b"%d" % number)
            assert int(await near.receive()) == number

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(asyncio.run, [echo(), ask()]))


def test_a_coroutine_that_is_destroyed_lets_go_of_its_memory(address):
    room = bytearray(8)

    async def abandon():
        near, far = await connected(address)
        coroutine = far.receive_into(room)
        coroutine.send(None)
        del coroutine
        gc.collect()
        room.clear()
        await near.send(b"kept")
        assert await far.receive() == b"kept"

    asyncio.run(abandon())


@in_a_loop
async def test_the_loop_serves_a_listener_that_nobody_waits_on(spawn, address):
    async with aio.listen(address) as listener:
        child = spawn("yonder.connect(address).send(b'early')", listener.address)
        await asyncio.to_thread(child.finish)
        assert await (await listener.accept()).receive() == b"early"


@in_a_loop
async def test_a_context_ends_when_nothing_refers_to_it_though_its_loop_goes_on(address):
    async def use_one():
        aio.Context().listen(address).close()
        gc.collect()
        for _ in range(3):
            await asyncio.sleep(0)
        return len(os.listdir("/proc/self/fd"))

    first = await use_one()
    for _ in range(20):
        last = await use_one()
    assert last <= first


@in_a_loop
async def test_a_waiting_task_keeps_its_own_context(address):
    async def greet_one():
        async with aio.Context().listen(address) as listener:
            listening.set_result(listener.address)
            async with await listener.accept() as peer:
                await peer.send(b"hello")
        served.set()

    listening, served = asyncio.get_running_loop().create_future(), asyncio.Event()
    asyncio.create_task(greet_one())
    found = await listening
    gc.collect()
    async with aio.connect(found) as peer:
        assert await peer.receive() == b"hello"
    await served.wait()
