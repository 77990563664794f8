"""What the lab runs, on a kernel with an RDMA device: on_verbs.py ADDRESS"""

import asyncio
import mmap
import sys

import yonder
from yonder import Access

SIZE = 1 << 16


def blocking():
    with yonder.listen(sys.argv[1]) as listener, yonder.connect(listener.address) as near:
        far = listener.accept()
        assert near.transport == "verbs"
        for target in (bytearray(SIZE), yonder.allocate(SIZE)):
            with far.grant(target, Access.READ | Access.WRITE) as grant:
                # Other pages come at the same address, which a registration that was kept would miss.
                for value in (b"a", b"b", b"c"):
                    with mmap.mmap(-1, SIZE) as source, mmap.mmap(-1, SIZE) as back:
                        source[:] = value * SIZE
                        near.write(source, grant.remote, notice=value)
                        near.read(back, grant.remote)
                        assert far.receive() == value and back[:] == target == value * SIZE
        with yonder.adopt(message := bytearray(b"m" * SIZE)):
            near.send(memoryview(message)[1:])
        assert far.receive() == message[1:]


async def in_asyncio():
    async with yonder.aio.listen(sys.argv[1]) as listener, yonder.aio.connect(listener.address) as near:
        far = await listener.accept()
        cancelled = asyncio.create_task(far.receive())
        await asyncio.sleep(0)
        cancelled.cancel()
        await asyncio.wait([cancelled])
        assert await asyncio.gather(far.receive(), near.send(b"kept")) == [b"kept", None]


blocking()
asyncio.run(in_asyncio())
