"""PDS with 2,000 labeled steps of the regenerated walker2d/expert, then IQL on the merged data."""

import numpy as np

import rvs_fast
from benchmarks.learning import trials
from rvs_fast.evaluation.evaluate import compute_standard_error
from rvs_fast.experiments.tables import format_markdown_table

LABELED_STEPS, IQL_STEPS = 2000, 20_000
METHODS = {"PDS": "pds", "Ensemble mean": "mean", "Floor (UDS)": "floor", "True rewards": "true"}


def main():
    parser = trials.build_parser(__doc__, "sharing")
    parser.add_argument(
        "--train", nargs="*", default=["pds", "none"], help="share_data methods to train IQL with"
    )
    parser.set_defaults(steps=IQL_STEPS)
    args = parser.parse_args()
    expert_data = rvs_fast.load_dataset(trials.format_local_id("walker2d/expert"))
    random_data = rvs_fast.load_dataset(trials.format_local_id("walker2d/random"))
    is_labeled = expert_data.episode_starts < LABELED_STEPS
    labeled = expert_data.select(is_labeled)
    unlabeled = [expert_data.select(~is_labeled), random_data]

    def merge_datasets(method, seed):
        return rvs_fast.share_data(
            labeled, unlabeled, method=method, seed=seed, width=64, progress=False
        )

    print(f"{len(labeled)} steps are labeled.")
    rows = []
    for title, method in METHODS.items():
        rewards = np.split(merge_datasets(method, 0).rewards[len(labeled) :], [len(unlabeled[0])])
        rows.append([title, *(f"{part.mean():.2f}" for part in rewards)])
    print(format_markdown_table(["Mean reward", "Expert steps", "Random steps"], rows), flush=True)
    for method in args.train:
        scores = []
        for seed in range(args.seeds):
            data = merge_datasets(method, seed)
            model = trials.train_policy("iql", data, args.out / method, seed, args.steps)
            scores.append(rvs_fast.evaluate(model, episodes=args.episodes).score)
        mean, error = np.mean(scores), compute_standard_error(scores)
        print(f"IQL with method={method}: {mean:.1f} ± {error:.1f}, from {np.round(scores, 1)}")


if __name__ == "__main__":
    main()
