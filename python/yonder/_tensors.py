"""What DLPack and PyTorch need beyond the buffer protocol."""

import contextlib
import sys
from typing import Any

from ._errors import Errc, error_of


def export_capsule(tensor: Any) -> object:
    """For a type without DLPack's C interface."""
    # PyTorch exports nothing that requires a gradient.
    if getattr(tensor, "requires_grad", False):
        tensor = tensor.detach()
    try:
        return tensor.__dlpack__(max_version=(1, 0), copy=False)
    except TypeError:
        return tensor.__dlpack__()


def forbid_resizing(memory: Any) -> None:
    """Growing a tensor would free memory that peers can reach. PyTorch refuses that once NumPy has seen it."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(memory, torch.Tensor):
        return
    # If one of these fails, the call that follows says what is wrong with the tensor.
    with contextlib.suppress(RuntimeError, TypeError):
        whole = torch.empty(0, dtype=torch.uint8, device="cpu").set_(memory.untyped_storage())
        try:
            whole.numpy()
        except RuntimeError:
            if whole.untyped_storage().resizable():
                remedy = "this tensor could be resized under its peers; install NumPy, or use yonder.empty"
                raise error_of(Errc.INVALID_ARGUMENT, remedy) from None
