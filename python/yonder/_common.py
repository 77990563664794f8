"""What the blocking classes share with those for asyncio: all that does not wait."""

import operator
from typing import Unpack

from . import _core
from ._core import Remote
from ._errors import Errc, Error, error_of
from ._memory import Domain
from ._options import ContextOptions
from ._statistics import Statistics, statistics_of
from ._tensors import forbid_resizing
from ._values import Access, Capabilities, Memory, State, Transport

# The library numbers five states of a handshake first.
_STATES = dict(enumerate(State, start=5))


def word(value: int) -> int:
    """An operand of an atomic. A negative one is taken in two's complement."""
    number = operator.index(value)
    if not -(2**63) <= number < 2**64:
        raise error_of(Errc.INVALID_ARGUMENT, f"an atomic acts on 64 bits, and {number} does not fit them")
    return number % 2**64


def checked(address: str) -> str:
    """A socket's address is a pair, so that mistake is likely."""
    if not isinstance(address, str):
        raise TypeError(f"an address is a string like 'host:7471' or 'shm:///path', not {address!r}")
    return address


def granted(memory: Memory, access: Access) -> tuple[Memory, int]:
    """The native arguments of a grant or a share."""
    if not isinstance(access, Access):
        raise TypeError(f"access must be like yonder.Access.READ | yonder.Access.WRITE, not {access!r}")
    forbid_resizing(memory)
    return memory, access.value


class Named:
    def _repr(self, text: str) -> str:
        package = "yonder.aio" if type(self).__module__ == "yonder.aio" else "yonder"
        return f"<{package}.{type(self).__name__} {text}>"


class ContextBase(Named):
    domain: Domain
    """Its memory and keys."""

    def __init__(self, domain: Domain | None, outer_loop: bool, **options: Unpack[ContextOptions]) -> None:
        self.domain = Domain.process_default() if domain is None else domain
        if not isinstance(self.domain, Domain):
            raise TypeError(f"domain must be a yonder.Domain, not {domain!r}")
        self._native = _core.Context(self.domain._native, dict(options), outer_loop)

    def __repr__(self) -> str:
        return self._repr(f"at {id(self):#x}")


class GrantBase(Named):
    remote: Remote
    """What a peer needs to reach the memory. Send it `remote.encode()`."""

    def __init__(self, native: _core.Grant, connection: object) -> None:
        self._native = native
        self._connection = connection  # A grant ends with its connection.
        self.remote = native.remote()

    def __repr__(self) -> str:
        return self._repr(f"of {self.remote.size} bytes")


class ConnectionBase(Named):
    transport: Transport
    transport_reason: str
    """Why this transport was chosen, and why each better one was passed over."""
    authenticated: bool
    """The peer has proved that it has the key."""
    encrypted: bool
    """It runs inside TLS, as iwarp does with a key."""
    capabilities: Capabilities
    max_message_size: int
    """The largest message that the peer accepts."""
    local_address: str
    peer_address: str
    peer_name: str
    """How errors and the log name the peer: by its address, or a shm client by its process."""
    private_data: bytes
    """From the peer's connect or accept."""

    def __init__(self, native: _core.Connection) -> None:
        self._native = native
        facts = native.facts()
        for name, value in facts.items():
            setattr(self, name, value)
        self.transport = Transport(facts["transport"])
        self.capabilities = Capabilities(**facts["capabilities"])

    @property
    def state(self) -> State:
        """As far as this end has seen."""
        return _STATES[self._native.status()[0]]

    @property
    def error(self) -> Error | None:
        """Why the connection is in the error state."""
        return self._native.status()[1]

    def statistics(self) -> Statistics:
        """Counts, latency and bandwidth."""
        return statistics_of(self._native.statistics())

    def __repr__(self) -> str:
        return self._repr(f"to {self.peer_name} over {self.transport}")


class ConnectRequestBase(Named):
    transport: Transport
    peer_address: str
    peer_name: str
    private_data: bytes

    def __init__(self, native: _core.ConnectRequest) -> None:
        self._native = native
        for name, value in native.facts.items():
            setattr(self, name, value)
        self.transport = Transport(native.facts["transport"])

    def reject(self, reason: str = "") -> None:
        """The peer's connect fails, with the first 128 bytes of `reason` in its error."""
        self._native.reject(reason)

    def __repr__(self) -> str:
        return self._repr(f"from {self.peer_name} over {self.transport}")


class ListenerBase(Named):
    address: str
    """What a client passes to `connect`, with the real port."""
    transports: tuple[Transport, ...]

    def __init__(self, native: _core.Listener) -> None:
        self._native = native
        self.address = native.address
        self.transports = tuple(map(Transport, native.transports))

    def close(self) -> None:
        """Frees the port, and fails waiting calls with `CANCELLED`. Connections that it has given live on."""
        self._native.close()

    def __repr__(self) -> str:
        return self._repr(f"on {self.address}")
