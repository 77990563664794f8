"""Connecting and closing, options, errors and statistics."""

import copy
import re
import typing

import pytest
import yonder

from support import HOST, SOURCE, fails, until


def test_a_connection_says_what_it_is(address):
    with yonder.listen(address, private_data=b"welcome", max_message_size=12345) as listener:
        near, far = yonder.connect(listener.address, private_data=b"hello"), listener.accept()
    transport = yonder.Transport(address.split(":")[0])
    assert near.transport is far.transport is transport and listener.transports == (transport,)
    assert (near.private_data, far.private_data, near.max_message_size) == (b"welcome", b"hello", 12345)
    assert listener.address.endswith(near.peer_address) and near.capabilities.survives_deadlines
    assert repr(near) == f"<yonder.Connection to {near.peer_name} over {transport}>"
    assert (near.state, near.error) == (yonder.State.CONNECTED, None)
    assert not near.authenticated and not near.encrypted


def test_a_key_lets_in_only_those_who_have_it(address, key_file, monkeypatch):
    if address.startswith("verbs"):
        with fails("unsupported", match="cannot protect verbs"):
            yonder.listen(address, key_file=key_file)
        return
    with yonder.listen(address, key_file=key_file) as listener:
        with fails("rejected", match="the listener has a key"):
            yonder.connect(listener.address, key_file=None)
        with fails("invalid_argument", match="missing.key"):
            yonder.connect(listener.address, key_file="missing.key")
        monkeypatch.setenv("YONDER_KEY_FILE", str(key_file))
        near, far = yonder.connect(listener.address), listener.accept()
    near.send(b"secret")
    assert far.receive() == b"secret" and near.authenticated and far.authenticated
    assert near.encrypted == far.encrypted == address.startswith("iwarp")


def test_close_delivers_what_was_sent(pair):
    near, far = pair
    with near:
        near.send(b"last")
    assert far.receive() == b"last"
    with fails("closed", ConnectionError):
        far.receive()
    with fails("closed", ConnectionError):
        near.send(b"late")
    far.closed()
    near.close()
    assert near.state == far.state == yonder.State.CLOSED


def test_a_connection_that_is_dropped_closes(address):
    with yonder.listen(address) as listener:
        yonder.connect(listener.address).send(b"brief")
        far = listener.accept()
    far.closed()
    assert far.receive() == b"brief"


def test_a_peer_that_dies_is_an_error_that_with_does_not_repeat(owner):
    with yonder.connect(owner.address) as peer:
        peer.receive()
        owner.kill()
        with fails("peer_lost", ConnectionError):
            peer.receive()
    assert (peer.state, peer.error.code) == (yonder.State.ERROR, yonder.Errc.PEER_LOST)
    with fails("peer_lost"):
        peer.close()


def test_a_request_is_accepted_or_rejected_by_hand(spawn, address):
    with yonder.listen(address, manual_accept=True) as listener:
        child = spawn(
            """
            for secret in (b"wrong", b"ignored", b"right"):
                try:
                    print(yonder.connect(address, private_data=secret).private_data)
                except ConnectionRefusedError as error:
                    print(error.code, "try again" in str(error))
            """,
            listener.address,
        )
        listener.next_request().reject("try again")
        listener.next_request()
        request = listener.next_request()
        assert request.private_data == b"right"
        with request.accept(b"come in") as peer:
            peer.closed()
        with fails("invalid_state"):
            request.accept()
    assert child.finish() == "rejected True\nrejected False\nb'come in'\n"


def test_errors_of_addresses_are_the_usual_builtins(address):
    with yonder.listen(address) as listener:
        with fails("address_in_use", OSError):
            yonder.listen(listener.address)
    with fails("refused", ConnectionRefusedError) as caught:
        yonder.connect(listener.address)
    with fails("cancelled", match="has been closed"):
        listener.accept()
    with fails("invalid_argument", ValueError):
        yonder.connect("no port")
    # As multiprocessing passes it on.
    again = copy.deepcopy(caught.value)
    assert (type(again), str(again), again.code) == (type(caught.value), str(caught.value), "refused")


def test_bad_options_are_refused_by_name():
    for options, kind, text in (
        ({"keep_alive": 1}, TypeError, "no option 'keep_alive'.*keepalive"),
        ({"keepalive": "1s"}, TypeError, "keepalive must be a number of seconds"),
        ({"keepalive": float("nan")}, ValueError, "keepalive must be 0 or more"),
        ({"keepalive": 0.1}, ValueError, "keepalive"),
        ({"send_depth": -1}, ValueError, "send_depth must be a whole number"),
        ({"send_depth": 1.5}, TypeError, "send_depth must be a whole number"),
        ({"mode": "fancy"}, ValueError, "'managed', 'plain'"),
        ({"private_data": bytes(33)}, ValueError, "private"),
    ):
        with pytest.raises(kind, match=text):
            yonder.listen(f"{HOST}:0", **options)
    with yonder.listen(f"{HOST}:0") as listener:
        for timeout in (-1, float("nan")):
            with fails("invalid_argument", ValueError, "timeout"):
                listener.accept(timeout=timeout)


@pytest.mark.parametrize(
    "call, declared",
    [
        (lambda **options: yonder.connect(f"{HOST}:1", **options), yonder.ConnectionOptions),
        (lambda **options: yonder.listen(f"{HOST}:0", **options), yonder.ListenOptions),
        (yonder.Context, yonder.ContextOptions),
        (yonder.Domain, yonder.DomainOptions),
    ],
)
def test_the_declared_options_are_those_that_are_read(call, declared):
    with pytest.raises(TypeError) as caught:
        call(unknown=1)
    assert set(str(caught.value).split("there are: ")[1].split(", ")) == set(typing.get_type_hints(declared))


def test_options_of_a_domain_and_a_context_take_effect(address):
    domain = yonder.Domain(size_classes=[yonder.SizeClass(1 << 16, maximum=1)])
    held = domain.allocate(1 << 16)
    with fails("limit_reached"):
        domain.allocate(len(held))
    assert [(each.size, each.in_use) for each in domain.pool_statistics().size_classes] == [(1 << 16, 1)]
    context = yonder.Context(yonder.Domain(), standby=yonder.Standby.OFF, spin=0)
    with context.listen(address, mode=yonder.Mode.PLAIN) as listener:
        with fails("timed_out", TimeoutError):
            yonder.connect(listener.address, mode=yonder.Mode.PLAIN, connect_timeout=0.1)
    with context.listen(address, mode=yonder.Mode.PLAIN) as listener:
        near = context.connect(listener.address, mode=yonder.Mode.PLAIN)
        near.send(b"plain")
        assert listener.accept().receive() == b"plain"


@pytest.mark.parametrize("exposed, mode", [(False, 0o600), (True, 0o666)])
def test_a_socket_file_is_open_to_other_users_only_on_request(tmp_path, exposed, mode):
    domain = yonder.Domain(expose_pool_to_other_users=exposed, pcie_ordering=yonder.PcieOrdering.RELAXED)
    with yonder.Context(domain).listen(f"shm://{tmp_path}/socket", ack_timeout=0.1):
        assert (tmp_path / "socket").stat().st_mode & 0o777 == mode


@pytest.mark.parametrize(
    "struct, declared",
    [
        ("ConnectionOptions", yonder.ConnectionOptions),
        ("Tuning", yonder.ConnectionOptions),
        ("ListenOptions", yonder.ListenOptions),
        ("ContextOptions", yonder.ContextOptions),
        ("DomainOptions", yonder.DomainOptions),
    ],
)
def test_it_has_each_option_of_the_library(struct, declared):
    headers = "".join((SOURCE / "include/yonder" / name).read_text() for name in ("options.hpp", "tuning.hpp"))
    body = re.search(rf"^struct {struct} {{\n(.*?)^}};", headers, re.MULTILINE | re.DOTALL)[1]
    fields = set(re.findall(r"^  \w.*? (\w+)(?: =|\{|;)", body, re.MULTILINE))
    assert fields and fields - set(typing.get_type_hints(declared)) <= {"connection", "tuning"}


def test_statistics_count_transfers(pair):
    near, far = pair
    before = yonder.total_statistics()
    for _ in range(10):
        near.send(b"12345")
    until(lambda: far.statistics().receive_queue == 10)
    counts = near.statistics()
    assert (counts.sends, counts.bytes_out, counts.errors) == (10, 50, 0) and 0 < counts.uptime < 120
    assert yonder.total_statistics().sends == before.sends + 10
    assert yonder.statistics_report()["total"]["sends"] == before.sends + 10
