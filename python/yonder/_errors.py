"""Errors, each of which is also the built-in exception that a program would catch."""

from enum import StrEnum, auto


class Errc(StrEnum):
    """Why something failed. The manual's page of promises gives each code's remedy."""

    # In the order of their numbers, from 1.
    INVALID_ARGUMENT = auto()
    INVALID_STATE = auto()
    UNSUPPORTED = auto()
    NO_DEVICE = auto()
    NAME_NOT_FOUND = auto()
    REFUSED = auto()
    REJECTED = auto()
    UNREACHABLE = auto()
    ADDRESS_IN_USE = auto()
    TIMED_OUT = auto()
    CANCELLED = auto()
    CLOSED = auto()
    PEER_LOST = auto()
    PEER_SILENT = auto()
    PROTOCOL = auto()
    REMOTE_ACCESS = auto()
    LOCAL_ACCESS = auto()
    MESSAGE_TOO_LARGE = auto()
    RECEIVER_NOT_READY = auto()
    FLUSHED = auto()
    QUEUE_FULL = auto()
    LIMIT_REACHED = auto()
    OUT_OF_MEMORY = auto()
    DEVICE_FAILURE = auto()
    SYSTEM = auto()


class Scope(StrEnum):
    """How much a failure broke."""

    OPERATION = auto()
    CONNECTION = auto()
    DEVICE = auto()


class Outcome(StrEnum):
    """What is known about a failed operation. Only `NOT_STARTED` is safe to retry."""

    NOT_STARTED = auto()
    UNKNOWN = auto()


class Error(Exception):
    """A failure, with a message that names the peer, the cause and the usual fix."""

    __module__ = "yonder"

    code: Errc = Errc.SYSTEM
    scope: Scope = Scope.OPERATION
    outcome: Outcome = Outcome.NOT_STARTED
    native: int = 0
    """The errno, verbs completion status or iWARP Terminate code behind it, or 0."""


class InvalidError(Error, ValueError):
    pass


class TimedOutError(Error, TimeoutError):
    pass


class RefusedError(Error, ConnectionRefusedError):
    pass


class DisconnectedError(Error, ConnectionError):
    pass


class OutOfMemoryError(Error, MemoryError):
    pass


class ResourceError(Error, OSError):
    pass


_CODES = list(Errc)
_TYPES: dict[type[Error], str] = {
    InvalidError: "invalid_argument message_too_large",
    TimedOutError: "timed_out",
    RefusedError: "refused rejected",
    DisconnectedError: "name_not_found unreachable closed peer_lost peer_silent protocol remote_access "
    "receiver_not_ready flushed device_failure",
    OutOfMemoryError: "out_of_memory",
    ResourceError: "no_device address_in_use limit_reached system",
}
_TYPE_OF = {Errc(code): kind for kind, codes in _TYPES.items() for code in codes.split()}


def error_of(code: Errc, message: str) -> Error:
    error = _TYPE_OF.get(code, Error)(message)
    error.code = code
    return error


def make_error(code: int, message: str, scope: int, outcome: int, native: int) -> Error:
    """For the native module, which has the library's numbers."""
    error = error_of(_CODES[code - 1], message)
    error.scope = list(Scope)[scope]
    error.outcome = list(Outcome)[outcome]
    error.native = native
    return error
