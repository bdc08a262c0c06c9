"""A state-conditioned normalizing flow between a chunk of actions and a latent of the same size."""

from torch import Tensor, nn

from rvs_fast.validation import check_installed


class Flow(nn.Module):
    """zuko's RealNVP, with a standard normal prior.

    Args:
        size: The length of a flattened chunk, and of a latent.
        state_dim: The length of a state.
        width: The size of the two hidden layers in each coupling layer.
        couplings: The number of coupling layers.

    Raises:
        ValueError: If zuko is not installed.
    """

    def __init__(self, size: int, state_dim: int, width: int, couplings: int) -> None:
        super().__init__()
        check_installed("zuko", "lpd")
        from zuko.flows import RealNVP

        self.density = RealNVP(
            size, state_dim, couplings, hidden_features=(width, width), activation=nn.Tanh
        )

    def log_likelihood(self, chunks: Tensor, states: Tensor) -> Tensor:
        """Compute log p(chunks | states) `[batch]`."""
        return self.density(states).log_prob(chunks)

    def encode(self, chunks: Tensor, states: Tensor) -> Tensor:
        """Map chunks `[batch, size]` to latents."""
        return self.density.transform(states)(chunks)

    def decode(self, latents: Tensor, states: Tensor) -> Tensor:
        """Map latents `[batch, size]` to chunks."""
        return self.density.transform(states).inv(latents)
