"""PyTorch's distributed back end "yonder". Importing this registers it.

A PyTorch that knows the entry point `torch.distributed.backends` imports it by itself.
"""

import torch.distributed as dist

from ._classes import create

__all__ = ["register"]


def register() -> None:
    """Lets `init_process_group` and `new_group` take the name "yonder". It may be called again."""
    dist.Backend.register_backend("yonder", create, extended_api=True, devices=["cpu"])


register()
