"""The accuracy of the int16 chain: its gradient error, and the score of IRvS trained with it."""

from itertools import product

import torch

from benchmarks.baselines import formulas
from benchmarks.baselines.torch_baseline import TorchOps
from benchmarks.learning import trials
from benchmarks.learning.ablations import DATASETS
from benchmarks.workloads import HeadSpec
from rvs_fast import ops
from rvs_fast.experiments.tables import format_markdown_table
from rvs_fast.ops import cpu

STEP_SIZE = 0.02


def compute_gradient_errors(head, context, points):
    """Return the int16 and bfloat16 gradients' mean error norms, relative to the mean norm."""

    def compute_gradient(dtype):
        weights = [weight.detach().to(dtype) for weight in head.parameters()]
        return formulas.compute_gradient(TorchOps, weights, context.to(dtype), points)

    # The kernel does not return its gradient, so recover it from one noiseless, unclipped step.
    with cpu.force(form="fixed-point"):
        schedule = ops.schedule(1, STEP_SIZE, noise=0)
        next_points = ops.langevin(head, context, points, schedule, clip=torch.inf).points
    expected = compute_gradient(torch.float32)
    return [
        (actual - expected).norm(dim=-1).mean() / expected.norm(dim=-1).mean()
        for actual in ((points - next_points) / (STEP_SIZE / 2), compute_gradient(torch.bfloat16))
    ]


def main():
    parser = trials.build_parser(__doc__, "locomotion")
    parser.add_argument("sets", nargs="*", default=DATASETS, help="regenerated datasets")
    args = parser.parse_args()
    rows = []
    for trained, width in product((True, False), (128, 256)):
        spec = HeadSpec(width=width, trained=trained)
        errors = compute_gradient_errors(*spec.build_inputs(256, 8))
        rows.append([str(spec), *(f"{error:.1%}" for error in errors)])
    print(format_markdown_table(["Gradient error", "int16", "bfloat16"], rows), flush=True)
    # IRvS never selects int16 by itself, so the form is forced.
    cells = [
        trials.Cell(row, name, trials.format_local_id(name), "irvs", args.seeds, chain_form=form)
        for row, form in {"float32": "auto", "int16": "fixed-point"}.items()
        for name in args.sets
    ]
    print(trials.format_scores(trials.run_cells(cells, args)))


if __name__ == "__main__":
    main()
