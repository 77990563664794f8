"""Lists of pages."""

import array
import contextlib
from collections.abc import Iterable
from typing import Any, NamedTuple, SupportsIndex

from ._errors import Errc, error_of
from ._memory import check_size
from ._values import Memory


class Pages(NamedTuple):
    """Pages of one size: the one at `local_offsets[i]` goes with the peer's at `remote_offsets[i]`.

    Offsets are in bytes. A NumPy array of int64 or uint64 is the quickest way to give them.
    """

    size: int
    local_offsets: Iterable[SupportsIndex] | Memory
    remote_offsets: Iterable[SupportsIndex] | Memory


def _words(offsets: Any) -> Memory:
    """A negative offset in an array becomes a huge one, which the library refuses."""
    with contextlib.suppress(TypeError):
        view = memoryview(offsets)
        if view.format in ("l", "L", "q", "Q") and view.itemsize == 8 and view.ndim == 1 and view.contiguous:
            return view
    try:
        return array.array("Q", offsets.tolist() if hasattr(offsets, "tolist") else iter(offsets))
    except OverflowError:
        raise error_of(Errc.INVALID_ARGUMENT, "an offset of a page is negative, or has more than 64 bits") from None
    except TypeError as error:
        raise TypeError(f"the offsets of pages must be a flat list or array of integers: {error}") from None


def native_pages(pages: Pages) -> tuple[int, Memory, Memory]:
    size, local_offsets, remote_offsets = pages
    return check_size("a page's size", size), _words(local_offsets), _words(remote_offsets)
