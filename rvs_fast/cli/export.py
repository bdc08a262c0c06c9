"""Export a saved policy to ONNX, normalization included."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from rvs_fast.cli.arguments import ETA_HELP, POLICY_HELP


def add_arguments(parser: ArgumentParser) -> None:
    """Register the command's options."""
    add = parser.add_argument
    add("policy", type=Path, metavar="POLICY", help=POLICY_HELP)
    add(
        "--out", type=Path, metavar="FILE", help="default: the policy's path, with the suffix .onnx"
    )
    add("--eta", type=float, help=ETA_HELP)


def run(args: Namespace) -> None:
    """Export the policy. Raises ValueError if `--out` is a directory, policy or checkpoint."""
    from rvs_fast import export_onnx, load_policy
    from rvs_fast.policy.serialization import resolve_policy_path

    policy_path = resolve_policy_path(args.policy)
    model = load_policy(policy_path)
    out = args.out or policy_path.with_suffix(".onnx")
    if out.is_dir() or out.resolve() == policy_path.resolve():
        raise ValueError(f"{out} is a directory or the policy itself. Pass another --out.")
    if out.suffix == ".safetensors" and out.exists():
        raise ValueError(f"--out {out} would replace a policy or checkpoint. Use a .onnx name.")
    export_onnx(model, out, eta=args.eta)
    print(f"Wrote {out}")
