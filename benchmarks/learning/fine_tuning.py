"""Online fine-tuning with UBER: it should improve a weak BC policy and preserve a strong one."""

import rvs_fast
from benchmarks.learning import online_runs, trials

DATASETS = ["hopper/medium", "walker2d/medium", "halfcheetah/expert"]


def main():
    parser = online_runs.build_parser(
        __doc__, "fine-tuning", online_steps=50_000, seeds=2, episodes=10
    )
    parser.add_argument("--sets", nargs="+", default=DATASETS, help="regenerated datasets")
    parser.set_defaults(steps=5000)
    args = parser.parse_args()
    for name in args.sets:
        data, run_name = rvs_fast.load_dataset(trials.format_local_id(name)), name.replace("/", "-")
        bc_policy = rvs_fast.BC.from_dataset(data, seed=0, width=online_runs.WIDTH)
        online_runs.pretrain(bc_policy, data, args, f"{run_name}-bc", 0)
        print(f"{name}: BC {rvs_fast.evaluate(bc_policy, episodes=args.episodes).score:.1f}")
        for seed in range(args.seeds):
            model = rvs_fast.UBER.from_policies([bc_policy], seed=seed, width=online_runs.WIDTH)
            online_runs.train_online(model, None, args, run_name, seed)
            summary = online_runs.evaluate_uber(model, None, args)
            print(f"{name}, seed {seed}: {summary}", flush=True)


if __name__ == "__main__":
    main()
