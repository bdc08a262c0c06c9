"""Exact arithmetic, parsing and formatting of Game of 24 moves."""

import operator
import re
from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import lru_cache
from itertools import permutations
from typing import NamedTuple

Numbers = tuple[Fraction, ...]  # In ascending order.

TARGET = 24
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_SYMBOL_TRANSLATION = str.maketrans("x×÷−", "**/-", "()")
_NUMBER = r"-?[0-9]{1,15}(?:/[1-9][0-9]{0,14}|\.[0-9]{1,15})?"
_MOVE_PATTERN = re.compile(rf"({_NUMBER}) *([-+*/]) *({_NUMBER}) *= *({_NUMBER})[.,]?(?: .*)?")


class Move(NamedTuple):
    """The equation `left symbol right = result`.

    Args:
        left: Left operand.
        symbol: One of `+`, `-`, `*` and `/`.
        right: Right operand.
        result: The stated result, which can be incorrect.
    """

    left: Fraction
    symbol: str
    right: Fraction
    result: Fraction

    def __str__(self) -> str:
        return f"{self.left} {self.symbol} {self.right} = {self.result}"

    def is_legal(self, numbers: Numbers) -> bool:
        """Validate the operands.

        Args:
            numbers: The remaining numbers.

        Returns:
            Whether both operands are in `numbers` and the move does not divide by zero.
        """
        divides_by_zero = self.symbol == "/" and not self.right
        return (self.left, self.right) in permutations(numbers, 2) and not divides_by_zero

    def is_correct(self) -> bool:
        """Validate the arithmetic of a legal move.

        Returns:
            Whether `result` is the exact result of the operation.
        """
        return _OPERATORS[self.symbol](self.left, self.right) == self.result

    def apply_to(self, numbers: Numbers) -> Numbers:
        """Replace the operands with `result`.

        Args:
            numbers: The numbers before the move.

        Returns:
            The numbers after the move.

        Raises:
            ValueError: If an operand is not in `numbers`.
        """
        remaining = list(numbers)
        remaining.remove(self.left)
        remaining.remove(self.right)
        return tuple(sorted([*remaining, self.result]))


def generate_legal_moves(numbers: Numbers) -> Iterator[Move]:
    """Enumerate the legal moves.

    Args:
        numbers: The remaining numbers.

    Yields:
        Each distinct move. Commutative operations appear in one operand order only.
    """
    for left, right in dict.fromkeys(permutations(numbers, 2)):
        for symbol, operation in _OPERATORS.items():
            if not (symbol in "+*" and left > right) and not (symbol == "/" and not right):
                yield Move(left, symbol, right, operation(left, right))


@lru_cache(maxsize=2**16)
def is_solvable(numbers: Numbers) -> bool:
    """Search exhaustively for a solution.

    Args:
        numbers: The remaining numbers.

    Returns:
        Whether a sequence of legal moves reduces `numbers` to `TARGET`.
    """
    if len(numbers) == 1:
        return numbers[0] == TARGET
    return any(is_solvable(move.apply_to(numbers)) for move in generate_legal_moves(numbers))


def parse_move(text: str) -> Move | None:
    """Parse an equation without evaluating it.

    Args:
        text: An equation such as `9 - 2 = 7`, optionally followed by a comment.

    Returns:
        The move, or None if `text` does not start with an equation.
    """
    if not (match := _MOVE_PATTERN.fullmatch(text.translate(_SYMBOL_TRANSLATION).strip())):
        return None
    left, symbol, right, result = match.groups()
    return Move(Fraction(left), symbol, Fraction(right), Fraction(result))


def parse_numbers(text: str) -> Numbers:
    """Parse a list of numbers.

    Args:
        text: Integers, fractions or decimals, separated by whitespace or commas.

    Returns:
        The sorted numbers, or an empty tuple if any token is not a number.
    """
    tokens = text.replace(",", " ").split()
    if not all(re.fullmatch(_NUMBER, token) for token in tokens):
        return ()
    return tuple(sorted(map(Fraction, tokens)))


def format_numbers(numbers: Iterable[Fraction | int]) -> str:
    """Format a list of numbers for `parse_numbers`.

    Args:
        numbers: The numbers, in output order.

    Returns:
        The numbers, separated by spaces.
    """
    return " ".join(map(str, numbers))
