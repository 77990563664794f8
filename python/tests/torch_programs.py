"""Under torchrun with two ranks: five ways to train, each on Gloo and on yonder, must give the same.

usage: torch_programs.py SHARED_FOLDER [GLOO_INTERFACE]
"""

import os
import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
import yonder
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


def make_model(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(16, 512), nn.Tanh(), nn.Linear(512, 16))


def whole(model):
    return [(data.full_tensor() if isinstance(data, DTensor) else data).detach() for data in model.parameters()]


def train(model, seed, step=None):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, foreach=False)
    before = [data.clone() for data in whole(model)]
    torch.manual_seed(seed)
    for _ in range(3):
        samples = torch.randn(8, 16)
        optimizer.zero_grad()
        step(samples) if step else nn.functional.mse_loss(model(samples), samples).backward()
        optimizer.step()
    after = whole(model)
    assert not any(map(torch.equal, before, after))
    return after


def ddp(mesh, folder):
    return train(nn.parallel.DistributedDataParallel(make_model(dist.get_rank())), dist.get_rank())


def fsdp2(mesh, folder):
    model = make_model()
    for part in (model[0], model[2], model):
        fully_shard(part, mesh=mesh)
    return train(model, dist.get_rank())


def tensor_parallel(mesh, folder):
    return train(parallelize_module(make_model(), mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()}), 0)


def pipeline(mesh, folder):
    first = dist.get_rank() == 0
    part = make_model()[:2] if first else make_model()[2:]
    stage = PipelineStage(part, dist.get_rank(), 2, torch.device("cpu"))
    schedule = Schedule1F1B(stage, 4, loss_fn=nn.functional.mse_loss)
    return train(part, 0, lambda samples: schedule.step(samples) if first else schedule.step(target=samples))


def saved_and_loaded(mesh, folder):
    saved = fully_shard(make_model(1), mesh=mesh)
    loaded = parallelize_module(make_model(2), mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    checkpoint.save(saved.state_dict(), checkpoint_id=folder)
    checkpoint.load(loaded.state_dict(), checkpoint_id=folder)
    torch.testing.assert_close(whole(loaded), whole(make_model(1)), rtol=0, atol=0)
    return whole(loaded)


def results_on(backend, store):
    place = {"rank": RANK, "world_size": 2}
    dist.init_process_group(backend, store=dist.PrefixStore(backend, store), **place)
    mesh = init_device_mesh("cpu", (2,))
    assert mesh.get_group().name() == backend
    programs = ddp, fsdp2, tensor_parallel, pipeline, saved_and_loaded
    results = {program.__name__: program(mesh, f"{sys.argv[1]}/{backend}") for program in programs}
    dist.barrier()
    dist.destroy_process_group()
    return results


STORE, RANK, _ = next(dist.rendezvous("env://"))
ours = results_on("yonder", STORE)
os.environ["GLOO_SOCKET_IFNAME"] = sys.argv[2] if sys.argv[2:] else "lo"
torch.testing.assert_close(ours, results_on("gloo", STORE))
# A group of yonder's own finds its ranks through torchrun too.
with yonder.join_group() as group:
    if group.rank == 0:
        print("the same on", "shm" if group.statistics().shm_peers else "iwarp")
