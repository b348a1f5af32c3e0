"""The verdict for any test suite, and a way to save a call's tensors. Neither needs a workspace."""

from __future__ import annotations

import inspect
import os
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial, wraps
from pathlib import Path
from types import TracebackType
from typing import Any, ParamSpec

import numpy as np

from kernelgold.checking.criteria import Criteria, with_intermediates
from kernelgold.formulas.aliases import refuse_shared_memory
from kernelgold.formulas.holdings import is_array, is_torch
from kernelgold.numerics.arithmetic import DEVICE_DEFAULTS, IEEE
from kernelgold.operator.capture_files import write_capture
from kernelgold.rank.call import guards_named, layouts_named
from kernelgold.rank.gradients import recording
from kernelgold.system.errors import Refusal
from kernelgold.trial.gradient_calls import GradientCalls, wanted_of
from kernelgold.trial.guarded_call import GuardedCall
from kernelgold.trial.plain_call import PlainCall, as_array, call_with, in_memory, leaves_of, matched
from kernelgold.trial.trial import Run, run_trial, with_layout
from kernelgold.trial.verdict import Verdict

__all__ = ["Verdict", "assert_kernel", "assert_right", "capture", "judge"]
__tracebackhide__ = True

_Parameters = ParamSpec("_Parameters")


def _users_frames(frames: TracebackType | None) -> TracebackType | None:
    kept = None
    for frame, line in reversed(list(traceback.walk_tb(frames))):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("kernelgold", "contextlib"):
            kept = TracebackType(kept, frame, frame.f_lasti, line)
    return kept


def _for_tests(check: Callable[_Parameters, Verdict]) -> Callable[_Parameters, Verdict]:
    """An error shows the lines of the test, its kernel and its reference. A fault of ours shows ours."""

    @wraps(check)
    def call(*args: _Parameters.args, **keywords: _Parameters.kwargs) -> Verdict:
        try:
            verdict = check(*args, **keywords)
        except Refusal as refusal:
            raise ValueError(str(refusal)).with_traceback(_users_frames(refusal.__traceback__)) from None
        except Exception as error:
            *_, (last, _) = traceback.walk_tb(frames := error.__traceback__)
            is_wrong_call = last.f_code is call_with.__code__
            error.with_traceback(_users_frames(frames) or (None if is_wrong_call else frames))
            raise
        if plugin := sys.modules.get("kernelgold.pytest_plugin"):
            plugin.checks.append((verdict.status, verdict.score, verdict.resolution))
        return Verdict(verdict.record)

    return call


def _options(reference: Callable[..., Any], keywords: dict[str, Any], *names: str) -> dict[str, Any]:
    """Take ours out of `keywords`. One that the reference names is its own."""
    theirs: Any = ()
    with suppress(TypeError, ValueError):
        theirs = inspect.signature(reference).parameters
    ours = [name for name in (*names, "arithmetic", "intermediates", "resolves") if name not in theirs]
    ours += ["arithmetic"] if isinstance(keywords.get("arithmetic"), Mapping) else []
    return {name: keywords.pop(name) for name in ours if name in keywords}


def _criteria(options: Mapping[str, Any], arrays: Any) -> Criteria:
    """The device of the first array that is on a card picks the defaults of `arithmetic`."""
    device = next((x.device.type for x in arrays if is_torch(x) and x.device.type != "cpu"), "cpu")
    if (resolves := options.get("resolves")) is not None and not (
        isinstance(resolves, int | float) and 0 < resolves <= 1
    ):
        raise Refusal(f"`resolves` is an error of scale, such as 0.01 for 1%, and cannot be {resolves!r}")
    arithmetic = DEVICE_DEFAULTS.get(device, IEEE).declaring(options.get("arithmetic") or {})
    return Criteria(
        arithmetic=with_intermediates(arithmetic, options.get("intermediates")), resolves=resolves
    )


def _asserted(verdict: Verdict) -> Verdict:
    if not verdict.passed:
        raise AssertionError(str(verdict))
    return verdict


@_for_tests
def judge(actual: Any, reference: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Verdict:
    """Whether `actual` is a right kernel's `reference(*arguments, **keywords)`.

    `actual` is a tensor or an array, or a tuple or mapping of them. `arithmetic`, `intermediates`
    and `resolves` are ours.
    """
    results = leaves_of(actual)
    if not results or not all(is_array(one) or isinstance(one, np.generic) for one in results.values()):
        raise TypeError("the first argument must be a tensor or an array, or a tuple or mapping of them")
    criteria = _criteria(_options(reference, keywords), results.values())
    args = dict[Any, Any]([*enumerate(arguments), *keywords.items()])
    inputs = list(filter(is_array, args.values())) or results.values()

    def by_name(own: Any) -> dict[str, Any]:
        return leaves_of(call_with(reference, own))

    golden = PlainCall(by_name, args, "torch" if any(map(is_torch, inputs)) else "numpy").golden()
    outputs = in_memory({name: as_array(one) for name, one in results.items()})
    verdict = run_trial(golden, lambda _: Run(outputs), criteria)
    if verdict.files and verdict.status != "INCONCLUSIVE":
        refuse_shared_memory(results, reference, lambda own: matched(by_name(own), list(results)), args)
    return verdict


def assert_right(actual: Any, reference: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Verdict:
    """As `judge`, but it raises AssertionError unless the verdict is PASS."""
    return _asserted(judge(actual, reference, *arguments, **keywords))


def _in_layouts(call: GuardedCall, criteria: Criteria, layouts: Sequence[str], when: str = "") -> Verdict:
    golden = call.golden()
    verdict = run_trial(golden, partial(call.run, "", when), criteria)
    for layout in call.layouts_among(layouts) if verdict.passed else ():
        if not (own := run_trial(golden, partial(call.run, layout, with_layout(layout)), criteria)).passed:
            return own
        verdict.record["guards"].setdefault("layouts", []).append(layout)
    return verdict


def _with_gradients(forward: GuardedCall, criteria: Criteria, layouts: Sequence[str]) -> Verdict:
    wanted = wanted_of(forward)
    if not (verdict := _in_layouts(forward, criteria, ())).passed:
        return verdict
    calls = GradientCalls(forward, wanted)
    if not (verdict := _in_layouts(calls.at_random(), criteria, layouts)).passed:
        return verdict
    # A constant makes some gradients zero, as softmax's. The random one has shown that the check is sharp.
    broadcast = _in_layouts(calls.broadcast(), criteria, (), "with a broadcast incoming gradient")
    verdict.record["guards"].setdefault("layouts", []).append("broadcast")
    return verdict if broadcast.status in ("PASS", "INCONCLUSIVE") else broadcast


@_for_tests
def _judge_kernel(
    kernel: Callable[..., Any], reference: Callable[..., Any], arguments: Any, keywords: dict[str, Any]
) -> Verdict:
    if not (callable(kernel) and callable(reference)):
        raise TypeError("assert_kernel takes two functions first; for an output, use assert_right")
    options = _options(reference, keywords, "guards", "layouts", "gradients")
    guards, layouts = guards_named(options.get("guards", True)), layouts_named(options.get("layouts") or ())
    if not isinstance(gradients := options.get("gradients", False), bool):
        raise Refusal(f"`gradients` is True or False, not {gradients!r}: requires_grad says which are judged")
    with recording() if gradients and "torch" in sys.modules else nullcontext():
        call = GuardedCall(kernel, reference, dict([*enumerate(arguments), *keywords.items()]), guards)
        criteria = _criteria(options, call.inputs.values())
        return (_with_gradients if gradients else _in_layouts)(call, criteria, layouts)


def assert_kernel(
    kernel: Callable[..., Any], reference: Callable[..., Any], /, *arguments: Any, **keywords: Any
) -> Verdict:
    """Call `kernel` as `reference` is called, several times on guarded copies. It must be right.

    An input that the reference changes is an output. It also takes `guards` and `layouts`, and
    `gradients=True`, which judges the gradient of each argument that has requires_grad.
    """
    return _asserted(_judge_kernel(kernel, reference, arguments, keywords))


def capture(path: str | os.PathLike[str], /, **arguments: Any) -> None:
    """Save a call's arguments as safetensors, for a config's `captures`. Numbers and flags become fields."""
    tensors = {name: as_array(arg) for name, arg in arguments.items() if is_array(arg)}
    values = {name: arg for name, arg in arguments.items() if name not in tensors and arg is not None}
    for name in (name for name, arg in values.items() if not isinstance(arg, int | float | str | np.generic)):
        raise TypeError(
            f"{name} is a {type(values[name]).__name__}, and only tensors, numbers and words can be saved"
        )
    write_capture(Path(path), tensors, {name: str(arg) for name, arg in values.items()})
