"""CSV files, with detection of the header row, the separator and the decimal separator."""

import csv
import re
import warnings
from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from rvs_fast.data.readers.dataframe import check_unique_names, read_table
from rvs_fast.data.readers.table.columns import is_default_name
from rvs_fast.validation import OptionError

_SEPARATORS = ",;\t|"
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+(e[-+]?\d+)?\s*", re.IGNORECASE)
# "1,234" is excluded: its comma might separate thousands.
_DECIMAL_COMMA = re.compile(r"\s*[-+]?(0,\d+|\d+,(\d\d?|\d{4,}))(e[-+]?\d+)?\s*", re.IGNORECASE)
# ASCII in UTF-16 or UTF-32, decoded as UTF-8: the characters alternate with NULs.
_UTF_16_TEXT = re.compile(r"([^\0]\0{1,3}){4}")


def read_csv(
    path: Path,
    *,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    **options: Any,
) -> dict[str, Any]:
    """Read a CSV file. Error messages number its rows from 1, as a spreadsheet does."""
    if any(value is not None and len(value) != 1 for value in (separator, decimal)):
        raise OptionError("`separator=CHARACTER` and `decimal=CHARACTER` each take one character.")
    try:
        # Only names and ids can contain non-ASCII characters, and escaping keeps them distinct.
        file = path.open(encoding=encoding, errors="backslashreplace")
    except LookupError:
        raise ValueError(f"There is no encoding {encoding!r}. Try utf-8 or utf-16.") from None
    with file, warnings.catch_warnings():
        warnings.simplefilter("error", pd.errors.ParserWarning)  # It would drop extra cells.
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # Reported for each cell later.
        lines = list(islice(file, 100))
        if _UTF_16_TEXT.search("".join(lines[:3])):
            raise OptionError(
                'This is not UTF-8 text. Save it as UTF-8, or pass `encoding="utf-16"`.'
            )
        header, separator = _find_header(lines, separator or _SEPARATORS)
        _reject_nul_characters(file, _split_line(lines[header], separator), separator)
        check_unique_names([name for name in _split_line(lines[header], separator) if name.strip()])
        sample = (cell for line in lines[header:] for cell in _split_line(line, separator))
        if decimal is None and separator != "," and any(map(_DECIMAL_COMMA.fullmatch, sample)):
            decimal = ","
        file.seek(0)
        try:
            frame = pd.read_csv(
                file,
                sep=separator,
                decimal=decimal or ".",
                skiprows=header,
                index_col=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                dtype_backend="numpy_nullable",
            )
        except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
            raise ValueError(
                f"A row does not fit the header in row {header + 1}. Give every cell a column "
                f"name, and quote cells that contain {separator!r}. ({str(error).strip()})"
            ) from error
    frame.index += header + 2
    return read_table(frame, decimal or ".", **options)


def _reject_nul_characters(file: TextIO, names: Sequence[str], separator: str) -> None:
    """pandas ends a cell at a NUL, which would silently truncate the number in it."""
    file.seek(0)
    if not any("\0" in block for block in iter(partial(file.read, 2**20), "")):
        return
    file.seek(0)
    row, line = next((row, line) for row, line in enumerate(file, 1) if "\0" in line)
    index = len(_split_line(line[: line.index("\0") + 1], separator)) - 1
    column = repr(names[index].strip()[:60]) if index < len(names) else index + 1
    raise ValueError(
        f"Row {row}, column {column} contains a NUL character, as an interrupted write leaves. "
        "Remove the character, or that episode."
    )


def _find_header(lines: Sequence[str], separators: str) -> tuple[int, str]:
    """Find the line above the numbers, and the separator, with the most default column names."""
    scores: dict[tuple[int, str], tuple[int, int]] = {}
    for index, line in enumerate(lines):
        splits = {separator: _split_line(line, separator) for separator in separators}
        if scores and any(sum(bool(_NUMBER.fullmatch(c)) for c in s) > 2 for s in splits.values()):
            break
        for separator, cells in splits.items():
            if nonempty := [cell for cell in cells if cell.strip()]:
                word_count = sum(not _NUMBER.fullmatch(cell) for cell in nonempty)
                scores[index, separator] = sum(map(is_default_name, nonempty)), word_count
    if not scores:
        raise ValueError("The file is empty. It needs a header row, then one row per step.")
    return max(scores, key=scores.__getitem__)


def _split_line(line: str, separator: str) -> list[str]:
    prefix = line[: csv.field_size_limit()]
    return next(csv.reader([prefix], delimiter=separator, skipinitialspace=True), [])
