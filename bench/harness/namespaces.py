"""Two hosts on this machine, as network namespaces that touch no other network."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .processes import Failure, background, run


@dataclass(frozen=True)
class Host:
    namespace: str
    address: str

    def inside(self, command: list[str]) -> list[str]:
        return ["ip", "netns", "exec", self.namespace, *command]

    def ip(self, words: str) -> None:
        run(["ip", "-n", self.namespace, *words.split()])


def add_host(stack: contextlib.ExitStack, role: str, address: str = "") -> Host:
    host = Host(f"yonder-bench-{os.getpid()}-{role}", address)
    run(["ip", "netns", "add", host.namespace])
    stack.callback(run, ["ip", "netns", "delete", host.namespace])
    return host


def add_delay(stack: contextlib.ExitStack, hosts: list[Host], delay_ms: int) -> None:
    """Joins the hosts through wirefilter, which sits between two tap devices in a third namespace."""
    if not shutil.which("wirefilter") or not shutil.which("vde_switch"):
        raise Failure("a delay needs Debian's vde-switch and vde-wirefilter")
    middle = add_host(stack, "middle")
    for side, host in enumerate(hosts):
        middle.ip(f"link add bridge{side} up type bridge")
        middle.ip(f"tuntap add tap{side} mode tap")
        middle.ip(f"link add side{side} type veth peer name wire netns {host.namespace}")
        for device in (f"tap{side}", f"side{side}"):
            middle.ip(f"link set {device} master bridge{side} up")

    hub = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "hub"
    switch = stack.enter_context(
        background(middle.inside(["vde_switch", "--hub", "--tap", "tap0", "--sock", str(hub)]))
    )
    deadline = time.monotonic() + 10
    while not (hub / "ctl").exists():
        if switch.poll() is not None or time.monotonic() > deadline:
            raise Failure("vde_switch did not start")
        time.sleep(0.01)
    stack.enter_context(background(middle.inside(["wirefilter", "-v", f"{hub}:tap://tap1", "-d", str(delay_ms)])))


@contextlib.contextmanager
def two_hosts(delay_ms: int, megabits: int | None = None) -> Iterator[tuple[Host, Host]]:
    """A client and a server on a link with an MTU of 1,500 bytes, and that delay and rate in each direction."""
    if os.geteuid() != 0:
        raise Failure("making network namespaces needs root")
    with contextlib.ExitStack() as stack:
        client, server = add_host(stack, "client", "192.0.2.1"), add_host(stack, "server", "192.0.2.2")
        if delay_ms:
            add_delay(stack, [client, server], delay_ms)
        else:
            client.ip(f"link add wire type veth peer name wire netns {server.namespace}")
        for host in (client, server):
            host.ip(f"address add {host.address}/24 dev wire")
            host.ip("link set wire mtu 1500 up")
            if megabits:
                shaper = f"qdisc add dev wire root tbf rate {megabits}mbit burst 64k latency 100ms"
                run(["tc", "-n", host.namespace, *shaper.split()])
        yield client, server
