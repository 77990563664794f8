"""Runs clang-tidy on the given files, for scripts/lint: tidy.py BUILD_DIR FILE...

Most of its time goes to the standard headers, so each part of src/, and each other folder, is checked as one unit.
A unit that does not compile, perhaps because two files have a private name in common, is split.
"""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1]
# The tests' build puts this before each of their files.
TEST_PRELUDE = SOURCE / "tests/support/precompiled.hpp"
# One has a definition of its own, and the other stands in for the rest of its folder.
ALONE = (SOURCE / "src/cli/arguments.cpp", SOURCE / "src/verbs/absent.cpp")


def check(build: str, files: list[Path]) -> bool:
    *others, last = files
    command = [
        "clang-tidy-19",
        "-p",
        build,
        "--quiet",
        str(last),
        *(f"--extra-arg=-include{path}" for path in others),
    ]
    if last.is_relative_to(TEST_PRELUDE.parents[1]):
        command.append(f"--extra-arg-before=-include{TEST_PRELUDE}")
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode == 0:
        return True
    if not others or "[clang-diagnostic-error]" not in done.stdout:
        print(done.stdout or done.stderr, flush=True)
        return False
    blamed = [path for path in files if re.search(rf"^{re.escape(str(path))}:\d+:\d+: error", done.stdout, re.M)]
    if len(blamed) in (0, len(files)):
        blamed = files[: len(files) // 2]
    return all([check(build, blamed), check(build, [path for path in files if path not in blamed])])


def unit_of(path: Path) -> Path:
    if path in ALONE or re.search(r"\bint (main|LLVMFuzzerTestOneInput)\(", path.read_text()):
        return path
    top, part, *_ = path.relative_to(SOURCE).parts
    return SOURCE / top / part if top == "src" else path.parent


def main(build: str, *names: str) -> bool:
    units: dict[Path, list[Path]] = {}
    for path in (Path(name).resolve() for name in names):
        units.setdefault(unit_of(path), []).append(path)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return all(list(pool.map(lambda files: check(build, files), sorted(units.values(), key=len, reverse=True))))


if __name__ == "__main__":
    sys.exit(0 if main(*sys.argv[1:]) else 1)
