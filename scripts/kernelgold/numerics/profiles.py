"""Input profiles that every float operator can use."""

import numpy as np

from kernelgold.numerics.formats import Array

PROFILES = ("normal", "positive", "outliers")
SPECIAL = "special"  # it needs the reference, so only a family whose inputs we draw has it
_OUTLIER_SPACING = 61  # a prime, so that outliers fall at every place of a tile


def outlier_columns(width: int) -> slice:
    """The last is among them, since that is the one that kernels forget."""
    return slice((width - 1) % _OUTLIER_SPACING, None, _OUTLIER_SPACING)


def with_profile(values: Array, profile: str) -> Array:
    """Values of about unit size as `positive` or `outliers` has them; any other profile leaves them.

    Outliers lie in a few columns, as in a model's activations, and their squares overflow float16.
    """
    if profile == "positive":
        return np.abs(values)
    if profile != "outliers":
        return values
    changed, columns = values.copy(), outlier_columns(values.shape[-1])
    picked = values[..., columns].astype(np.float32)
    changed[..., columns] = np.copysign(300 + 50 * np.minimum(np.abs(picked), 4), picked)
    return changed
