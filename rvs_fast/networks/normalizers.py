"""Maps between the dataset's units and the networks'. Uncalibrated, each is the identity."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from rvs_fast.data.observations import is_image
from rvs_fast.data.outliers import compute_observation_range

NO_LIMIT = torch.finfo(torch.float32).max

_CHUNK_SIZE = 2**20
_FLOAT32_RESOLUTION = 1e-7
# Variation below this, around a nonzero mean, is rounding noise and is not magnified.
_MIN_OFFSET_COLUMN_STD = 1e-6
# How far beyond its calibrated range a column may go before it is clipped, in spans of that range.
_TRAJECTORY_MARGIN, _OUTLIER_MARGIN, _NOISE_MARGIN = 3.0, 1.0, 0.02
_IMPUTATION_MARGIN = 4.0
_MAX_NOISE_SPAN = 1e-4
_MAX_AUTOCORRELATION_ROWS = 4096
# `extend` standardizes a column again if new data reaches this many standard deviations.
_MAX_STANDARDIZED_VALUE = 30.0


class Standardizer(nn.Module):
    """Holds a mean and standard deviation for each coordinate of a vector, or for a whole image.

    Args:
        shape: The shape of one sample.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(() if is_image(shape) else shape))
        self.register_buffer("std", torch.ones_like(self.mean))

    def _set_moments(self, mean: np.ndarray, std: np.ndarray) -> None:
        is_constant = std <= 1e-10 * np.abs(mean) + 1e-30
        # The floor is the rounding of `mean` to float32, which must not be magnified.
        std = np.where(is_constant, 1, std).clip(min=_FLOAT32_RESOLUTION * np.abs(mean))
        self.mean.copy_(torch.as_tensor(mean))
        self.std.copy_(torch.as_tensor(std))


class ValueScaler(Standardizer):
    """Standardizes values, so that a critic's targets do not depend on the scale of rewards."""

    def __init__(self) -> None:
        super().__init__(())

    def calibrate(self, returns: np.ndarray) -> None:
        """Set the statistics from discounted returns `[rows]`."""
        self._set_moments(*_compute_moments(returns))

    def forward(self, values: Tensor) -> Tensor:
        """Standardize float32 values given in units of reward."""
        return (values - self.mean) / self.std

    def restore(self, standardized: Tensor) -> Tensor:
        """Invert `forward`."""
        return self.mean.addcmul(standardized, self.std)

    def normalize_rewards(self, rewards: Tensor, discounts: Tensor) -> Tensor:
        """Compute the rewards under which standardized values obey the same Bellman equation."""
        return (rewards + (discounts - 1) * self.mean) / self.std


class ObservationScaler(Standardizer):
    """Standardizes with statistics that exclude outlying cells, then clips.

    A column that follows a trajectory may go three spans beyond its calibrated range, since a
    dataset holds few independent samples of it. A constant, tiny or temporally uncorrelated
    column, such as sensor noise, is clipped at its range, and reads as its mean once it is four
    spans beyond that range.

    Args:
        shape: The shape of one observation.
        clips_all_columns: If False, only a column that had outlying cells is clipped.

    Attributes:
        mean_residual: What rounding `mean` to float32 lost. It is 0 unless that loss would exceed
            the column's standard deviation, as it does for Unix times.
        lower_limit, upper_limit: The clipping limits, in standardized units.
        imputation_limit: The standardized magnitude above which a cell reads as the mean.
        needs_float64: Whether casting the calibration data to float32 would change the output.
    """

    mean_residual: Tensor
    lower_limit: Tensor
    upper_limit: Tensor
    imputation_limit: Tensor
    needs_float64: Tensor

    def __init__(self, shape: tuple[int, ...], clips_all_columns: bool = True) -> None:
        super().__init__(shape)
        self.clips_all_columns = clips_all_columns
        self.register_buffer("mean_residual", torch.zeros_like(self.mean))
        self.register_buffer("lower_limit", torch.full_like(self.mean, -NO_LIMIT))
        self.register_buffer("upper_limit", torch.full_like(self.mean, NO_LIMIT))
        self.register_buffer("imputation_limit", torch.full_like(self.mean, NO_LIMIT))
        self.register_buffer("needs_float64", torch.tensor(False))

    def calibrate(self, values: np.ndarray) -> None:
        """Set the statistics and the limits from observations `[rows, *shape]`."""
        rows = values.reshape(-1, *self.mean.shape)
        low, high = compute_observation_range(values)
        has_outliers = (rows.min(0) < low) | (rows.max(0) > high)
        mean, std = _compute_moments(rows, (low, high) if has_outliers.any() else None)
        self._set_moments(mean, std)

        is_wide = not np.can_cast(values.dtype, np.float32)
        needs_float64 = is_wide & (high > low) & loses_precision_in_float32(mean, std)
        needs_residual = needs_float64 & (std < _FLOAT32_RESOLUTION * np.abs(mean))
        needs_residual &= high - low > 16 * np.spacing(np.abs(mean))
        residual = np.where(needs_residual, mean - np.float32(mean), 0)
        self.mean_residual.copy_(torch.as_tensor(residual))
        self.std.copy_(torch.as_tensor(np.where(needs_residual, std, self.std.cpu())))
        self.needs_float64.fill_(bool(needs_float64.any()))

        lower, upper, imputation = self._compute_limits(values, low, high, has_outliers)
        self.lower_limit.copy_(lower)
        self.upper_limit.copy_(upper)
        self.imputation_limit.copy_(imputation)

    def extend(self, values: np.ndarray) -> None:
        """Widen the limits to cover new observations `[rows, *shape]`.

        The statistics stay, so that trained networks see the same inputs. The exception is a
        column whose new values are too many standard deviations away to train on.
        """
        rows = values.reshape(-1, *self.mean.shape)
        if not self._find_uncovered_columns(rows.min(0), rows.max(0)).any():
            return
        low, high = compute_observation_range(values)
        has_outliers = (rows.min(0) < low) | (rows.max(0) > high)
        lower, upper, imputation = self._compute_limits(values, low, high, has_outliers)
        is_clipped = (self._standardize_array(low) < self.lower_limit) | (
            self._standardize_array(high) > self.upper_limit
        )
        self.lower_limit.copy_(lower.minimum(self.lower_limit).where(is_clipped, self.lower_limit))
        self.upper_limit.copy_(upper.maximum(self.upper_limit).where(is_clipped, self.upper_limit))
        imputation = imputation.maximum(self.imputation_limit)
        self.imputation_limit.copy_(imputation.where(is_clipped, self.imputation_limit))

        recalibrated = ObservationScaler(values.shape[1:], self.clips_all_columns)
        recalibrated.to(self.mean.device).calibrate(values)
        magnitude = self._standardize_array(np.stack([low, high])).abs().amax(0)
        new_magnitude = recalibrated._standardize_array(np.stack([low, high])).abs().amax(0)
        # A sparse column reaches a large magnitude under its own statistics too.
        is_distant = magnitude > (4 * new_magnitude).clamp(min=_MAX_STANDARDIZED_VALUE)
        for name, buffer in self.named_buffers():
            if buffer.is_floating_point():
                buffer.copy_(recalibrated.get_buffer(name).where(is_distant, buffer))
        self.needs_float64.logical_or_(recalibrated.needs_float64 & is_distant.any())
        # A policy that had no limits on a column gets them once that column has outlying cells.
        is_unprotected = torch.as_tensor(has_outliers, device=self.mean.device)
        is_unprotected = is_unprotected & (self.upper_limit == NO_LIMIT)
        self.lower_limit.copy_(lower.where(is_unprotected, self.lower_limit))
        self.upper_limit.copy_(upper.where(is_unprotected, self.upper_limit))

    def forward(self, values: Tensor, imputes: bool = True) -> Tensor:
        """Scale `[..., *shape]`. `imputes=False` saves work if no `imputation_limit` is set."""
        standardized = self._standardize(values)
        clipped = standardized.clamp(self.lower_limit, self.upper_limit)
        return clipped * (standardized.abs() <= self.imputation_limit) if imputes else clipped

    def _standardize(self, values: Tensor) -> Tensor:
        # float32 cannot hold every value of these types, so they are centered before the cast.
        if values.dtype.itemsize >= 4 and values.dtype != torch.float32:
            return (values.double() - self.mean - self.mean_residual).float() / self.std
        return (values.float() - self.mean) / self.std

    def _standardize_array(self, values: np.ndarray) -> Tensor:
        return self._standardize(torch.tensor(np.float64(values), device=self.mean.device))

    def _find_uncovered_columns(self, low: np.ndarray, high: np.ndarray) -> Tensor:
        lower = self.lower_limit.clamp(min=-_MAX_STANDARDIZED_VALUE)
        upper = self.upper_limit.clamp(max=_MAX_STANDARDIZED_VALUE)
        return (self._standardize_array(low) < lower) | (self._standardize_array(high) > upper)

    def _compute_limits(
        self, values: np.ndarray, low: np.ndarray, high: np.ndarray, has_outliers: np.ndarray
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Compute the lower, upper and imputation limits, in standardized units."""
        span = high - low
        is_noise = np.zeros(span.shape, bool)
        if self.mean.ndim:
            is_noise = (span < _MAX_NOISE_SPAN) | _find_uncorrelated_columns(values, low, high)
        # With outliers, the margin keeps a clipped cell distinct from every other value.
        noise_margin = np.where(has_outliers, _OUTLIER_MARGIN, _NOISE_MARGIN)
        margin = np.where(is_noise, noise_margin, _TRAJECTORY_MARGIN)
        margin = np.where(has_outliers | self.clips_all_columns, margin * span, np.inf)
        imputes = is_noise & ~has_outliers & (span > 0) & self.clips_all_columns
        margins = np.stack([margin, np.where(imputes, _IMPUTATION_MARGIN * span, np.inf)])
        lower, upper = (
            self._standardize_array(edges).clamp(-NO_LIMIT, NO_LIMIT)
            for edges in (low - margins, high + margins)
        )
        return lower[0], upper[0], upper[1].abs().maximum(lower[1].abs())


def loses_precision_in_float32(mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    """Find the columns that rounding to float32 moves by over 0.001 standard deviations."""
    return (std > _MIN_OFFSET_COLUMN_STD) & (2**-24 * np.abs(mean) > 1e-3 * std)


def _compute_moments(
    rows: np.ndarray, inlier_range: tuple[np.ndarray, np.ndarray] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the float64 mean and std of each column's cells inside `inlier_range`."""
    # In chunks, since a float64 copy of a whole dataset may not fit in memory.
    chunks = np.array_split(rows, 1 + rows.size // _CHUNK_SIZE)

    def sum_inliers(transform: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        total = np.zeros(rows.shape[1:])
        for chunk in chunks:
            terms = transform(chunk)
            if inlier_range is not None:
                terms = np.where((chunk >= inlier_range[0]) & (chunk <= inlier_range[1]), terms, 0)
            total += terms.sum(axis=0, dtype=np.float64)
        return total

    count = len(rows) if inlier_range is None else sum_inliers(np.ones_like)
    mean = sum_inliers(lambda chunk: chunk) / count
    with np.errstate(over="ignore"):  # Only the square of an excluded cell can overflow.
        return mean, np.sqrt(sum_inliers(lambda chunk: np.square(chunk - mean)) / count)


def _find_uncorrelated_columns(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Find the columns whose lag-1 autocorrelation is within 0.1, or 4 standard errors, of 0."""
    if len(values) < 2:
        return np.ones(low.shape, bool)
    rows = np.random.default_rng(0).permutation(len(values) - 1)[:_MAX_AUTOCORRELATION_ROWS]
    current, shifted = (values[rows + lag].clip(low, high) for lag in (0, 1))
    covariance = ((current - current.mean(0)) * (shifted - shifted.mean(0))).mean(0)
    max_correlation = np.clip(4 / np.sqrt(len(rows)), 0.1, 0.5)
    return np.abs(covariance) <= max_correlation * current.var(0)


class RangeScaler(nn.Module):
    """Maps [low, high] to [−1, 1]. A coordinate with low = high is restored to that constant.

    Args:
        shape: The shape of one sample.
    """

    low: Tensor
    high: Tensor
    center: Tensor
    half_range: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        for name, value in dict(low=-1.0, high=1.0, center=0.0, half_range=1.0).items():
            self.register_buffer(name, torch.full(shape, value))

    def set_range(self, low: np.ndarray, high: np.ndarray) -> None:
        """Set the unscaled range of each coordinate."""
        self.low.copy_(torch.tensor(low))
        self.high.copy_(torch.tensor(high))
        self.center.copy_(self.low / 2 + self.high / 2)
        self.half_range.copy_(torch.where(self.high > self.low, self.high / 2 - self.low / 2, 1))

    def forward(self, values: Tensor) -> Tensor:
        """Scale `[..., *shape]` to float32, without clipping."""
        return (values.float() - self.center) / self.half_range

    def clip(self, values: Tensor) -> Tensor:
        """Clip unscaled values to [low, high]."""
        return values.float().clamp(self.low, self.high)

    def restore(self, scaled: Tensor) -> Tensor:
        """Invert `forward`, and clip to [low, high]."""
        return self.center.addcmul(scaled, self.half_range).clamp(self.low, self.high)
