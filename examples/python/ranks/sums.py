"""Ranks that compute together. Start it with a launcher: mpirun -np 3 python sums.py"""

import numpy as np
import yonder

with yonder.join_group() as group:
    counts = np.full(4, group.rank + 1)
    group.all_reduce(counts)
    if group.rank == 0:
        print(counts)
