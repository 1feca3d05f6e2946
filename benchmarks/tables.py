"""How the benchmarks print their figures."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.table import Column, Table


def figure(value: float | None) -> str:
    """A number to about three significant digits, without an exponent."""
    if value is None:
        return "-"
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def table(title: str, headers: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """A table that can be pasted as Markdown: a label, then figures."""
    figures = (Column(header, justify="right") for header in headers[1:])
    result = Table(Column(headers[0], no_wrap=True), *figures, title=title, box=box.MARKDOWN)
    for row in rows:
        result.add_row(*row)
    return result
