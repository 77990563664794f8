"""A server and its clients in asyncio."""

import asyncio

import numpy as np
import yonder
import yonder.aio


async def serve(peer: yonder.aio.Connection) -> None:
    inbox = yonder.empty(1000, np.float32)
    async with peer, await peer.grant(inbox, yonder.Access.WRITE) as grant:
        await peer.send(grant.remote.encode())
        await peer.receive()  # The notice: the array is in place.
        await peer.send(f"the sum is {inbox.sum()}".encode())


async def visit(address: str, value: float) -> str:
    async with yonder.aio.connect(address, keepalive=2.0) as peer:
        inbox = yonder.Remote.decode(await peer.receive())
        async with asyncio.timeout(10):
            await peer.write(np.full(1000, value, np.float32), inbox, notice=b"written")
        return (await peer.receive()).decode()


async def main() -> None:
    async with yonder.aio.listen("127.0.0.1:0") as listener, asyncio.TaskGroup() as tasks:
        visits = [tasks.create_task(visit(listener.address, value)) for value in (1, 2)]
        for _ in visits:
            tasks.create_task(serve(await listener.accept()))
    print([each.result() for each in visits])


asyncio.run(main())
