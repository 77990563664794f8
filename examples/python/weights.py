"""A second process loads a model's weights straight from the memory of the first."""

import multiprocessing

import torch
import yonder


def make_model() -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.Linear(256, 1)).to(torch.bfloat16)


def checksum(model: torch.nn.Module) -> bytes:
    return str([weight.sum().item() for weight in model.parameters()]).encode()


def load(address: str) -> None:
    model = make_model()
    with yonder.connect(address) as peer:
        ranges = [(weight, yonder.Remote.decode(peer.receive())) for weight in model.parameters()]
        try:
            peer.read_ranges(ranges, timeout=30)
        except TimeoutError:
            raise SystemExit("the trainer is stuck")
        peer.send(checksum(model))


if __name__ == "__main__":
    model = make_model()
    with yonder.listen("127.0.0.1:0") as listener:
        loader = multiprocessing.get_context("spawn").Process(target=load, args=(listener.address,))
        loader.start()
        with listener.accept() as peer:
            grants = [peer.grant(weight, yonder.Access.READ) for weight in model.parameters()]
            for grant in grants:
                peer.send(grant.remote.encode())
            print("the copy is the same:", peer.receive() == checksum(model))
        loader.join()
