"""Changes to the drawn inputs that make each option matter. With all options off there are none."""

import numpy as np

from kernelgold import Array, Case
from kernelgold.families.attention.layout import scale_of

_MOST_GAIN, _LARGEST = 64, 2.0**14  # both keep the inputs within float16
# Multiples of the cap. At −3, a masked score that is capped afterwards weighs as much as the others.
_CAP_LEVELS = (0.6, -3, 0.9, -0.5, 0.7, -0.8)
_SINK_SPREAD = 2


def _cap_unit(case: Case) -> float:
    """A single column cannot move all of a row's scores."""
    return min(case.softcap, _LARGEST * scale_of(case)) if case.head_size > 1 else 0.0


def _cap_levels(case: Case, positions: Array) -> Array:
    """By query and head, what a row's scores are moved by, to where tanh bends.

    A sink follows its head's scores, and another head's must still count. So then only the last head differs.
    """
    heads = np.arange(case.heads)
    turns = heads == max(2, case.heads - 1) if case.sinks else positions[:, None] + heads
    return np.asarray(np.take(_CAP_LEVELS, turns.astype(int), mode="wrap"))


def emphasised(case: Case, name: str, x: Array, positions: Array, lengths: Array) -> Array:
    """x is [place, head, column]. Each place has its position, and its sequence's number of keys.

    The last two columns carry the changes, since latent attention's values are the first ones.
    """
    scale = scale_of(case)
    gain = np.float32(np.clip(case.head_size**-0.5 / scale, 1 / _MOST_GAIN, _MOST_GAIN))
    if case.scale and name == "q":  # the scores keep their usual size
        x *= gain
    if case.softcap and case.head_size > 1 and name != "v":
        x[..., -2] = _cap_levels(case, positions) if name == "q" else _cap_unit(case) / scale
    # The keys at the edge of the last query's window get a weight that a long window would not give them.
    if case.window and case.head_size > 2 and name == "q":
        x[..., -1] = 2 * gain
    if case.window and case.head_size > 2 and name == "k":
        x[np.isin(lengths - positions, (case.window, case.window + 1)), :, -1] += min(
            np.log(case.window) / (2 * gain * scale), _LARGEST
        )
    return x


def drawn_sinks(case: Case) -> Array:
    """Near the log-sum-exp of a head's longest rows, so that both count, and no two alike."""
    usual = {"peaked": min(100 + 3 * ((case.s1 - 1) // 128), 4000), "positive": 0.36 * case.head_size**0.5}
    score = usual.get(case.inputs, 0) + _cap_levels(case, np.zeros(1)) * _cap_unit(case)
    score = case.softcap * np.tanh(score / case.softcap) if case.softcap else score
    random = np.random.default_rng((case.seed, 2))
    places = (random.permutation(case.heads) + random.uniform(0.4, 0.6)) / case.heads
    keys = min(case.s1, case.window or case.s1)
    return np.asarray(score + np.log(keys) + 1 + _SINK_SPREAD * (2 * places - 1))
