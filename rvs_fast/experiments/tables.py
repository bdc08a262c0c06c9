"""Markdown tables."""

from collections.abc import Iterable, Sequence


def format_markdown_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """Format a table whose columns also line up as plain text.

    Args:
        header: The column titles.
        rows: The cells of each row, one per column. Each is converted with `str`.

    Returns:
        The table, with the first column aligned left and the others right, and no final newline.

    Raises:
        ValueError: If a row's length differs from the header's.
    """
    lines = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * widths[0], *(":".rjust(width, "-") for width in widths[1:])])
    return "\n".join(
        f"| {' | '.join([first.ljust(widths[0]), *map(str.rjust, others, widths[1:])])} |"
        for first, *others in lines
    )
