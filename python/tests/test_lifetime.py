"""The interpreter's exit, fork, and garbage collection."""

import os
import random

import pytest
import yonder

from support import EVERYTHING, until


def test_exit_delivers_what_was_sent_and_closes(spawn, address):
    with yonder.listen(address) as listener:
        child = spawn(
            """
            import atexit, ctypes
            peer = yonder.connect(address)
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(peer))  # So that no destructor closes it.
            atexit.register(peer.send, b"from atexit")
            peer.send(b"from main")
            """,
            listener.address,
        )
        peer = listener.accept()
    assert child.finish() == ""
    assert (peer.receive(), peer.receive()) == (b"from main", b"from atexit")
    peer.closed()


@pytest.mark.parametrize("frozen", [False, True], ids=["peer running", "peer stopped"])
def test_exit_with_daemon_threads_in_every_kind_of_call(spawn, owner, address, frozen):
    child = spawn(
        f"""
        import asyncio, threading
        listener = yonder.listen({address!r})
        peer = yonder.connect(address)
        table = yonder.Remote.decode(peer.receive())
        grant = peer.grant(bytearray(100), yonder.Access.WRITE)
        share = yonder.share(yonder.allocate(100), yonder.Access.READ)
        everyone = threading.Barrier(9)

        def repeat(call):
            everyone.wait()
            while True:
                try:
                    call()
                except TimeoutError:
                    pass

        async def wait_in_asyncio():
            await yonder.aio.listen({address!r}).accept()

        print("connected")
        input()
        for call in (
            listener.accept,
            peer.receive,
            peer.closed,
            lambda: peer.receive(timeout=0),
            lambda: peer.read(bytearray(len(table)), table),
            lambda: peer.write(bytes(8), table),
            lambda: yonder.Context().listen({address!r}),
            lambda: asyncio.run(wait_in_asyncio()),
        ):
            threading.Thread(target=repeat, args=(call,), daemon=True).start()
        everyone.wait()
        try:
            peer.receive(timeout=0.05)
        except TimeoutError:
            print("leaving")
        """,
        owner.address,
    )
    assert child.line() == "connected"
    if frozen:
        owner.freeze()
    print(file=child.stdin, flush=True)
    assert child.finish() == "leaving\n"


def test_exit_with_tasks_that_never_end(spawn, address):
    child = spawn(
        """
        import asyncio

        async def main():
            global kept
            listener = yonder.aio.listen(address)
            near, far = await asyncio.gather(yonder.aio.connect(listener.address), listener.accept())
            kept = await far.grant(bytearray(8), yonder.Access.WRITE)
            for call in (listener.accept(), near.receive_into(bytearray(8)), far.closed()):
                asyncio.create_task(call)
            await asyncio.sleep(0)

        asyncio.run(main())
        """,
        address,
    )
    assert child.finish() == ""


def test_after_a_fork_inherited_objects_raise_and_the_parents_work(spawn, address):
    child = spawn(
        """
        import os, threading, warnings
        warnings.filterwarnings("ignore", ".*multi-threaded")
        listener = yonder.listen(address)
        near, far = yonder.connect(listener.address), listener.accept()
        table = yonder.empty(1 << 20, "u1")
        table[:] = 5
        grant = far.grant(table, yonder.Access.READ)
        domain = yonder.Domain()
        waiting = threading.Thread(target=lambda: print(near.receive()))
        waiting.start()
        if os.fork() == 0:
            for call in (
                listener.accept, near.receive, near.close, near.statistics, grant.revoke, domain.trim,
                lambda: near.state, lambda: near.send(table), lambda: near.read(bytearray(8), grant.remote),
                lambda: yonder.Context(domain),
            ):
                try:
                    sys.exit(f"{call} gave {call()}")
                except yonder.Error as error:
                    assert error.code == "invalid_state" and "forked" in str(error)
            listener.close()
            table[:10] += 1
            with yonder.connect(listener.address) as own:
                own.send(table[5:15])
                own.send(table)
            sys.exit()
        with listener.accept() as forked:
            print(list(forked.receive()), len(forked.receive()))
            print(os.wait()[1])
        near.read(out := bytearray(3), grant.remote)
        print(list(out))
        far.send(b"still here")
        """,
        address,
    )
    assert child.finish() == f"{[6] * 5 + [5] * 5} {1 << 20}\n0\n[5, 5, 5]\nb'still here'\n"


@pytest.mark.filterwarnings("ignore:.*multi-threaded", "ignore:.*worker processes")
def test_a_data_loaders_workers_read_pool_arrays_and_connect(address, torch):
    offsets = yonder.empty(8, torch.int64)
    offsets[:] = torch.arange(8) * 4
    with yonder.listen(address) as listener, yonder.share(torch.arange(8.0), yonder.Access.READ) as share:
        near, far = yonder.connect(listener.address), listener.accept()

        class Samples(torch.utils.data.Dataset):
            def __len__(self):
                return len(offsets)

            def __getitem__(self, index):
                with yonder.connect(listener.address) as peer:
                    peer.read(sample := torch.empty(()), share.remote[int(offsets[index]) :])
                return sample

        loader = torch.utils.data.DataLoader(Samples(), 4, num_workers=2, multiprocessing_context="fork")
        assert torch.cat(list(loader)).tolist() == list(range(8))
    near.send(b"unharmed")
    assert far.receive() == b"unharmed"


def test_objects_may_go_in_any_order_and_leave_nothing(address):
    def make():
        domain = yonder.Domain()
        context = yonder.Context(domain)
        listener = context.listen(address)
        near, far = context.connect(listener.address), listener.accept()
        array = domain.empty(1000)
        grant, share = far.grant(array, EVERYTHING), context.share(bytearray(8), EVERYTHING)
        near.write(array[:10], grant.remote)
        near.send(b"unread")
        return [domain, context, listener, near, far, array, grant, share, domain.adopt(bytearray(8))]

    def resources():
        return {kind: set(os.listdir(f"/proc/self/{kind}")) for kind in ("fd", "task")}

    make()
    before = resources()
    for seed in range(20):
        things = make()
        random.Random(seed).shuffle(things)
        while things:
            things.pop()
    until(lambda: all(len(now) <= len(before[kind]) for kind, now in resources().items()))
