"""Timeouts, threads and signals."""

import os
import random
import signal
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yonder

from support import EVERYTHING, fails, until


def test_a_timeout_of_a_receive_or_an_accept_loses_nothing(address):
    with yonder.listen(address) as listener:
        with fails("timed_out", TimeoutError):
            listener.accept(timeout=0.01)
        near, far = yonder.connect(listener.address), listener.accept(timeout=float("inf"))
    with fails("timed_out", TimeoutError):
        far.receive(timeout=0.01)
    near.send(b"kept")
    assert far.receive() == b"kept"


def test_a_timeout_of_a_read_spares_the_connection_and_the_buffer(owner):
    with yonder.connect(owner.address) as peer:
        table = yonder.Remote.decode(peer.receive())
        owner.freeze()
        abandoned = bytearray(len(table))
        with fails("timed_out", TimeoutError):
            peer.read(abandoned, table, timeout=0.05)
        owner.thaw()
        peer.read(out := bytearray(len(table)), table)
        assert set(out) == {7} and set(abandoned) == {0}


def test_threads_share_a_connection(pair):
    near, far = pair
    counter, rounds, workers = bytearray(8), 500, 4
    grant = far.grant(counter, EVERYTHING)

    def send(worker):
        for number in range(rounds):
            near.send(struct.pack("ii", worker, number))
            near.fetch_add(grant.remote, 1)

    def echo():
        for _ in range(rounds):
            far.send(far.receive())

    def collect():
        return [struct.unpack("ii", near.receive()) for _ in range(rounds)]

    with ThreadPoolExecutor(3 * workers) as pool:
        collected = [pool.submit(collect) for _ in range(workers)]
        others = [future for worker in range(workers) for future in (pool.submit(echo), pool.submit(send, worker))]
        assert [future.result() for future in others] == [None] * len(others)
    got = sorted(message for future in collected for message in future.result())
    assert got == [(worker, number) for worker in range(workers) for number in range(rounds)]
    assert struct.unpack("q", counter) == (workers * rounds,)


def test_threads_connect_use_and_drop_at_random_on_one_context(address):
    def visit(seed):
        chance = random.Random(seed)
        for _ in range(15):
            with yonder.listen(address) as listener:
                near, far = yonder.connect(listener.address), listener.accept()
            data = chance.randbytes(chance.choice([1, 5000, 100_000]))
            grant = far.grant(data, yonder.Access.READ)
            near.read(out := bytearray(len(data)), grant.remote)
            far.send(out)
            assert near.receive() == data
            chance.choice([near.close, far.close, grant.revoke, near.statistics, lambda: time.sleep(0.025)])()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(visit, range(4)))


def test_closing_ends_the_waits_of_other_threads(address):
    listener = yonder.listen(address)
    near, far = yonder.connect(listener.address), listener.accept()
    with ThreadPoolExecutor(3) as pool:
        accepting, receiving, watching = map(pool.submit, (listener.accept, near.receive, far.closed))
        until(lambda: accepting.running() and receiving.running())
        listener.close()
        near.close()
        assert (accepting.exception().code, receiving.exception().code) == ("cancelled", "closed")
        assert watching.result() is None


@pytest.mark.parametrize("busy", [False, True], ids=["alone", "behind a thread"])
@pytest.mark.parametrize("call", ["listener.accept()", "peer.receive()", "peer.read(room, table)", "peer.closed()"])
def test_ctrl_c_ends_a_wait_alone(spawn, owner, address, call, busy):
    child = spawn(
        f"""
        import signal, threading
        listener, other = yonder.listen({address!r}), yonder.listen({address!r})
        peer = yonder.connect(address)
        table = yonder.Remote.decode(peer.receive())
        room = bytearray(len(table))
        if {busy}:
            threading.Thread(target=other.accept, daemon=True).start()
        print("connected")
        input()
        try:
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            {call}
        except KeyboardInterrupt:
            print("interrupted")
        peer.send(b"alive")
        print(peer.receive(), set(room))
        """,
        owner.address,
    )
    assert child.line() == "connected"
    owner.freeze()
    print(file=child.stdin, flush=True)
    assert child.line() == "interrupted"
    owner.thaw()
    assert child.finish() == "b'alive' {0}\n"


@pytest.fixture
def alarm():
    """Runs a handler on the main thread, inside the wait that follows."""
    before = signal.getsignal(signal.SIGUSR1)
    timer = threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGUSR1))

    def set_handler(handler):
        signal.signal(signal.SIGUSR1, lambda *_: handler())
        timer.start()

    yield set_handler
    timer.join()
    signal.signal(signal.SIGUSR1, before)


def test_a_signal_handler_may_call_in_and_the_wait_goes_on(pair, alarm):
    near, far = pair
    alarm(lambda: (near.send(b"from the handler"), far.state))
    assert far.receive() == b"from the handler"


def test_a_message_that_arrives_with_ctrl_c_is_kept(pair, alarm):
    near, far = pair
    grant = near.grant(bytearray(8), EVERYTHING)

    def handler():
        near.send(b"first")
        near.send(b"second")
        far.fetch_add(grant.remote, 1)
        until(lambda: far.statistics().receives + far.statistics().receive_queue == 2)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        alarm(handler)
        far.receive()
    assert (far.receive(), far.receive()) == (b"first", b"second")


def test_an_idle_process_sleeps(spawn, address):
    child = spawn(
        """
        listener = yonder.listen(address)
        near, far = yonder.connect(listener.address), listener.accept()
        print("idle")
        sys.stdin.read()
        """,
        address,
    )
    assert child.line() == "idle"

    def wakeups():
        """Of all threads but that of the library's heartbeat."""
        threads = [path.read_text() for path in Path(f"/proc/{child.pid}/task").glob("*/status")]
        return [status.split("voluntary_ctxt_switches")[1:] for status in threads if "yonder-beat" not in status]

    until(lambda: wakeups() == (time.sleep(0.2) or wakeups()))
    assert child.finish() == ""
