"""RAFA and its ablations on the Game of 24, with the scripted model."""

from argparse import ArgumentParser
from dataclasses import replace

from rvs_fast import rafa
from rvs_fast.experiments.tables import format_markdown_table


class MemorylessModel(rafa.ScriptedModel):
    """The scripted model, with its memory cleared before each proposal."""

    def propose_actions(self, context, state):
        return super().propose_actions(replace(context, memory=rafa.Memory()), state)


def solve_open_loop(puzzle, seed):
    """Execute one plan without replanning, and return whether it solves `puzzle`."""
    context = rafa.Context(puzzle, puzzle.settings)
    path = rafa.plan(rafa.ScriptedModel(seed), context, puzzle.reset())
    return any(puzzle.step(action).state.won for action in path.actions)


AGENTS = {
    "RAFA": lambda puzzle, seed: rafa.solve(puzzle, rafa.ScriptedModel(seed)).solved,
    "Replanning, no memory": lambda puzzle, seed: rafa.solve(puzzle, MemorylessModel(seed)).solved,
    "One plan, open loop": solve_open_loop,
    "RAFA, depth 1": lambda puzzle, seed: (
        rafa.solve(puzzle, rafa.ScriptedModel(seed), depth=1).solved
    ),
}
MIN_SOLVED_PERCENT = 90
MIN_MARGINS = {"Replanning, no memory": 10, "One plan, open loop": 40}  # Percentage points.


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--puzzles", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    puzzles = [rafa.Game24.sample(args.puzzles, seed) for seed in range(args.seeds)]

    means, rows = {}, []
    for name, agent in AGENTS.items():
        solved_counts = [sum(agent(p, seed) for p in sample) for seed, sample in enumerate(puzzles)]
        means[name] = 100 * sum(solved_counts) / (args.puzzles * args.seeds)
        rows.append([name, ", ".join(map(str, solved_counts)), f"{means[name]:.1f}"])
    header = ["Scripted model", f"Solved of {args.puzzles}, by seed", "Mean (%)"]
    print(format_markdown_table(header, rows))

    unmet_criteria = [f"{MIN_SOLVED_PERCENT}% solved"] if means["RAFA"] < MIN_SOLVED_PERCENT else []
    for name, margin in MIN_MARGINS.items():
        if means["RAFA"] - means[name] < margin:
            unmet_criteria.append(f"a margin of {margin} over '{name}'")
    if unmet_criteria:
        raise SystemExit(f"Criteria not met: {'; '.join(unmet_criteria)}.")


if __name__ == "__main__":
    main()
