"""The two kinds of object that PyTorch takes from a back end. Both only pass calls on to a `Member`."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

from .._errors import Error
from ._member import Member
from ._work import torch_error

# Each takes its options last.
_COLLECTIVES = (
    "barrier broadcast allreduce allreduce_coalesced reduce allgather allgather_coalesced all_gather_single "
    "all_gather_single_coalesced gather gather_single scatter reduce_scatter reduce_scatter_single "
    "reduce_scatter_single_coalesced alltoall all_to_all_single"
).split()
_OLD_NAMES = {
    "_allgather_base": "all_gather_single",
    "allgather_into_tensor_coalesced": "all_gather_single_coalesced",
    "gather_into_tensor": "gather_single",
    "_reduce_scatter_base": "reduce_scatter_single",
    "reduce_scatter_tensor_coalesced": "reduce_scatter_single_coalesced",
    "alltoall_base": "all_to_all_single",
}
_OPTIONS = {kind for name, kind in vars(c10d).items() if name.endswith("Options")}


def _forward(name: str, target: str) -> Callable[..., object]:
    method = getattr(Member, target)
    takes_options = target in _COLLECTIVES

    def call(self: Any, *arguments: object, **named: object) -> object:
        if "opts" in named and len(named) == 1:
            arguments += (named.pop("opts"),)
        if named or (takes_options and not (arguments and type(arguments[-1]) in _OPTIONS)):
            # PyTorch's own method fills in the options of a short form, and calls this one again.
            return getattr(super(_Forwarding, self), name)(*arguments, **named)
        try:
            return method(self._member, *arguments)
        except Error as error:
            raise torch_error(error) from error

    return call


class _Forwarding:
    _member: Member

    def getBackendName(self) -> str:
        return "yonder"

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        """C++ callers give a barrier's options."""
        timeout = getattr(timeout, "timeout", timeout)
        given = timeout is not None and timeout >= timedelta(0)
        self._member.monitored_barrier(timeout if given else dist.default_pg_timeout, wait_all_ranks)


for _name in [*_COLLECTIVES, *_OLD_NAMES, "send", "recv", "recv_anysource", "set_timeout", "shutdown", "abort"]:
    setattr(_Forwarding, _name, _forward(_name, _OLD_NAMES.get(_name, _name)))


class Backend(_Forwarding, c10d.Backend):
    """Serves the CPU's tensors in one of PyTorch's process groups, behind its dispatcher."""

    # For a subclass that leaves one of these or `options` out, PyTorch 2.14 recurses until the stack overflows.
    supports_coalescing = supports_reconfigure = supports_shrinking = False
    supports_splitting = supports_time_estimate = supports_window = False

    def __init__(self, member: Member, rank: int, size: int) -> None:
        super().__init__(rank, size)
        self._member = member

    @property
    def options(self) -> "c10d.Backend.Options":
        return c10d.Backend.Options("yonder")


class ProcessGroup(_Forwarding, dist.ProcessGroup):
    """A whole process group. Python's calls then skip the dispatcher, which passes on only part of a `Work`."""

    def __init__(self, member: Member, rank: int, size: int) -> None:
        super().__init__(rank, size)  # type: ignore[call-arg, arg-type]
        self._member = member
        try:
            self._backend = Backend(member, rank, size)
        except TypeError:
            return  # This version of PyTorch has no back ends in Python.
        self._register_backend(torch.device("cpu"), self.BackendType.CUSTOM, self._backend)
        self._set_default_backend(self.BackendType.CUSTOM)

    def _set_group_name(self, name: Any) -> None:
        self._name = name
        super()._set_group_name(name)

    @property
    def group_name(self) -> Any:
        return self._name


def create(wanted: Any, options: object) -> Backend | ProcessGroup:
    rank, size = wanted.group_rank, wanted.group_size
    member = Member(wanted.store, rank, size, wanted.timeout, options)
    # In "cpu:yonder,cuda:nccl", the group that PyTorch has begun to make goes by the other back end's name.
    begun = getattr(wanted, "process_group", None)
    return (ProcessGroup if begun is None or begun.name() == "custom" else Backend)(member, rank, size)
