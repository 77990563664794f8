"""Messages, reads, writes, atomics and grants."""

import array
import random
import struct

import numpy as np
import pytest
import yonder
from yonder import Access

from support import EVERYTHING, fails


@pytest.mark.parametrize("size", [0, 1, 96, 97, 2048, 2049, 8192, 8193, 4 << 20])
def test_a_message_arrives_whole_in_each_form(pair, size):
    near, far = pair
    data = random.Random(size).randbytes(size)
    near.send(data)
    message = far.receive()
    assert message == data and hash(message) == hash(data) and not message.is_notice
    near.send(data)
    assert far.receive_buffer() == data
    near.send(data)
    room = bytearray(size + 1)
    assert far.receive_into(room) == size and room == data + b"\0"


def test_the_largest_message_is_taken_in_unasked_unless_that_is_limited(address):
    message = bytes(12 << 20)
    with yonder.listen(address, max_message_size=len(message)) as listener:
        near, far = yonder.Context().connect(listener.address), listener.accept()
        near.send(message, timeout=60)
        assert far.receive() == message
    with yonder.listen(address, max_message_size=len(message), max_held_bytes=8 << 20) as listener:
        near, far = yonder.Context().connect(listener.address), listener.accept()
        with fails("timed_out"):
            near.send(message, timeout=0.1)


def test_a_message_that_does_not_fit_stays(pair):
    near, far = pair
    near.send(b"too long")
    with fails("message_too_large", ValueError):
        far.receive_into(bytearray(3))
    assert far.receive() == b"too long"
    with fails("message_too_large", ValueError, "max_message_size"):
        near.send(bytes(near.max_message_size + 1))


@pytest.mark.parametrize("make", [np.empty, yonder.empty], ids=["own", "pool"])
def test_random_reads_and_writes_agree_with_a_model(pair, make):
    near, far = pair
    chance = random.Random(1)
    target, local = make(1 << 18, np.uint8), make(1 << 18, np.uint8)
    target[:] = 0
    model = bytearray(len(target))
    grant = far.grant(target, EVERYTHING)
    for _ in range(200):
        size = chance.randrange(1 << chance.randrange(19))
        here, there = (chance.randrange(len(model) - size + 1) for _ in range(2))
        part = local[here : here + size]
        if chance.random() < 0.5:
            memoryview(part)[:] = model[there : there + size] = chance.randbytes(size)
            near.write(part, grant.remote[there:])
        else:
            near.read(part, grant.remote[there : there + size])
            assert part.tobytes() == model[there : there + size]
    assert target.tobytes() == model


def test_memory_that_comes_again_at_the_same_address_is_read_afresh(pair):
    near, far = pair
    target = bytearray(1 << 20)
    grant = far.grant(target, EVERYTHING)
    for value in range(1, 20):
        near.write(bytes([value]) * len(target), grant.remote)
        back = bytearray(len(target))
        near.read(back, grant.remote)
        assert back == target == bytes([value]) * len(target)


def test_a_notice_follows_its_data(pair):
    near, far = pair
    target = bytearray(8)
    grant = far.grant(target, Access.WRITE)
    near.write(b"12345678", grant.remote, notice=b"done")
    notice = far.receive()
    assert (notice, notice.is_notice, target) == (b"done", True, b"12345678")
    near.write(b"ab", grant.remote, b"", fenced=True, unconfirmed=True)
    assert far.receive().is_notice and target == b"ab345678"


def test_ranges_move_as_one_operation(pair):
    near, far = pair
    target = bytearray(b"........")
    grant = far.grant(target, EVERYTHING)
    near.write_ranges(zip([b"ab", b"c"], [grant.remote[5:], grant.remote[1:]]), notice=b"!")
    assert far.receive().is_notice and target == b".c...ab."
    first, second = bytearray(1), bytearray(3)
    near.read_ranges([(first, grant.remote[1:]), (second, grant.remote[4:])])
    assert (first, second) == (b"c", b".ab")
    with pytest.raises(TypeError, match="a pair of local memory and a Remote"):
        near.read_ranges([(grant.remote, first)])


@pytest.mark.parametrize(
    "form",
    [
        list,
        np.int64,
        np.uint64,
        np.int32,
        lambda offsets: np.repeat(offsets, 2)[::2],
        lambda offsets: iter(offsets),
    ],
)
def test_pages_go_to_their_offsets(pair, form):
    near, far = pair
    cache, local = np.zeros((64, 512), np.uint16), np.arange(8 * 512, dtype=np.uint16).reshape(8, 512)
    grant = far.grant(cache, EVERYTHING)
    here, there = [7, 0, 3], [1, 63, 20]

    def pages():
        return yonder.Pages(1024, *(form([1024 * page for page in side]) for side in (here, there)))

    near.write_pages(local, grant.remote, pages(), notice=b"stored")
    assert far.receive().is_notice and (cache[there] == local[here]).all() and cache.sum() == local[here].sum()
    near.read_pages(back := np.zeros_like(local), grant.remote, pages())
    assert (back[here] == local[here]).all() and back.sum() == cache.sum()


def test_bad_pages_are_refused_before_any_moves(pair):
    near, far = pair
    grant = far.grant(target := bytearray(16), EVERYTHING)
    for here, there in (([0, 0], [0]), ([0, 1], [0, 0]), ([0, 0], [0, 9]), ([0], [-8]), ([0], np.array([-8]))):
        with fails("invalid_argument", ValueError):
            near.write_pages(b"12345678", grant.remote, yonder.Pages(8, here, there))
    for wrong in (np.zeros(1), np.zeros((1, 1), np.int64), 0):
        with pytest.raises(TypeError, match="offsets of pages"):
            near.write_pages(b"12345678", grant.remote, yonder.Pages(8, wrong, [0]))
    near.write_pages(b"", grant.remote, yonder.Pages(8, [], []), notice=b"")
    assert far.receive().is_notice and not any(target)


def test_atomics_give_the_earlier_value(pair):
    near, far = pair
    words = array.array("q", [5, 0])
    grant = far.grant(words, EVERYTHING)
    assert near.fetch_add(grant.remote, -6) == 5
    assert near.compare_swap(grant.remote, 3, 9) == 2**64 - 1
    assert near.compare_swap(grant.remote, -1, 9) == 2**64 - 1
    assert near.fetch_add(grant.remote[8:], np.int64(2)) == 0
    assert list(words) == [9, 2]
    with fails("invalid_argument", ValueError, "64 bits"):
        near.fetch_add(grant.remote, 2**64)
    with fails("invalid_argument", ValueError, "aligned"):
        near.fetch_add(grant.remote[1:], 1)


def test_a_revoked_key_reads_nothing_and_its_memory_is_let_go(pair):
    near, far = pair
    target = bytearray(b"secret")
    with far.grant(target, Access.READ) as grant:
        with pytest.raises(BufferError):
            target.clear()
    target.extend(b"!")
    grant.revoke()
    with fails("remote_access", ConnectionError) as caught:
        near.read(bytearray(6), grant.remote)
    assert (caught.value.scope, caught.value.outcome) == (yonder.Scope.CONNECTION, yonder.Outcome.UNKNOWN)


def test_a_share_serves_every_peer(address):
    with yonder.listen(address) as listener, yonder.share(b"for all", Access.READ) as share:
        for _ in range(2):
            with yonder.connect(listener.address) as peer:
                peer.read(out := bytearray(7), share.remote)
                assert out == b"for all"


def test_an_argument_of_the_wrong_type_is_named(pair):
    near, far = pair
    room = bytearray(8)
    grant = far.grant(room, EVERYTHING)
    pages = yonder.Pages(8, [0], [0])
    for wrong in (grant, grant.remote.encode(), None):
        for call in (
            lambda: near.read(room, wrong),
            lambda: near.write(room, wrong),
            lambda: near.read_pages(room, wrong, pages),
            lambda: near.write_pages(room, wrong, pages),
            lambda: near.fetch_add(wrong, 1),
        ):
            with pytest.raises(TypeError, match=f"^remote must be a Remote.*, not {type(wrong).__name__}$"):
                call()
    with pytest.raises(TypeError, match="^timeout must be a number of seconds or None, not str$"):
        near.receive(timeout="1")
    with pytest.raises(TypeError, match="^a Remote takes a slice in bytes.*, not int$"):
        grant.remote[0]
    for call in (yonder.listen, yonder.connect):
        with pytest.raises(TypeError, match="^an address is a string"):
            call(("127.0.0.1", 0))


def test_a_local_buffer_must_fit_the_remote_range(pair):
    near, far = pair
    grant = far.grant(bytearray(8), EVERYTHING)
    with fails("invalid_argument", ValueError, "9 bytes") as caught:
        near.write(bytes(9), grant.remote)
    assert caught.value.outcome == yonder.Outcome.NOT_STARTED and near.state == yonder.State.CONNECTED


def test_a_peer_that_computes_is_served_and_can_be_connected_to_and_sent_to(spawn, address):
    child = spawn(
        """
        listener = yonder.listen(address)
        flag = bytearray(1)
        share = yonder.share(flag, yonder.Access.WRITE)
        print(listener.address, share.remote.encode().hex())
        while not flag[0]:
            pass
        print(len(listener.accept().receive()))
        """,
        address,
    )
    where, flag = child.line().split()
    with yonder.connect(where) as peer:
        peer.send(bytes(1 << 20))
        peer.write(b"\1", yonder.Remote.decode(bytes.fromhex(flag)))
        assert child.finish() == f"{1 << 20}\n"


def test_a_remote_is_a_value_that_slices_as_bytes_do():
    remote = yonder.Remote(1000, 100, 7)
    assert remote.encode() == struct.pack(">BBQQI", 1, 1, 1000, 100, 7)
    assert {remote} == {yonder.Remote.decode(remote.encode())} and remote != "text"
    for part in (slice(10, 20), slice(-8, None), slice(None, 500), slice(60, 40)):
        expected = range(1000, 1100)[part]
        assert (remote[part].address, len(remote[part]), remote[part].key) == (expected.start, len(expected), 7)
    assert remote.slice(10, 5) == remote[10:15]
    with fails("invalid_argument", ValueError):
        remote.slice(90, 11)
    with fails("invalid_argument", ValueError, "step"):
        remote[::2]
    with fails("invalid_argument", ValueError, "not an encoded Remote"):
        yonder.Remote.decode(b"\x80\x04nonsense")
