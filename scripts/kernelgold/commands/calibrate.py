"""`kernelgold calibrate`: what a device's arithmetic does, from a few torch operations made to show it."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelgold.machine.cards import card_pool, lease_cards
from kernelgold.machine.hardware import chip_name
from kernelgold.machine.torch_loading import load_torch
from kernelgold.numerics.arithmetic import ULP, Accuracy
from kernelgold.numerics.formats import FORMATS, Array, numpy_dtype
from kernelgold.system.errors import Refusal, unknown

# Runs a function of torch tensors on the device, and gives its result in float64.
Run = Callable[..., Array]
_COPIES = 256  # of each crafted number, so that the vector unit gets it and not a scalar tail
_SAMPLES = 1 << 18
_MARGIN = 1.1  # for the arguments that were not sampled


@dataclass(frozen=True)
class Probe:
    """One operation, and whether it shows the behaviour. That is None if the device refuses it."""

    what: str
    shows: bool | None


def _cast_to(name: str) -> Callable[[Any], Any]:
    import torch

    return lambda x: x.to(getattr(torch, name))


def _filled(value: float, name: str) -> Array:
    return np.full(_COPIES, value).astype(numpy_dtype(name))


def _probe(what: str, shows: Callable[[], Any]) -> Probe:
    try:
        return Probe(what, bool(np.any(shows())))
    except RuntimeError:  # such as bfloat16 on a chip that has none
        return Probe(what, None)


def _subnormals(run: Run) -> Iterator[Probe]:
    for name, format in FORMATS.items():
        tiny, quarter = _filled(format.tiny, name), _filled(0.25, name)
        yield _probe(f"a {name} product", lambda: run(lambda a, b: a * b, tiny, quarter) == 0)  # noqa: B023
    small = FORMATS["float16"].tiny / 4
    yield _probe("the cast to float16", lambda: run(_cast_to("float16"), _filled(small, "float32")) == 0)
    yield _probe("exp", lambda: run(lambda x: x.exp(), _filled(-95, "float32")) == 0)
    a, b = _filled(small, "float16").reshape(16, 16), _filled(1024, "float16").reshape(16, 16)
    yield _probe("a float16 matmul's operand", lambda: run(lambda a, b: a @ b, a, b) == 0)


def _ties(run: Run) -> Iterator[Probe]:
    """1 is even, so IEEE rounds the tie just above it down."""
    for name in ("float16", "bfloat16"):
        tie = _filled(1 + FORMATS[name].unit, "float32")
        yield _probe(f"the cast to {name}", lambda: run(_cast_to(name), tie) > 1)  # noqa: B023
    for name, format in FORMATS.items():
        one, half_step = _filled(1, name), _filled(format.unit, name)
        yield _probe(f"a {name} sum", lambda: run(lambda a, b: a + b, one, half_step) > 1)  # noqa: B023


def _overflow(run: Run) -> Iterator[Probe]:
    yield _probe(
        "the cast to float16", lambda: np.isfinite(run(_cast_to("float16"), _filled(1e5, "float32")))
    )
    for name, format in FORMATS.items():
        large = _filled(format.largest / 2, name)
        yield _probe(f"a {name} product", lambda: np.isfinite(run(lambda x: x * x, large)))  # noqa: B023


def _infinities(run: Run) -> Iterator[Probe]:
    for name in ("float32", "float16"):
        one, zero = _filled(1, name), _filled(0, name)
        for what, top in (("1 / 0", one), ("0 / 0", zero)):
            yield _probe(f"{what} in {name}", lambda: np.isfinite(run(lambda a, b: a / b, top, zero)))  # noqa: B023


def _accumulator(run: Run) -> Iterator[Probe]:
    """Positive products, of which the last term takes nearly all back, so that a float16 result shows the
    accumulator's last bits. Rounding leaves errors of both signs, and truncation only losses."""
    random, size, k = np.random.default_rng(0), 128, 1024
    a, b = (random.uniform(0.5, 1, shape).astype(np.float16) for shape in ((size, k), (k, size)))
    a[:, -1], b[-1] = -24, 24  # 0.75² × k

    def loses() -> bool:
        errors = run(lambda a, b: a @ b, a, b) - a.astype(np.float64) @ b.astype(np.float64)
        return bool(errors.mean() < -10 * errors.std() / size)

    yield _probe("a float16 matmul", loses)


def _accuracy(run: Run, function: str, arguments: Array, exact: Callable[[Array], Array]) -> Accuracy:
    x = arguments.astype(np.float32)
    relative = np.abs(run(lambda x: getattr(x, function)(), x) / exact(x.astype(np.float64)) - 1).max()
    if not np.isfinite(relative):
        raise Refusal(
            f"{function} gave NaN or infinity for ordinary float32 numbers, so the device is not working"
        )
    return Accuracy(math.ceil(_MARGIN * relative / ULP))


def _verdict_line(key: str, value: str, probes: list[Probe]) -> str:
    if all(probe.shows is None for probe in probes):
        raise Refusal(
            f"the device refuses every operation that would show its {key}: {probes[0].what}, for one"
        )
    seen, refused = ([probe.what for probe in probes if probe.shows is shows] for shows in (True, None))
    evidence = (
        f"seen in {', '.join(seen)}"
        if seen
        else f"in {len(probes) - len(refused)} of {len(probes)} operations"
    )
    return f"{key:<12} {value:<10} {evidence}" + (
        f"; the device refuses {', '.join(refused)}" if refused else ""
    )


def calibrate(run: Run) -> Iterator[str]:
    """The lines to print. The last is the config's."""
    keys: dict[str, object] = {}
    for key, value, probes in (
        ("subnormals", "flushed", list(_subnormals(run))),
        ("accumulator", "truncates", list(_accumulator(run))),
        ("ties", "away", list(_ties(run))),
        ("overflow", "clamps", list(_overflow(run))),
    ):
        if key == "overflow" and (replaced := [probe for probe in _infinities(run) if probe.shows]):
            value, probes = "saturates", probes + replaced
        keys[key] = value if any(probe.shows for probe in probes) else "ieee"
        yield _verdict_line(key, str(keys[key]), probes)
    random = np.random.default_rng(0)
    for function, arguments, exact in (
        ("exp", random.uniform(-30, 10, _SAMPLES), np.exp),
        ("rsqrt", np.exp(random.uniform(-20, 20, _SAMPLES)), lambda x: x**-0.5),
        ("reciprocal", np.exp(random.uniform(-20, 20, _SAMPLES)), np.reciprocal),
    ):
        accuracy = _accuracy(run, function, arguments, exact)
        if function != "reciprocal" or accuracy.ulps > 2:  # it widens every division
            keys[function] = accuracy
        bits = -math.log2(max(accuracy.ulps, 0.5) * ULP)
        yield f"{function:<12} within {accuracy.ulps:,.0f} ulps of float32, which is {bits:.1f} bits"
    yield ""
    yield f"arithmetic: {{{', '.join(f'{key}: {value}' for key, value in keys.items())}}}"


def run_calibrate(kind: str, card: int | None) -> int:
    if kind == "cpu" and card is not None:
        raise Refusal("--card is for the devices npu and cuda")
    runtime = load_torch(kind, f"calibrate --device {kind}")
    from kernelgold.machine.torch_device import Device, download

    with ExitStack() as stack:
        index, where = 0, ""
        if kind != "cpu":
            # torch has found cards even if npu-smi or nvidia-smi cannot.
            pool = card_pool(kind, None, os.environ) or card_pool(
                kind, range(runtime.device_count()), os.environ
            )
            if not (chosen := [own for own in pool if card in (None, own.id)]):
                raise Refusal(unknown(f"{kind} card", card, (own.id for own in pool)))
            (leased,) = stack.enter_context(lease_cards(kind, chosen, 1)).cards
            index, where = leased.index, f", card {leased.id}"
        (device := Device(kind, index, runtime)).select()

        def run(function: Callable[..., Any], *arrays: Array) -> Array:
            return download(function(*map(device.upload, arrays))).astype(np.float64)

        print(f"torch's operators on {kind} ({chip_name(kind)}{where}). A kernel may use others.\n")
        for line in calibrate(run):
            print(line, flush=True)
    return 0
