"""How far a kernel's outputs are from a trace's results. It guides the search; the check decides."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernelgold.formulas.last_steps import Wanted
from kernelgold.formulas.steps import are_same
from kernelgold.numerics.estimate import Estimate
from kernelgold.numerics.formats import ROUNDINGS, SINGLE, Array, format_of, half_step

WRONG, _BEYOND = 5.0, 8.0  # in σ


@dataclass(frozen=True)
class Target:
    """The elements of all outputs in one row."""

    actual: Array
    slack: Array  # what rounding and shifts excuse
    sigma: Array

    def z(self, values: Array) -> Array:
        beyond = np.maximum(np.abs(self.actual - values) - self.slack, 0) / self.sigma
        return np.where(are_same(self.actual, values), 0, np.fmin(beyond, 1e30))

    def apart_from_a_factor(self, values: Array) -> Target:
        """A kernel whose scale is wrong has made choices too, and with those the report can name that."""
        ratios = self.actual / values
        if not (ratios := ratios[np.isfinite(ratios) & (ratios != 0)]).size:
            return self
        scaled = replace(self, actual=self.actual / np.median(ratios), slack=self.slack * 2)
        before, after = (
            np.mean(own.z(values) > WRONG) for own in (replace(self, slack=scaled.slack), scaled)
        )
        return scaled if before > 0.25 and after < before / 2 else self


def grid_of(wanted: Wanted) -> str:
    names = [name for name in (*wanted.formats, wanted.dtype) if name in ROUNDINGS]
    return max(
        names, key=lambda name: format_of(name).unit, default="int64" if wanted.dtype == "bool" else SINGLE
    )


def held(values: Array, wanted: Wanted) -> Array:
    """To the output's range, beyond which a kernel may clamp or overflow."""
    grid = format_of(grid_of(wanted))
    return np.asarray(np.clip(values.astype(np.float64), grid.lowest, grid.largest))


def allowance(estimate: Estimate, actual: Any, wanted: Wanted) -> tuple[Array, Array]:
    """The slack and the σ of a target. A result that is exactly 0 may have an error under another choice."""
    value, shift, sigma = (
        held(estimate.value, wanted),
        estimate.shift.loose(),
        np.sqrt(estimate.variance.total),
    )
    size = np.nan_to_num(np.abs(held(actual, wanted))).reshape(value.shape)
    step = half_step(size, format_of(grid_of(wanted)))
    slack = np.where(estimate.overflow, np.inf, step + np.maximum(shift.high, -shift.low))
    return slack.ravel(), np.ravel(np.nan_to_num(sigma, posinf=0) + step / 20)


def is_beyond(estimate: Estimate, actual: Array | None, wanted: Wanted) -> bool:
    if actual is None or actual.size != estimate.value.size:
        return False
    target = Target(held(actual, wanted).ravel(), *allowance(estimate, actual, wanted))
    return bool((target.z(held(estimate.value, wanted).ravel()) > _BEYOND).any())
