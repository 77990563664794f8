"""RDMA on a NIC, over shared memory and over TCP.

Calls here block. `yonder.aio` has the same ones for asyncio. Any thread may call anything.
"""

import importlib
import typing

from ._blocking import Connection, ConnectRequest, Context, Grant, Listener, connect, join_group, listen, share
from ._collectives import GroupOptions, GroupStatistics, Received, Reduction, Store
from ._core import Remote
from ._core import version as __version__
from ._errors import Errc, Error, Outcome, Scope
from ._group import Group
from ._memory import Domain, adopt, allocate, empty
from ._options import (
    ConnectionOptions,
    ContextOptions,
    DomainOptions,
    GrantMethod,
    ListenOptions,
    Mode,
    PcieOrdering,
    SizeClass,
    Standby,
)
from ._pages import Pages
from ._statistics import (
    Bandwidth,
    Latency,
    PoolStatistics,
    SizeClassStatistics,
    Statistics,
    statistics_report,
    total_statistics,
)
from ._values import Access, Capabilities, Memory, Message, State, Transport

if typing.TYPE_CHECKING:
    from . import aio
else:

    def __getattr__(name):
        # Importing asyncio takes longer than all the rest.
        if name == "aio":
            return importlib.import_module(".aio", __name__)
        raise AttributeError(f"module 'yonder' has no attribute {name!r}")


__all__ = [
    "Access",
    "Bandwidth",
    "Capabilities",
    "ConnectRequest",
    "Connection",
    "ConnectionOptions",
    "Context",
    "ContextOptions",
    "Domain",
    "DomainOptions",
    "Errc",
    "Error",
    "Grant",
    "GrantMethod",
    "Group",
    "GroupOptions",
    "GroupStatistics",
    "Latency",
    "ListenOptions",
    "Listener",
    "Memory",
    "Message",
    "Mode",
    "Outcome",
    "Pages",
    "PcieOrdering",
    "PoolStatistics",
    "Received",
    "Reduction",
    "Remote",
    "Scope",
    "SizeClass",
    "SizeClassStatistics",
    "Standby",
    "State",
    "Statistics",
    "Store",
    "Transport",
    "__version__",
    "adopt",
    "aio",
    "allocate",
    "connect",
    "empty",
    "join_group",
    "listen",
    "share",
    "statistics_report",
    "total_statistics",
]
