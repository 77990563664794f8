"""PyTorch's collectives as calls of a group."""

import atexit
import contextlib
import operator
import os
import time
from datetime import timedelta
from typing import Any, ClassVar, cast

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from .._blocking import _default
from .._collectives import Calls, GroupOptions, Joining, Reduction
from .._errors import Error
from ._work import Copies, Finisher, Operations, Work, copy_back, torch_errors

Tensors = list[Tensor]

_REDUCTIONS = {
    getattr(dist.ReduceOp, name): reduction
    for name, reduction in zip("SUM AVG PRODUCT MIN MAX BAND BOR BXOR".split(), Reduction)
}
# PyTorch's tags have 32 bits, so those from here on are free.
_FIRST_OWN_TAG = 1 << 32
_SECONDS_TO_CLOSE_AT_EXIT = 2


class _Store:
    def __init__(self, store: c10d.Store) -> None:
        self._store = store

    def set(self, key: str, value: str) -> None:
        self._store.set(key, value)

    def get(self, key: str) -> bytes | None:
        return self._store.get(key) if self._store.check([key]) else None


def _reduction(opts: Any) -> Reduction:
    try:
        return _REDUCTIONS[opts.reduceOp.op]
    except KeyError:
        raise RuntimeError(f"yonder has no {opts.reduceOp.op}; scale the tensor, and use SUM") from None


def _only(tensors: list[Any]) -> Any:
    if len(tensors) != 1:
        raise RuntimeError(f"yonder takes one tensor from each rank, not {len(tensors)}; use a coalesced call")
    return tensors[0]


def _dense(tensor: Tensor, copies: Copies | None = None) -> Tensor:
    """The tensor, or else a contiguous copy. That of an output is noted in `copies`."""
    if type(tensor) is not Tensor and hasattr(tensor, "trigger_wait"):
        tensor = tensor.trigger_wait()  # The result of a functional collective.
    if not tensor.is_cpu:
        raise RuntimeError(
            f"yonder takes tensors on the CPU, not on {tensor.device}; for both kinds, use a back end like "
            "'cpu:yonder,cuda:nccl'"
        )
    if tensor.layout is not torch.strided:
        raise RuntimeError(f"yonder takes a {tensor.layout} tensor only if it is COO and in all_reduce")
    if tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg():
        return tensor
    dense = tensor.detach().resolve_conj().resolve_neg().contiguous()
    if copies is not None:
        copies.append((tensor, dense))
    return dense


def _all_dense(tensors: Tensors, copies: Copies | None = None) -> Tensors:
    return [_dense(tensor, copies) for tensor in tensors]


class Member:
    """One rank of a process group. Its public methods have the names and the arguments of PyTorch's."""

    _inherited: ClassVar[dict[str, object]] = {}
    """The default group's key. PyTorch gives other groups none of its options."""

    def __init__(self, store: c10d.Store, rank: int, size: int, timeout: timedelta, given: object) -> None:
        if not isinstance(given, dict | None):
            raise TypeError(f"yonder's pg_options are a dict of yonder.GroupOptions, not {given!r}")
        if not dist.is_initialized():
            Member._inherited = {name: value for name, value in (given or {}).items() if name == "key_file"}
        options = {
            "timeout": timeout.total_seconds(),
            **self._inherited,
            **(given or {}),
            "rank": rank,
            "size": size,
        }
        if not os.environ.get("YONDER_INTERFACE"):
            options.setdefault("interface", os.environ.get("GLOO_SOCKET_IFNAME", "").partition(",")[0])
        with torch_errors():
            joining = Joining(_default.get()._native, cast(GroupOptions, {**options, "store": _Store(store)}))
            self._calls = Calls(joining.wait())
        self._process = os.getpid()
        self._finisher: Finisher | None = None
        # Sends and receives go on even if the program drops them. Each leaves this set when it has ended.
        self._messages: set[Work] = set()
        self._messages_to_sweep = 16
        self._monitored_barriers = 0
        atexit.register(self._leave, _SECONDS_TO_CLOSE_AT_EXIT)

    def _run(self, operations: Operations, opts: Any, results: Tensors, copies: Copies) -> Work:
        seconds = opts.timeout.total_seconds()
        timeout = seconds if seconds > 0 else None
        if not getattr(opts, "asyncOp", True):
            for operation in operations:
                operation.wait(timeout)
            copy_back(copies)
            return Work([], results, [])
        for operation in operations:
            operation.launch(timeout)
        work = Work(operations, results, copies)
        if not work.is_completed():
            self._finisher = self._finisher or Finisher()
            self._finisher.add(work)
        return work

    def _post(self, operation: Any, results: Tensors, copies: Copies) -> Work:
        operation.launch(None)
        if len(self._messages) >= self._messages_to_sweep:
            for earlier in list(self._messages):
                earlier.is_completed()
            self._messages_to_sweep = 16 + 2 * len(self._messages)
        work = Work([operation], results, copies, self._messages)
        return work

    def barrier(self, opts: Any) -> Work:
        return self._run([self._calls.barrier()], opts, [], [])

    def broadcast(self, tensors: Tensors, opts: Any) -> Work:
        copies: Copies = []
        data = _dense(_only(tensors), None if opts.rootRank == self._calls.rank else copies)
        return self._run([self._calls.broadcast(data, opts.rootRank)], opts, tensors, copies)

    def allreduce(self, tensors: Tensors, opts: Any) -> Work:
        if _only(tensors).is_sparse:
            return self._allreduce_sparse(tensors, _reduction(opts))
        copies: Copies = []
        return self._run(
            [self._calls.all_reduce(_dense(tensors[0], copies), _reduction(opts))], opts, tensors, copies
        )

    def _allreduce_sparse(self, tensors: Tensors, reduction: Reduction) -> Work:
        """Every rank adds up the entries of all. Their number comes first, so this ends before it returns."""
        if reduction is not Reduction.SUM:
            raise RuntimeError(f"yonder reduces sparse tensors only with ReduceOp.SUM, not to their {reduction}")
        tensor = tensors[0].detach().coalesce()
        indices, values = _dense(tensor.indices().t()), _dense(tensor.values())
        own = torch.tensor([len(values), tensor.sparse_dim(), *tensor.shape], device="cpu")
        headers = own.new_empty(self._calls.size, len(own))
        self._calls.gather(own, headers, None).wait(None)
        for rank, header in enumerate(headers.tolist()):
            if header[1:] != headers[0, 1:].tolist():
                raise RuntimeError(
                    f"yonder: rank {rank} has a sparse tensor of shape {header[2:]} with {header[1]} sparse "
                    f"dimensions, but rank 0 one of {headers[0, 2:].tolist()} with {int(headers[0, 1])}"
                )
        counts = headers[:, 0].tolist()
        gathered = [part.new_empty(sum(counts), *part.shape[1:]) for part in (indices, values)]
        for part, whole in zip((indices, values), gathered):
            self._calls.gather(part, list(torch.split(whole, counts)), None).wait(None)
        total = torch.sparse_coo_tensor(gathered[0].t(), gathered[1], tensor.shape, check_invariants=True)
        with torch.no_grad():
            tensors[0].copy_(total.coalesce())
        return Work([], tensors, [])

    def allreduce_coalesced(self, tensors: Tensors, opts: Any) -> Work:
        copies: Copies = []
        operations = [self._calls.all_reduce(data, _reduction(opts)) for data in _all_dense(tensors, copies)]
        return self._run(operations, opts, tensors, copies)

    def reduce(self, tensors: Tensors, opts: Any) -> Work:
        copies: Copies = []
        data = _dense(_only(tensors), copies if opts.rootRank == self._calls.rank else None)
        return self._run([self._calls.reduce(data, opts.rootRank, _reduction(opts))], opts, tensors, copies)

    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work:
        copies: Copies = []
        operation = self._calls.gather(_dense(_only(inputs)), _all_dense(_only(outputs), copies), None)
        return self._run([operation], opts, outputs[0], copies)

    def allgather_coalesced(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work:
        """`outputs` has a list for each rank."""
        if any(len(of_rank) != len(inputs) for of_rank in outputs):
            raise RuntimeError(
                f"yonder: each rank's list of outputs must have {len(inputs)} tensors, as the inputs do"
            )
        copies: Copies = []
        operations = [
            self._calls.gather(_dense(source), _all_dense([of_rank[index] for of_rank in outputs], copies), None)
            for index, source in enumerate(inputs)
        ]
        return self._run(operations, opts, [tensor for of_rank in outputs for tensor in of_rank], copies)

    def all_gather_single(self, output: Tensor, source: Tensor, opts: Any) -> Work:
        return self.all_gather_single_coalesced([output], [source], opts)

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        copies: Copies = []
        pairs = zip(_all_dense(inputs), _all_dense(outputs, copies), strict=True)
        return self._run([self._calls.gather(source, into, None) for source, into in pairs], opts, outputs, copies)

    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work:
        copies: Copies = []
        results = _only(outputs) if opts.rootRank == self._calls.rank else []
        operation = self._calls.gather(_dense(_only(inputs)), _all_dense(results, copies), opts.rootRank)
        return self._run([operation], opts, results, copies)

    def gather_single(self, output: Tensor, source: Tensor, opts: Any) -> Work:
        copies: Copies = []
        into = _dense(output, copies) if opts.rootRank == self._calls.rank else None
        return self._run([self._calls.gather(_dense(source), into, opts.rootRank)], opts, [output], copies)

    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Work:
        copies: Copies = []
        parts = _all_dense(_only(inputs)) if opts.rootRank == self._calls.rank else None
        operation = self._calls.scatter(parts, _dense(_only(outputs), copies), opts.rootRank)
        return self._run([operation], opts, outputs, copies)

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Work:
        copies: Copies = []
        parts, into = _all_dense(_only(inputs)), _dense(_only(outputs), copies)
        return self._run([self._calls.reduce_scatter(parts, into, _reduction(opts))], opts, outputs, copies)

    def reduce_scatter_single(self, output: Tensor, source: Tensor, opts: Any) -> Work:
        return self.reduce_scatter_single_coalesced([output], [source], opts)

    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        copies: Copies = []
        pairs = zip(_all_dense(inputs), _all_dense(outputs, copies), strict=True)
        operations = [self._calls.reduce_scatter(source, into, _reduction(opts)) for source, into in pairs]
        return self._run(operations, opts, outputs, copies)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        copies: Copies = []
        return self._run(
            [self._calls.all_to_all(_all_dense(inputs), _all_dense(outputs, copies))], opts, outputs, copies
        )

    def all_to_all_single(
        self, output: Tensor, source: Tensor, output_rows: list[int], source_rows: list[int], opts: Any
    ) -> Work:
        copies: Copies = []
        sizes = self._sizes(source, source_rows), self._sizes(output, output_rows)
        return self._run(
            [self._calls.all_to_all(_dense(source), _dense(output, copies), *sizes)], opts, [output], copies
        )

    def _sizes(self, tensor: Tensor, given: list[int]) -> list[int] | None:
        rows = [operator.index(count) for count in given]  # They may be an array or a tensor.
        if not rows and len(tensor) % self._calls.size != 0:
            raise RuntimeError(f"yonder: {len(tensor)} rows do not make {self._calls.size} equal parts")
        return [count * tensor.shape[1:].numel() for count in rows] if rows else None

    def send(self, tensors: Tensors, rank: int, tag: int) -> Work:
        return self._post(self._calls.send(_dense(_only(tensors)), rank, tag), tensors, [])

    def recv(self, tensors: Tensors, rank: int | None, tag: int) -> Work:
        copies: Copies = []
        return self._post(self._calls.receive(_dense(_only(tensors), copies), rank, tag), tensors, copies)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        return self.recv(tensors, None, tag)

    def monitored_barrier(self, timeout: timedelta, wait_all_ranks: bool) -> None:
        """Each rank reports to rank 0, which answers whether all have. The errors have PyTorch's own wording."""
        calls, tag = self._calls, _FIRST_OWN_TAG + self._monitored_barriers
        self._monitored_barriers += 1
        if calls.rank != 0:
            answer = bytearray(1)
            with contextlib.suppress(Error):
                calls.send(b"", 0, tag).wait(None)
                calls.receive(answer, 0, tag).wait(None)
            if not answer[0]:
                raise dist.DistBackendError(
                    f"Rank {calls.rank} successfully reached monitoredBarrier, but received errors while waiting "
                    "for send/recv from rank 0. Its error names the rank at fault."
                )
            return
        seconds = timeout.total_seconds()
        deadline = time.monotonic() + seconds
        came, missing = [], []
        for rank in range(1, calls.size):
            try:
                calls.receive(bytearray(), rank, tag).wait(max(deadline - time.monotonic(), 0))
                came.append(rank)
            except Error:
                missing.append(rank)
        for rank in came:
            with contextlib.suppress(Error):
                calls.send(bytes([not missing]), rank, tag).wait(None)
        for rank in missing:
            self._post(calls.send(b"\0", rank, tag), [], [])
        if missing:
            names = f"Ranks {', '.join(map(str, missing))}" if wait_all_ranks else f"Rank {missing[0]}"
            raise dist.DistBackendError(
                f"Rank 0 timed out in monitoredBarrier: {names} failed to pass monitoredBarrier in {seconds:g} s"
            )

    def set_timeout(self, timeout: timedelta) -> None:
        self._calls.native.set_timeout(timeout.total_seconds())

    def shutdown(self) -> None:
        self._leave(None)

    def abort(self) -> None:
        self._leave(0)

    def _leave(self, seconds: float | None) -> None:
        atexit.unregister(self._leave)
        if os.getpid() != self._process:
            return
        try:
            with contextlib.suppress(Error):
                self._calls.close().wait(seconds)
        finally:
            self._calls.native.destroy()
        if (finisher := self._finisher) is not None:
            self._finisher = None
            finisher.stop()
        self._messages.clear()
