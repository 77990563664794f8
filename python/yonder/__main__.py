"""Starts the `yonder` command that the package holds."""

import os
import signal
import sys
from pathlib import Path

from . import _core


def main() -> None:
    command = Path(_core.__file__).with_name("bin") / "yonder"
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(command, ["yonder", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"yonder: cannot run {command}: {error.strerror}")


if __name__ == "__main__":
    main()
