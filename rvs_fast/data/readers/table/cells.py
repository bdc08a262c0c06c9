"""Parse table cells as numbers, flags and ids. Errors name the row, column and value."""

import json
import re
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from rvs_fast.validation import OptionError

_FLAG_WORDS = {"true": 1, "yes": 1, "false": 0, "no": 0}
_LIST = re.compile(r"\s*(\[.*\]|\(.*, .*\))\s*", re.DOTALL)


def raise_cell_error(column: pd.Series, index: Any, problem: str) -> NoReturn:
    """Raise an OptionError that locates the cell `column.iloc[index]`, followed by `problem`."""
    row, value = column.index[int(index)], column.iloc[int(index)]
    is_blank = value is None or pd.isna(value) is True
    content = "is blank or NaN" if is_blank else f"holds {str(value)[:60]!r}"
    raise OptionError(f"Row {row}, column {column.name!r} {content}. {problem}")


def reject_cells(column: pd.Series, selection: Any, problem: str) -> None:
    """Apply `raise_cell_error` to the first cell of `selection`, a mask or positions, if any."""
    if (positions := np.arange(len(column))[np.asarray(selection)]).size:
        raise_cell_error(column, positions[0], problem)


def is_text_column(column: pd.Series) -> bool:
    """Whether a column is text or blank, as opposed to numbers, even malformed ones."""
    sample = column.dropna().head(100).astype(str).str.strip().str.lower()
    numeric = sample.str.match(r"\W*\d|\W*inf$") | sample.isin(_FLAG_WORDS)
    return not numeric.any() or (numeric.mean() < 0.5 and not is_numeric_dtype(column))


def read_matrix(frame: pd.DataFrame, names: Sequence[str], decimal: str) -> np.ndarray:
    """Read the columns `names` as `[rows, size]`. A list cell contributes several values."""
    columns = [read_numbers(frame[name], decimal) for name in names]
    if len(columns) == 1 and columns[0].ndim > 2:  # Nested lists keep their shape.
        return columns[0]
    return np.column_stack([column.reshape(len(column), -1) for column in columns])


def is_sequence(cell: Any) -> bool:
    """Whether a cell holds a list or an array, or the text of one."""
    if isinstance(cell, str):
        return _LIST.fullmatch(cell) is not None
    return isinstance(cell, list | tuple) or getattr(cell, "ndim", 0) > 0


def read_cell(column: pd.Series, index: int) -> np.ndarray:
    """Read the cell at position `index`, with the shape of its nested lists."""
    return _convert_cell(column, index, column.iloc[index])


def read_numbers(column: pd.Series, decimal: str) -> np.ndarray:
    """Read finite numbers as `[rows]`, or as `[rows, *shape]` if the cells hold lists."""
    reject_cells(column, column.isna(), "Fill it in, or remove that episode.")
    if is_sequence(column.iloc[0]):
        values = _read_lists(column)
    else:
        numbers = column if is_numeric_dtype(column) else _parse_numbers(column, decimal)
        dtype = np.int64 if is_bool_dtype(numbers) else getattr(numbers.dtype, "numpy_dtype", None)
        values = numbers.to_numpy(dtype)
    is_finite = np.isfinite(values).reshape(len(values), -1).all(axis=1)
    reject_cells(column, ~is_finite, "Values must be finite. Correct it, or remove that episode.")
    return values


def read_flags(column: pd.Series, decimal: str) -> np.ndarray:
    """Read 0, 1, true, false, yes or no as bool `[rows]`."""
    values = read_numbers(column, decimal).reshape(len(column), -1)
    is_valid = ((values == 0) | (values == 1)).all(axis=1)
    reject_cells(column, ~is_valid, "A flag must be 0, 1, true or false.")
    return values[:, 0] == 1


def read_ids(column: pd.Series) -> np.ndarray:
    """Read episode ids as indices `[rows]`, in order of first appearance."""
    if (is_blank := column.isna()).any():
        raise_cell_error(
            column, is_blank.argmax(), "Give every row its episode, or delete the row."
        )
    if is_numeric_dtype(column):
        return pd.factorize(column)[0]
    text = column.astype(str).str.strip()
    is_total = text.str.match(r"(grand |sub)?total|(sum|mean|average)$", case=False).astype(bool)
    reject_cells(column, is_total, "That is a summary, not a step. Delete the row.")
    return pd.factorize(text)[0]


def _parse_numbers(column: pd.Series, decimal: str) -> pd.Series:
    text = column.astype(str).str.strip().str.lower().str.replace("−", "-")
    text = text.replace({word: str(value) for word, value in _FLAG_WORDS.items()})
    if decimal != ".":
        text = text.str.translate({ord("."): "?", ord(decimal): "."})
    numbers = pd.to_numeric(text.astype(object), errors="coerce")
    if (is_invalid := numbers.isna()).any():
        alternative = "," if decimal == "." else "."
        hint = f'If "{alternative}" is the decimal separator, pass `decimal="{alternative}"`.'
        if alternative not in str(column.iloc[is_invalid.argmax()]):
            hint = "To exclude the column, pass `ignore_columns=NAMES`."
        raise_cell_error(
            column,
            is_invalid.argmax(),
            "Write a plain number, with no unit or thousands separator, or delete the row if it "
            f"is not a step. {hint}",
        )
    return numbers


def _read_lists(column: pd.Series) -> np.ndarray:
    rows: list[np.ndarray] = []
    for index, cell in enumerate(column):
        rows.append(np.atleast_1d(_convert_cell(column, index, cell)))
        if rows[-1].shape != rows[0].shape:
            size = " x ".join(map(str, rows[0].shape))
            raise_cell_error(column, index, f"Give it {size} numbers, like the first row.")
    values = np.stack(rows)
    return values.astype(np.float64 if values.dtype.kind == "f" else np.int64, copy=False)


def _convert_cell(column: pd.Series, index: int, cell: Any) -> np.ndarray:
    try:
        return _parse_list(cell) if isinstance(cell, str) else _stack_nested(cell)
    except (TypeError, ValueError, RecursionError):
        raise_cell_error(column, index, "Write a rectangular list of numbers, such as [0.5, 2].")


def _parse_list(text: str) -> np.ndarray:
    """Parse a list as Python, JSON or NumPy prints it. Whole numbers give integers."""
    if not _LIST.fullmatch(text):
        return np.array(float(text))
    text = text.strip().lower().replace("(", "[").replace(")", "]").replace(",", " ")
    text = text.replace("true", "1").replace("false", "0")
    if text.count("[") == 1:
        items = text[1:-1].split()
    else:
        quoted = re.sub(r"[^][\s]+", r'"\g<0>"', text)
        items = json.loads(re.sub(r'(?<=["\]])\s+(?=["\[])', ",", quoted))
    values = np.array(items, np.float64)
    is_integer = not re.search(r"[.a-z]", text) and (np.abs(values) < 2**53).all()
    return values.astype(np.int64) if is_integer else values


def _stack_nested(cell: Any) -> np.ndarray:
    """Arrow converts nested lists to object arrays of arrays, which `np.asarray` does not join."""
    array = np.asarray(cell)
    if array.dtype == object and array.ndim:
        return np.stack([_stack_nested(element) for element in array])
    return array if array.dtype.kind in "biuf" else array.astype(np.float64)
