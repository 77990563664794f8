"""What counts as memory, and who keeps it alive."""

import array
import ctypes
import gc
import mmap
import os
import subprocess
import sys
import tempfile
import weakref

import numpy as np
import pytest
import yonder
from yonder import Access

from support import EVERYTHING, fails


class OnlyDLPack:
    """Another library's tensor."""

    def __init__(self, inner, device=(1, 0)):
        self.inner, self.device = inner, device

    def __dlpack__(self, **arguments):
        return self.inner.__dlpack__(**arguments)

    def __dlpack_device__(self):
        return self.device


class OldDLPack(OnlyDLPack):
    def __dlpack__(self):
        return self.inner.__dlpack__()


KINDS = {
    "bytearray": lambda: bytearray(64),
    "memoryview": lambda: memoryview(bytearray(100))[3:67],
    "mmap": lambda: mmap.mmap(-1, 64),
    "array": lambda: array.array("d", [0] * 8),
    "ctypes": lambda: (ctypes.c_int32 * 16)(),
    "matrix": lambda: np.zeros((4, 2, 2), np.float32),
    "dates": lambda: np.zeros(8, "datetime64[s]"),
    "records": lambda: np.zeros(4, [("Odd", "i8"), ("even", "f8")]),
    "dlpack": lambda: OnlyDLPack(np.zeros((2, 4))),
    "old dlpack": lambda: OldDLPack(np.zeros(9)[1:]),
    "pool": lambda: yonder.allocate(64),
    "adopted": lambda: yonder.adopt(bytearray(64)),
}


def goes_there_and_back(pair, target, into, size):
    near, far = pair
    data = bytes(range(size))
    grant = far.grant(target, EVERYTHING)
    assert len(grant.remote) == size
    near.write(data, grant.remote)
    near.read(into, grant.remote)
    for memory in (target, into):
        near.send(memory)
        assert far.receive() == data


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_memory_is_a_source_a_destination_and_a_target(pair, kind):
    goes_there_and_back(pair, KINDS[kind](), KINDS[kind](), 64)


def test_tensors_of_each_type_are_used_in_place(pair, torch):
    for dtype in (torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.int64, torch.complex64):
        count = 64 // dtype.itemsize
        target, into = yonder.empty((2, count // 2), dtype), torch.zeros(count + 3, dtype=dtype)[3:]
        goes_there_and_back(pair, target, into, 64)
        assert into.view(torch.uint8).tolist() == target.view(torch.uint8).flatten().tolist() == list(range(64))
    goes_there_and_back(pair, torch.nn.Linear(4, 4).weight, OnlyDLPack(torch.zeros(16)), 64)
    goes_there_and_back(pair, torch.zeros(()), torch.zeros(1, 1).t(), 4)
    goes_there_and_back(pair, torch.zeros(0, 3), yonder.empty(0, torch.float32), 0)


def refuses(pair, memory, remedy):
    near, far = pair
    grant = far.grant(bytearray(4096), EVERYTHING)
    for call in (
        lambda: near.read(memory, grant.remote),
        lambda: near.receive_into(memory),
        lambda: near.grant(memory, Access.WRITE),
        lambda: yonder.share(memory, Access.ATOMIC),
    ):
        with fails("invalid_argument", ValueError, remedy):
            call()
    near.write(b"unharmed", grant.remote)


def test_unusable_memory_is_refused_with_the_remedy(pair):
    frozen = np.zeros(8)
    frozen.flags.writeable = False
    for strided in (
        np.zeros(8)[::2],
        np.zeros((2, 3)).T,
        memoryview(bytearray(8))[::2],
        OnlyDLPack(np.zeros(8)[::2]),
    ):
        refuses(pair, strided, "ascontiguousarray")
    for constant in (
        b"bytes",
        frozen,
        OnlyDLPack(frozen),
        mmap.mmap(-1, 64, prot=mmap.PROT_READ),
        yonder.adopt(b"x"),
    ):
        refuses(pair, constant, "read-only.*bytearray")
    for references in (np.array([None]), np.zeros(1, [("a", "O")]), np.array(["text"], np.dtypes.StringDType())):
        refuses(pair, references, "Python objects")
    refuses(pair, OnlyDLPack(None, device=(2, 0)), r"GPU.*\.cpu\(\)")
    for other, remedy in (("text", "encode"), (None, "NoneType is not memory"), ([1, 2], "list is not memory")):
        with pytest.raises(TypeError, match=remedy):
            pair[0].send(other)


def test_unusable_tensors_are_refused_with_the_remedy(pair, torch):
    refuses(pair, torch.zeros(2, 3).t(), r"\.contiguous\(\)")
    refuses(pair, torch.zeros(1).expand(5), r"\.contiguous\(\)")
    refuses(pair, torch.zeros(4, dtype=torch.complex64).conj(), "resolve_conj")
    refuses(pair, torch.tensor([1 + 2j]).conj().imag, "resolve_neg")
    refuses(pair, torch.zeros(4, device="meta"), "dense tensor on the CPU")
    refuses(pair, torch.zeros(4).to_sparse(), "dense tensor on the CPU")
    shrunk = torch.zeros(1000)[10:]
    shrunk.untyped_storage().resize_(64)
    refuses(pair, shrunk, "has shrunk")


def test_a_grant_keeps_its_object_and_its_connection_alive(address):
    with yonder.listen(address) as listener, yonder.connect(listener.address) as peer:
        weights = np.full(1 << 18, 3.0)
        alive = weakref.ref(weights)
        grant = listener.accept().grant(weights, Access.READ)
        del weights
        gc.collect()
        peer.read(out := np.zeros(1 << 18), grant.remote)
        assert alive() is not None and (out == 3).all()
        del grant
        assert alive() is None
        peer.closed()


def test_a_granted_tensor_keeps_its_storage_in_place(pair, torch):
    near, far = pair
    weight = torch.nn.Parameter(torch.ones(1 << 24))
    grant = far.grant(weight, Access.READ)
    with pytest.raises(RuntimeError, match="not resizable"):
        weight.untyped_storage().resize_(0)
    weight.data = torch.zeros(1)
    near.read(out := torch.zeros(8), grant.remote[-32:])
    assert out.tolist() == [1] * 8


@pytest.mark.usefixtures("torch")
def test_without_numpy_a_tensor_that_could_move_is_not_opened_to_peers():
    program = """if True:
        import sys
        sys.modules["numpy"] = None
        import torch, yonder
        yonder.share(yonder.empty(4, torch.float32), yonder.Access.READ)
        print("in the pool")
        yonder.share(torch.ones(4), yonder.Access.READ)
        """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "in the pool\n" and "install NumPy" in done.stderr, done.stderr


def test_a_call_lets_go_of_its_memory_even_if_its_exception_is_kept(pair):
    room = mmap.mmap(-1, 64)
    with fails("timed_out", TimeoutError) as caught:
        pair[0].receive_into(room, timeout=0)
    room.close()
    assert caught.value.__traceback__ is not None


def test_an_array_in_the_pool_goes_back_with_its_last_view():
    domain = yonder.Domain(max_pool_bytes=8 << 20)
    before = domain.pool_statistics().bytes_in_use
    matrix = domain.empty((1024, 256), np.float32)
    assert (matrix.shape, matrix.dtype, matrix.flags.writeable) == ((1024, 256), np.float32, True)
    row = matrix[5]
    del matrix
    assert domain.pool_statistics().bytes_in_use == before + (1 << 20)
    del row
    assert domain.pool_statistics().bytes_in_use == before and domain.trim() >= 1 << 20
    assert (domain.empty(()).shape, domain.empty([0, 2]).shape, domain.empty(np.int8(3)).dtype) == (
        (),
        (0, 2),
        float,
    )
    with fails("limit_reached", OSError):
        domain.empty(9 << 20, np.uint8)
    with fails("invalid_argument", ValueError, "dimension"):
        domain.empty((-1, -1))
    with fails("invalid_argument", ValueError, "objects"):
        domain.empty(1, object)


def test_a_view_of_the_pool_is_reached_while_its_owner_is_stopped(spawn):
    child = spawn(
        """
        listener = yonder.listen("shm://127.0.0.1:0")
        print(listener.address)
        peer = listener.accept()
        table = yonder.empty(100, "u1")
        table[:] = range(100)
        grant = peer.grant(table[10:], yonder.Access.READ)
        peer.send(grant.remote.encode())
        peer.closed()
        """
    )
    with yonder.connect(child.line()) as peer:
        table = yonder.Remote.decode(peer.receive())
        child.freeze()
        peer.read(out := bytearray(3), table)
        child.thaw()
    assert list(out) == [10, 11, 12] and child.finish() == ""


def test_memory_of_another_domain_works_too(pair):
    other = yonder.Domain()
    goes_there_and_back(pair, other.allocate(64), other.allocate(64), 64)


def test_a_file_in_memory_is_adopted_and_reached_through_a_socket_file(tmp_path):
    domain = yonder.Domain.process_default()
    with tempfile.TemporaryFile(buffering=0, dir="/dev/shm") as file:
        file.write(b"0123456789")
        with fails("invalid_argument", ValueError, "allow_unsealed"):
            domain.adopt_file(file.fileno(), 0, 10)
        assert domain.adopt_file(file.fileno(), 0, 10, read_only=True, allow_unsealed=True).readonly
        table = domain.adopt_file(file.fileno(), 2, 8, allow_unsealed=True)
        with yonder.listen(f"shm://{tmp_path}/s") as listener, yonder.connect(listener.address) as peer:
            grant = listener.accept().grant(table[1:], Access.WRITE)
            peer.write(b"abc", grant.remote)
        assert os.pread(file.fileno(), 10, 0) == b"012abc6789" and table == b"2abc6789"
