"""torchebm's Langevin sampler, with the analytic gradient. It has no gradient clipping."""

from torchebm.core import BaseModel
from torchebm.samplers import LangevinDynamics

from benchmarks.baselines import formulas
from benchmarks.baselines.torch_baseline import TorchOps


def build_langevin(head, context, init, step_count, step_size):
    """Build the unclipped chain with constant α and σ = 1: step size α/2 and noise scale √α."""
    weights = [weight.detach() for weight in head.parameters()]

    class Energy(BaseModel):
        def forward(self, x):
            return formulas.compute_energy(TorchOps, weights, context, x.view_as(init)).flatten()

        def gradient(self, x, model_kwargs=None):
            return formulas.compute_gradient(TorchOps, weights, context, x.view_as(init)).view_as(x)

    sampler = LangevinDynamics(Energy(), step_size / 2, step_size**0.5, clamp=(-1.1, 1.1))

    def run_chain():
        x = sampler.sample(init.flatten(0, 1), n_steps=step_count)
        return x, sampler.model(x)

    return run_chain
