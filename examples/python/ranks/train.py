"""Trains a small model on several processes: torchrun --standalone --nproc-per-node 2 train.py"""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("yonder")
model = DistributedDataParallel(torch.nn.Linear(3, 1, bias=False))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

torch.manual_seed(dist.get_rank())  # Each rank sees other samples.
for _ in range(100):
    samples = torch.randn(32, 3)
    loss = (model(samples) - samples @ torch.tensor([[1.0], [2.0], [3.0]])).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

if dist.get_rank() == 0:
    print("the weights are", *(f"{weight:.2f}" for weight in model.module.weight[0].tolist()))
dist.destroy_process_group()
