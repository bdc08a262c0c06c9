"""IRvS's negatives, modes and samples: by Langevin chains, or by enumerating discrete actions.

A point is (action, G), or the action alone without returns. All coordinates are scaled.
"""

from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from rvs_fast import ops
from rvs_fast.algorithms.irvs.config import IRvSConfig
from rvs_fast.networks.distributions import gather_rows, select_index
from rvs_fast.ops import EnergyHead, philox
from rvs_fast.ops.mean_shift import mean_shift

_RETURN_GRID_SIZE, _UNIFORM_NEGATIVE_COUNT = 33, 8
MAX_ONE_HOT_ACTIONS = 64
# A greedy chain is in another mode if, after a noiseless descent, an energy barrier separates it
# from the best chain, or its energy is still this many nats higher.
MAX_ENERGY_GAP = 0.5
# The log weight that a chain loses for each nat of barrier, and of gap beyond that limit.
BARRIER_PENALTY, GAP_PENALTY = 50.0, 3.0
_DESCENT_STEPS, _DESCENT_STEP_SIZE = 8, (0.2, 0.01)


class ConditionedEnergy(NamedTuple):
    """The energy function of each state in a batch.

    Attributes:
        head: The network over points.
        context: The states' biases, `[states, depth, width]`.
        backend: The backend of the ops.
    """

    head: EnergyHead
    context: Tensor
    backend: str

    def run_chains(self, starts: Tensor, schedule: Tensor, **kwargs: Any) -> Any:
        """Call `ops.langevin` on `starts` `[states, chains, dim]`."""
        head, context, backend = self
        return ops.langevin(head, context, starts, schedule, backend=backend, **kwargs)


class Tilt(NamedTuple):
    """The factor exp(G/η) on a density, and its limit.

    Attributes:
        inverse_temperature: 1/η.
        ceiling: Each state's upper limit on G, `[states]`.
    """

    inverse_temperature: float
    ceiling: Tensor


class Sampler(nn.Module):
    """The base class of samplers over points of `dim` coordinates, G included."""

    fixed_seed: Tensor

    def __init__(self, config: IRvSConfig, dim: int) -> None:
        super().__init__()
        self.config, self.action_size = config, dim - config.with_returns
        self.register_constants(fixed_seed=torch.tensor(0))

    def register_constants(self, **constants: Tensor) -> None:
        """Register non-persistent buffers, which graph capture treats as constants."""
        for name, constant in constants.items():
            self.register_buffer(name, constant, persistent=False)

    def compute_infonce(self, energy: ConditionedEnergy, positives: Tensor, joint: bool) -> Tensor:
        """Compute the InfoNCE loss of `positives` `[states, dim]` against `sample_negatives`."""
        negatives = self.sample_negatives(energy, positives, joint)
        head, context, backend = energy
        return ops.infonce(head, context, positives, negatives, backend=backend)

    def sample_negatives(self, energy: ConditionedEnergy, positives: Tensor, joint: bool) -> Tensor:
        """Sample `[states, negatives, dim]`. Unless `joint`, G stays at the positive's label."""
        raise NotImplementedError


class LangevinSampler(Sampler):
    """Langevin chains that start from U(−1, 1), for continuous actions."""

    training_schedule: Tensor
    acting_schedule: Tensor
    descent_schedule: Tensor
    starts: Tensor
    is_return: Tensor

    def __init__(self, config: IRvSConfig, dim: int) -> None:
        super().__init__(config, dim)
        seed, chains = self.fixed_seed, torch.arange(config.acting_chains)
        signs = 1 - 2 * (chains[:, None] % 2)  # Antithetic pairs, like the chains' noise.
        self.register_constants(
            training_schedule=ops.schedule(config.chain_steps, config.step_size),
            acting_schedule=ops.schedule(config.acting_steps, config.acting_step_size),
            descent_schedule=ops.schedule(_DESCENT_STEPS, _DESCENT_STEP_SIZE, noise=0.0),
            starts=signs * (2 * philox.sample_uniform(seed + 1, chains // 2, seed, dim) - 1),
            is_return=torch.arange(dim) >= self.action_size,
        )

    def sample_negatives(self, energy: ConditionedEnergy, positives: Tensor, joint: bool) -> Tensor:
        """Run the training chains."""
        count = self.config.joint_negatives if joint else self.config.negatives
        starts = positives.new_empty((positives.shape[0], count, energy.head.dim)).uniform_(-1, 1)
        held = None if joint else self.is_return
        if held is not None:
            starts = torch.where(held, positives[:, None], starts)
        return energy.run_chains(starts, self.training_schedule, held=held).points

    def find_mode(self, energy: ConditionedEnergy, tilt: Tilt) -> Tensor:
        """Average the chains that end in the basin of the lowest tilted energy.

        Args:
            energy: The states' energy.
            tilt: The tilt toward high returns.

        Returns:
            Actions `[states, action_size]`.
        """
        settings = dict(self._build_constraints(tilt), seed=self.fixed_seed)

        def run_chains(starts: Tensor, schedule: Tensor) -> tuple[Tensor, Tensor]:
            points, energies = energy.run_chains(starts, schedule, shared_noise=True, **settings)
            if self.config.with_returns:
                offsets = points[..., -1] - tilt.ceiling[:, None]
                energies = energies.sub(offsets, alpha=tilt.inverse_temperature)
            return points, energies

        starts = self.starts.expand(energy.context.shape[0], -1, -1)
        points, energies = run_chains(starts, self.acting_schedule)
        if not (radius := self.config.mode_radius):
            return gather_rows(points, energies.argmin(1))[:, : self.action_size]
        # The noise in a chain's other coordinates would hide a barrier in one of them.
        minima, minimum_energies = run_chains(points, self.descent_schedule)
        best = minimum_energies.argmin(1)
        best_energy = gather_rows(minimum_energies, best)[:, None]
        midpoints = minima.lerp(gather_rows(minima, best)[:, None], 0.5)
        _, midpoint_energies = run_chains(midpoints, self.descent_schedule[:0])
        barriers = (midpoint_energies - minimum_energies.maximum(best_energy)).relu()
        gaps = (minimum_energies - best_energy - MAX_ENERGY_GAP).relu()
        log_weights = (-BARRIER_PENALTY * barriers).sub(gaps, alpha=GAP_PENALTY)
        actions = points[..., : self.action_size]
        centers = gather_rows(actions, (energies - log_weights).argmin(1))
        return mean_shift(centers, actions, log_weights, radius, energy.backend)

    def sample(
        self, energy: ConditionedEnergy, tilt: Tilt, count: int, steps: int, generator: Generator
    ) -> tuple[Tensor, Tensor | None]:
        """Run chains with the training step sizes, whose distribution training fits to the data.

        Args:
            energy: The states' energy.
            tilt: The tilt toward high returns.
            count: The number of chains for each state.
            steps: The number of Langevin steps.
            generator: The source of the starting points and the noise.

        Returns:
            Actions `[states, count, action_size]`, and G `[states, count]` or None.
        """
        starts = energy.context.new_empty((len(energy.context), count, energy.head.dim))
        points, _ = energy.run_chains(
            starts.uniform_(-1, 1, generator=generator),
            ops.schedule(steps, self.config.step_size).to(starts.device),
            seed=torch.randint(2**62, (), generator=generator, device=starts.device),
            **self._build_constraints(tilt),
        )
        returns = points[..., -1] if self.config.with_returns else None
        return points[..., : self.action_size], returns

    def _build_constraints(self, tilt: Tilt) -> dict[str, Any]:
        upper = torch.where(self.is_return, tilt.ceiling[:, None], 1.0)
        return dict(tilt=self.is_return * float(tilt.inverse_temperature), lower=-1.0, upper=upper)


class EnumerationSampler(Sampler):
    """Evaluates every one-hot action at every point of a grid over G, for discrete actions."""

    grid: Tensor
    empty_schedule: Tensor

    def __init__(self, config: IRvSConfig, dim: int) -> None:
        super().__init__(config, dim)
        grid = torch.linspace(0, 1, _RETURN_GRID_SIZE if config.with_returns else 1)
        self.register_constants(grid=grid, empty_schedule=torch.zeros(0, 2))

    def sample_negatives(self, energy: ConditionedEnergy, positives: Tensor, joint: bool) -> Tensor:
        """Return uniform points if `joint`, and otherwise every other action at the same G.

        The first make InfoNCE unbiased, and the second make it exactly −log p(a | s, G).
        """
        indices, returns = self._sample_indices(positives, joint)
        return torch.cat([self._encode_one_hot(indices), returns], dim=-1)

    def find_mode(self, energy: ConditionedEnergy, tilt: Tilt) -> Tensor:
        """Return the indices `[states]` with the highest tilted marginal probability."""
        return self._compute_logits(energy, tilt)[0].logsumexp(2).argmax(1)

    def sample(
        self, energy: ConditionedEnergy, tilt: Tilt, count: int, steps: int, generator: Generator
    ) -> tuple[Tensor, Tensor | None]:
        """Sample indices and G, each `[states, count]`, exactly on the grid. `steps` is unused."""
        logits, levels = self._compute_logits(energy, tilt)
        cells = select_index(logits.flatten(1)[:, None].expand(-1, count, -1), generator)
        returns = levels.gather(1, cells % len(self.grid)) if self.config.with_returns else None
        return cells // len(self.grid), returns

    def _compute_logits(self, energy: ConditionedEnergy, tilt: Tilt) -> tuple[Tensor, Tensor]:
        """Compute G/η − E `[states, actions, grid]`, and the grid's G `[states, grid]`."""
        levels = (tilt.ceiling[:, None] + 1) * self.grid - 1
        log_tilts = tilt.inverse_temperature * (levels - levels[:, -1:])
        return log_tilts[:, None] - self._compute_grid_energies(energy, levels), levels

    def _compute_grid_energies(self, energy: ConditionedEnergy, levels: Tensor) -> Tensor:
        """Compute E `[states, actions, grid]` at every action and every G in `levels`."""
        actions = self._encode_one_hot(torch.arange(self.action_size, device=levels.device))
        points = actions[None, :, None].expand(levels.shape[0], -1, len(self.grid), -1)
        if self.config.with_returns:
            returns = levels[:, None, :, None].expand(-1, self.action_size, -1, -1)
            points = torch.cat([points, returns], dim=-1)
        # A chain of no steps is the fused forward pass.
        _, energies = energy.run_chains(
            points.flatten(1, 2), self.empty_schedule, seed=self.fixed_seed
        )
        return energies.unflatten(1, points.shape[1:3])

    def _sample_indices(self, positives: Tensor, joint: bool) -> tuple[Tensor, Tensor]:
        """Return action indices `[states, negatives]`, and G `[states, negatives, 0 or 1]`."""
        count = self.action_size
        if joint and self.config.with_returns:
            shape = (positives.shape[0], _UNIFORM_NEGATIVE_COUNT)
            indices = torch.randint(count, shape, device=positives.device)
            return indices, positives.new_empty((*shape, 1)).uniform_(-1, 1)
        offsets = self._sample_offsets(positives)
        indices = (positives[:, :count].argmax(1, keepdim=True) + offsets) % count
        return indices, positives[:, None, count:].expand(-1, indices.shape[1], -1)

    def _sample_offsets(self, positives: Tensor) -> Tensor:
        """Return the nonzero differences between a negative's action index and the positive's."""
        return torch.arange(1, self.action_size, device=positives.device)

    def _encode_one_hot(self, indices: Tensor) -> Tensor:
        return (indices[..., None] == torch.arange(self.action_size, device=indices.device)).float()


class EmbeddingSampler(EnumerationSampler):
    """For many discrete actions, where one-hot points would make the cost quadratic.

    The first layer's matmul with a one-hot action is a column of its weight, so that column is
    looked up. Training samples a fixed number of the other actions as negatives.
    """

    def compute_infonce(self, energy: ConditionedEnergy, positives: Tensor, joint: bool) -> Tensor:
        """Compute the InfoNCE loss in PyTorch, from looked-up columns."""
        head, context, _ = energy
        indices, returns = self._sample_indices(positives, joint)
        indices = torch.cat([positives[:, : self.action_size].argmax(1, keepdim=True), indices], 1)
        returns = torch.cat([positives[:, None, self.action_size :], returns], 1)
        projections = functional.embedding(indices, head.first.t())
        if self.config.with_returns:
            projections = projections + returns * head.first[:, -1]
        return -(-head.compute_from_projections(context, projections)).log_softmax(1)[:, 0].mean()

    def _sample_offsets(self, positives: Tensor) -> Tensor:
        shape = (positives.shape[0], MAX_ONE_HOT_ACTIONS // 2)
        return torch.randint(1, self.action_size, shape, device=positives.device)

    def _compute_grid_energies(self, energy: ConditionedEnergy, levels: Tensor) -> Tensor:
        head, context, _ = energy
        embeddings = head.first.t()[None, : self.action_size]

        def compute_energies(context: Tensor, levels: Tensor) -> Tensor:
            projections = embeddings[:, :, None]
            if self.config.with_returns:
                projections = projections + levels[:, None, :, None] * head.first[:, -1]
            energies = head.compute_from_projections(context, projections.flatten(1, 2))
            return energies.unflatten(1, (self.action_size, len(self.grid)))

        if torch.compiler.is_compiling() or len(context) < 2:
            return compute_energies(context, levels)
        # Unlike `map_rows`, this also splits on a GPU and in a capture, to bound the memory.
        return torch.cat([*map(compute_energies, context.split(1), levels.split(1))])


def build_sampler(
    config: IRvSConfig, dim: int, discrete: bool
) -> LangevinSampler | EnumerationSampler:
    """Choose the sampler for points of `dim` coordinates, G included."""
    if not discrete:
        return LangevinSampler(config, dim)
    is_small = dim - config.with_returns <= MAX_ONE_HOT_ACTIONS
    return (EnumerationSampler if is_small else EmbeddingSampler)(config, dim)
