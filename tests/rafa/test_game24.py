import subprocess
import sys
from pathlib import Path

import pytest

from rvs_fast import rafa


def test_solution_with_fractions_wins():
    game = rafa.Game24([3, 3, 8, 8])
    game.reset()
    outcomes = [game.step(move) for move in ("8/3=8/3", "3 − 8/3 = 1/3", "8 ÷ (1/3) = 24")]
    assert [outcome.state.text for outcome in outcomes] == ["8/3 3 8", "1/3 8", "24"]
    assert [outcome.state.won for outcome in outcomes] == [False, False, True]


@pytest.mark.parametrize(
    ("move", "reason"),
    [
        ("4 + 7 = 11", "legal"),
        ("4 * 4 = 16", "legal"),
        ("4 + 5 + 6 = 15", "legal"),
        ("4 / 0 = 1/0", "legal"),
        ("4 ** 10 = 1048576", "legal"),
        ("4 + 5 = 9e999999999", "legal"),
        pytest.param("9" * 10_000 + " + 4 = 5", "legal", id="long"),
        ("4 + 5 = 10", "miscalculated"),
        ("4 * 6 = 24", "unreachable"),
    ],
)
def test_invalid_move_is_rejected_with_reason_and_unchanged_state(move, reason):
    game = rafa.Game24("4 5 6 10")
    initial_state = game.reset()
    outcome = game.step(move)
    assert outcome.rejected
    assert reason in outcome.feedback
    assert outcome.state == initial_state
    assert not game.step("4 * 5 = 20").rejected


def test_division_by_zero_is_illegal():
    game = rafa.Game24("4 6 7 7")
    game.reset()
    assert game.step("7 - 7 = 0").state.text == "0 4 6"
    assert "legal" in game.step("4 / 0 = 0").feedback


@pytest.mark.parametrize(
    ("numbers", "cause"),
    [
        ("1 1 1 1", "cannot make 24"),
        ("4 6", "four integers"),
        ([1, 2, 3, 4.5], "four integers"),
        ("a b c d", "four integers"),
        (range(1, 50), "four integers"),
    ],
)
def test_invalid_puzzle_raises(numbers, cause):
    with pytest.raises(ValueError, match=cause):
        rafa.Game24(numbers)


def test_sample_is_seeded_and_is_prefix_of_larger_sample():
    def sample_names(count, seed):
        return [puzzle.name for puzzle in rafa.Game24.sample(count, seed)]

    assert sample_names(3, 0) == sample_names(6, 0)[:3] != sample_names(3, 1)
    with pytest.raises(ValueError, match="1,362 solvable"):
        sample_names(1363, 0)


@pytest.mark.slow
def test_solvable_puzzle_count_is_1362():
    first, second = ({p.name for p in rafa.Game24.sample(1362, seed)} for seed in (0, 1))
    assert len(first) == 1362
    assert first == second


@pytest.mark.parametrize(
    ("reply", "expected_value"),
    [("Not impossible: SURE.", 20), ("likely", 1), ("I am not sure", None), ("unlikely", None)],
)
def test_read_value_uses_last_verdict(reply, expected_value):
    assert rafa.Game24("4 5 6 10").read_value(reply) == expected_value


def test_scripted_model_errors_match_error_rate_and_are_deterministic():
    puzzle = rafa.Game24("4 5 6 10")
    states = [rafa.State(f"{a} {b}") for a in range(1, 21) for b in range(a, 31)]

    def estimate_values(error_rate):
        context = rafa.Context(puzzle, rafa.Settings(max_calls=10_000))
        models = [rafa.ScriptedModel(seed, error_rate) for seed in range(10)]
        return [model.estimate_value(context, state) for model in models for state in states]

    is_incorrect = [a != b for a, b in zip(estimate_values(0), estimate_values(0.3), strict=True)]
    assert sum(is_incorrect) / len(is_incorrect) == pytest.approx(0.3, abs=0.03)
    assert estimate_values(0.3) == estimate_values(0.3)


@pytest.mark.parametrize("arguments", [["--seeds", "1"], pytest.param([], marks=pytest.mark.slow)])
def test_rafa_outperforms_ablations_with_scripted_model(arguments):
    command = [sys.executable, "-m", "benchmarks.learning.rafa", *arguments]
    table = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    rows = [list(map(str.strip, line.strip("|").split("|"))) for line in table.splitlines()[2:]]
    means = {name: float(mean) for name, _, mean in rows}
    assert means["RAFA"] >= 90
    assert means["RAFA"] - means["Replanning, no memory"] >= 10
    assert means["RAFA"] - means["One plan, open loop"] >= 40
