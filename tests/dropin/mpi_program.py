"""Each rank passes a small and a large message to the next, and all add up their numbers."""

import random

from mpi4py import MPI

world = MPI.COMM_WORLD
before, after = (world.rank - 1) % world.size, (world.rank + 1) % world.size
for size in (8, 1 << 20):
    received = bytearray(size)
    world.Sendrecv(random.Random(world.rank).randbytes(size), after, recvbuf=received, source=before)
    assert received == random.Random(before).randbytes(size)
assert world.allreduce(world.rank) == sum(range(world.size))
print(f"rank {world.rank} has the right bytes")
