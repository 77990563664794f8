"""One run for bench/python: python_peers.py TEST TRANSPORT SIZE MEMORY SECONDS CLIENT_CORE SERVER_CORE

It forks a server, repeats one operation, and prints its time as JSON. Each side is written the obvious way.
"""

import asyncio
import contextlib
import itertools
import json
import os
import socket
import statistics
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import yonder
import yonder.aio

TEST, TRANSPORT, MEMORY = sys.argv[1], sys.argv[2], sys.argv[4]
SIZE, SECONDS = int(sys.argv[3]), float(sys.argv[5])
MESSAGE = bytes(8)
OPTIONS: yonder.ConnectionOptions = {"max_message_size": max(SIZE, 4 << 20)}
if MEMORY == "pool-no-survive":
    OPTIONS["survive_deadlines"] = False

Announce = Callable[[str], object]


def batches() -> Iterator[range]:
    """A quarter of the time to warm up, and then the run itself."""
    batch = range(10 if SIZE < 1 << 20 else 4)
    for seconds in (SECONDS / 4, SECONDS):
        marks = [time.perf_counter()]
        while len(marks) == 1 or marks[-1] - marks[0] < seconds:
            yield batch
            marks.append(time.perf_counter())
    times = [(end - start) / len(batch) * 1e6 for start, end in itertools.pairwise(marks)]
    # Where the host takes a core away now and then, that swamps the mean of a short operation.
    print(json.dumps({"mean_us": statistics.mean(times), "median_us": statistics.median(times)}), flush=True)


def make_array() -> Any:
    if MEMORY == "torch":
        import torch

        torch.set_num_threads(1)
        return torch.ones(SIZE // 2, dtype=torch.bfloat16)
    import numpy

    array = (yonder.empty if MEMORY.startswith("pool") else numpy.empty)(SIZE // 4, numpy.float32)
    array[:] = 1
    return array


def socket_server(announce: Announce) -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        announce(str(listener.getsockname()[1]))
        with listener.accept()[0] as peer:
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while message := peer.recv(8):
                peer.send(message)


def socket_client(port: str) -> None:
    with socket.create_connection(("127.0.0.1", int(port))) as peer:
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for batch in batches():
            for _ in batch:
                peer.send(MESSAGE)
                peer.recv(8)


async def streams_server(announce: Announce) -> None:
    done = asyncio.Event()

    async def echo(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while message := await reader.read(8):
            writer.write(message)
            await writer.drain()
        writer.close()
        done.set()

    async with await asyncio.start_server(echo, "127.0.0.1", 0) as server:
        announce(str(server.sockets[0].getsockname()[1]))
        await done.wait()


async def streams_client(port: str) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", int(port))
    for batch in batches():
        for _ in batch:
            writer.write(MESSAGE)
            await writer.drain()
            await reader.readexactly(8)
    writer.close()
    await writer.wait_closed()


async def asyncio_server(announce: Announce) -> None:
    listener = yonder.aio.listen(f"{TRANSPORT}://127.0.0.1:0")
    announce(listener.address)
    peer = await listener.accept()
    with contextlib.suppress(ConnectionError):
        while True:
            await peer.send(await peer.receive())


async def asyncio_client(address: str) -> None:
    async with yonder.aio.connect(address) as peer:
        for batch in batches():
            for _ in batch:
                await peer.send(MESSAGE)
                await peer.receive()


def blocking_server(announce: Announce) -> None:
    listener = yonder.listen(f"{TRANSPORT}://127.0.0.1:0", **OPTIONS)
    announce(listener.address)
    with listener.accept() as peer, contextlib.suppress(ConnectionError):
        while TEST == "blocking":
            peer.send(peer.receive())
        array = make_array()
        with peer.grant(array, yonder.Access.READ | yonder.Access.WRITE) as grant:
            peer.send(grant.remote.encode())
            while True:
                peer.receive_into(array)


def blocking_client(address: str) -> None:
    with yonder.connect(address, **OPTIONS) as peer:
        if TEST != "blocking":
            array, table = make_array(), yonder.Remote.decode(peer.receive())
        for batch in batches():
            for _ in batch:
                if TEST == "blocking":
                    peer.send(MESSAGE)
                    peer.receive()
                elif TEST == "read":
                    peer.read(array, table)
                elif TEST == "write":
                    peer.write(array, table)
                else:
                    peer.send(array)


def play(side: Callable[[Any], Awaitable[None] | None], argument: object, core: str) -> None:
    os.sched_setaffinity(0, {int(core)})
    if asyncio.iscoroutine(steps := side(argument)):
        asyncio.run(steps)


def main() -> None:
    server, client = {
        "socket": (socket_server, socket_client),
        "streams": (streams_server, streams_client),
        "asyncio": (asyncio_server, asyncio_client),
    }.get(TEST, (blocking_server, blocking_client))
    from_server, to_client = os.pipe()
    if os.fork() == 0:
        play(server, lambda address: os.write(to_client, address.encode()), sys.argv[7])
        return
    os.close(to_client)
    play(client, os.read(from_server, 1000).decode(), sys.argv[6])
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))


main()
