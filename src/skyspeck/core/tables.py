"""Tables of text, for a terminal."""

from collections.abc import Sequence
from typing import NamedTuple


class Table(NamedTuple):
    """Text cells. The first column names the row, and the others hold figures."""

    heading: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __str__(self) -> str:
        widths = [max(map(len, column)) for column in zip(self.heading, *self.rows, strict=True)]
        lines = (
            [row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]
            for row in (self.heading, *self.rows)
        )
        return "\n".join("  ".join(line).rstrip() for line in lines)
