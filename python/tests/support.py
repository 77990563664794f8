import contextlib
import os
import time
from pathlib import Path

import pytest
from yonder import Access, Error

SOURCE = Path(__file__).resolve().parents[2]
HOST = os.environ.get("YONDER_TEST_HOST", "127.0.0.1")
TRANSPORTS = os.environ.get("YONDER_TEST_TRANSPORTS", "shm,iwarp").split(",")
EVERYTHING = Access.READ | Access.WRITE | Access.ATOMIC


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.001)


@contextlib.contextmanager
def fails(code, builtin=Exception, match=None):
    with pytest.raises(builtin, match=match) as caught:
        yield caught
    assert isinstance(caught.value, Error)
    assert caught.value.code == code
