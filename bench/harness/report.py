"""Medians with their spread, and tables of them."""

import argparse
import json
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any


def number(value: float) -> str:
    """Three significant digits, or all of the whole ones."""
    return f"{value:.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def size_name(size: int) -> str:
    for suffix, unit in (("M", 1 << 20), ("K", 1 << 10)):
        if size >= unit and size % unit == 0:
            return f"{size // unit}{suffix}"
    return str(size)


@dataclass(frozen=True)
class Spread:
    median: float
    least: float
    most: float

    @staticmethod
    def of(values: Iterable[float]) -> "Spread":
        ordered = sorted(values)
        return Spread(statistics.median(ordered), ordered[0], ordered[-1])

    def __str__(self) -> str:
        return f"{number(self.median)} ({number(self.least)} to {number(self.most)})"


def table(rows: Sequence[Sequence[str]], markdown: bool) -> str:
    """The first row is the heading."""
    if markdown:
        return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def publish(options: argparse.Namespace, records: Sequence[dict[str, Any]], rows: Sequence[Sequence[str]]) -> None:
    """Prints the table or the records, as --format says, and saves the records to --output."""
    lines = "\n".join(json.dumps(record, default=vars) for record in records)
    print(lines if options.format == "json" else table(rows, options.format == "markdown"))
    if options.output:
        options.output.write_text(lines + "\n")
