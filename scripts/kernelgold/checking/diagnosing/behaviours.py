"""Tell whether a failure is what hardware does that the kernel has not declared."""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from kernelgold.checking.deciding.allowance import Errors
from kernelgold.checking.deciding.comparison import Comparison
from kernelgold.checking.deciding.statistics import measure
from kernelgold.checking.deciding.subject import Subject
from kernelgold.checking.diagnosing.evidence import OR_A_BUG, Evidence
from kernelgold.checking.diagnosing.precision import DECISIVE, advantage, is_small_and_white
from kernelgold.numerics.arithmetic import BEHAVIOURS, FUNCTIONS, Accuracy
from kernelgold.numerics.formats import Array

Keys = Mapping[str, object]  # of a config's `arithmetic`
_NAMES = {
    "subnormals": "subnormals flushed to zero",
    "accumulator": "an accumulator that truncates, as that of tensor cores does",
    "ties": "ties rounded away from zero",
    "overflow": "arithmetic that saturates",
}
_ABSOLUTE = 6e-7  # the most that any function is allowed outside a tail
_ULPS = [1 << power for power in range(1, 15)]  # up to 9 correct bits
_FEWEST = 256  # elements in which one function's errors can be told from others
_BEYOND_DOUBT = 20.0  # times an element's limit
_TYPICAL_SQUARE = 0.54  # of a right kernel's z


def _declaring(evidence: Evidence, keys: Keys) -> Subject:
    declared = evidence.subject.declared
    return evidence.subject.declaring(replace(declared, arithmetic=declared.arithmetic.declaring(keys)))


def _sample(evidence: Evidence, keys: Keys) -> Comparison:
    return _declaring(evidence, keys).sample()[0]


def _sample_passes(evidence: Evidence, keys: Keys) -> bool:
    return measure(_sample(evidence, keys)).passed


def _advice(what: str, keys: Keys) -> str:
    line = ", ".join(
        f"{key}: {Accuracy(value) if isinstance(value, int) else value}" for key, value in keys.items()
    )
    return (
        f"{what}: if `kernelgold calibrate` confirms it, `arithmetic: {{{line}}}` would accept it{OR_A_BUG}"
    )


def _points_that_way(evidence: Evidence, keys: Keys) -> bool:
    """A wider allowance accepts any error that is only just too large. These must also have its direction."""
    if (worst := evidence.measurement.worst) and worst.ratio > _BEYOND_DOUBT:
        return True
    wider = _declaring(evidence, keys).comparison()

    def products(errors: Errors) -> Array:
        allowing = wider.errors(errors.rows)
        assert allowing and errors.noise
        outer, inner = (wide - own for wide, own in zip(allowing.ends(), errors.ends(), strict=True))
        outward = (errors.actual - errors.expected) * np.where(errors.expected < 0, -1, 1)
        parts = (outward, np.abs(errors.expected), outer, -inner, errors.sigma)
        vectors = np.stack([(part / errors.sigma)[errors.noise.counted] for part in parts])
        return np.asarray(vectors @ vectors.T)

    moments = np.asarray(sum(evidence.comparison.map(products)))

    def explained(*directions: Array) -> float:
        """The part of Σz² that lies along these mixtures of the result and the shift's two ends."""
        mix = np.stack(directions)
        along = mix @ moments[0, 1:4]
        return float(along @ np.linalg.lstsq(mix @ moments[1:4, 1:4] @ mix.T, along, rcond=1e-9)[0])

    (result, *ends), middle = np.eye(3), np.array([0, 1, 1])
    enough = max(36, 0.1 * (moments[0, 0] - _TYPICAL_SQUARE * moments[4, 4]))
    if explained(result, *ends) - explained(result) > enough:
        return True
    # A shift that is in proportion to the result can only be told by its sign.
    return bool(middle @ moments[0, 1:4] > 0 and explained(middle) > max(enough, 0.9 * explained(result)))


def undeclared_behaviours(evidence: Evidence, accepts: Callable[[Keys], bool]) -> str | None:
    """The fewest and narrowest with which every output passes."""
    declared = evidence.subject.declared.arithmetic
    keys = {key: values[0] for key, values in BEHAVIOURS.items() if getattr(declared, key) != values[0]}

    def suffices(tried: Keys) -> bool:
        return bool(tried) and _sample_passes(evidence, tried) and accepts(tried)

    if not suffices(keys):
        return None
    singles = [{"overflow": "clamps"}] * (not declared.clamps) + [{key: value} for key, value in keys.items()]
    if single := next((one for one in singles if suffices(one) and _points_that_way(evidence, one)), None):
        return _advice(_NAMES[next(iter(single))], single)
    for key in list(keys):
        if suffices(fewer := {other: value for other, value in keys.items() if other != key}):
            keys = fewer
    is_named = len(keys) > 1 and _points_that_way(evidence, keys)
    return _advice(" and ".join(_NAMES[key] for key in keys), keys) if is_named else None


def _rows_have_own_factors(errors: Errors) -> bool:
    """Whether a factor for each row explains the errors, and one for all rows does not."""
    usable = (errors.sigma > 0) & np.isfinite(errors.ratio) & ~np.asarray(errors.excused)
    z, along = (
        np.where(usable, x / errors.sigma, 0) for x in (errors.actual - errors.expected, errors.expected)
    )
    products, squares = (z * along).sum(axis=1), np.maximum(np.square(along).sum(axis=1), 1e-300)
    common = products.sum() ** 2 / squares.sum()
    gained = (np.square(products) / squares).sum() - common
    left = (np.square(z).sum() - (np.square(products) / squares).sum()) / max(1, usable.sum() - len(z))
    return bool(
        z.shape[1] > 1
        and left < 1.5
        and np.median(np.square(products) / squares) > 9
        and gained > max(3 * len(z) * max(left, 0.5) + 36, common / 5)
    )


def _least_ulps(evidence: Evidence, function: str, accepts: Callable[[Keys], bool]) -> int | None:
    if not _sample_passes(evidence, {function: _ULPS[-1]}):
        return None
    first = bisect_left(_ULPS, True, key=lambda ulps: _sample_passes(evidence, {function: ulps}))
    return next((ulps for ulps in _ULPS[first : first + 2] if accepts({function: ulps})), None)


def approximate_function(
    evidence: Evidence, accepts: Callable[[Keys], bool], is_unexplained: bool
) -> str | None:
    """A function of each element is named only if nothing else explains errors that are everywhere."""
    sample, used = evidence.subject.first_rows
    with np.errstate(all="ignore"):
        if not (errors := sample.errors(slice(0, sample.rows))) or measure(sample).passed:
            return None
        if by_row := _rows_have_own_factors(errors):
            suspects = [name for name in ("rsqrt", *["reciprocal"] * is_unexplained) if name in used]
        else:
            everywhere = (
                is_unexplained
                and errors.ratio.size >= _FEWEST
                and np.mean(errors.ratio.max(axis=1) > 0.5) > 0.5
            )
            suspects = [
                name for name in FUNCTIONS if name in used and everywhere and is_small_and_white(errors)
            ]
        for name in suspects:
            if ulps := _least_ulps(evidence, name, accepts):
                wider = _sample(evidence, {name: ulps}).errors(errors.rows)
                if by_row or (wider and advantage(errors, wider) > -DECISIVE):
                    return _advice(f"an approximate {name}", {name: ulps})
    return None


def lost_tail(evidence: Evidence, accepts: Callable[[Keys], bool]) -> str | None:
    """A function that is computed as a difference, as log(1 + x) is, has an absolute error."""
    sample, used = evidence.subject.first_rows
    names = [name for name in ("log", "exp", "tanh", "erf", "sin", "cos") if name in used]
    with np.errstate(all="ignore"):
        if not names or measure(sample).passed:
            return None
        for name in names:
            keys: Keys = {name: {"absolute": _ABSOLUTE}}
            if _sample_passes(evidence, keys) and accepts(keys):
                line = f"`arithmetic: {{{name}: {Accuracy(absolute=_ABSOLUTE)}}}`"
                remedy = f"if they do not matter, {line} would accept it{OR_A_BUG}"
                return f"the smallest results of {name} are lost, as in a difference: {remedy}"
    return None
