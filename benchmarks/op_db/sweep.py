"""One operator's right and faulty outputs, before the verdict."""

import copy
import random
import re
import traceback
import warnings
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from kernelgold.system.errors import Refusal
from kernelgold.testing import judge

DTYPES = (torch.float32, torch.float16, torch.bfloat16)
# The worst first. The first three must never happen.
OUTCOMES = ("accepted", "crashed", "rejected", "refused", "inconclusive", "right")
NEVER = OUTCOMES[:3]
_MOST_ELEMENTS = 1 << 17


class Outcome(NamedTuple):
    kind: str
    detail: str = ""
    is_measured: bool = False


def exceptions() -> dict[str, str]:
    """The operators that may be refused or inconclusive, with the reason."""
    lines = Path(__file__).with_name("exceptions.txt").read_text().splitlines()
    groups = (line.partition(": ") for line in lines if line and not line.startswith("#"))
    return {name: reason for reason, _, names in groups for name in names.split()}


def _call(operator: Any, *args: Any, **options: Any) -> list[torch.Tensor]:
    returned = tree_leaves(operator.op(*args, **options))
    return [torch.as_tensor(one) for one in returned if one is not None]


def _is_random(operator: Any) -> bool:
    """op_db seeds such an operator, and puts the generator back afterwards."""

    class Watch(TorchDispatchMode):  # type: ignore[misc]
        has_drawn = False

        def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), options: Any = None) -> Any:
            before, result = torch.get_rng_state(), function(*args, **options or {})
            self.has_drawn |= not before.equal(torch.get_rng_state())
            return result

    samples = list(operator.sample_inputs("cpu", torch.float32))
    with Watch() as watch:
        for sample in samples:
            _call(operator, sample.input, *sample.args, **sample.kwargs)
    return bool(watch.has_drawn)


@cache
def operators() -> dict[str, Any]:
    """Those that take float32 on the CPU. A name may still turn out to be that of a random one."""
    with warnings.catch_warnings(action="ignore"):
        from torch.testing._internal.common_methods_invocations import op_db

    return {
        one.full_name: one
        for one in op_db
        if torch.float32 in one.supported_dtypes("cpu") and not one.has_nondeterministic_output
        if "empty" not in one.name and not one.name.startswith("jiterator")
    }


def _spoiled(outputs: list[torch.Tensor], gives_places: bool) -> Iterator[tuple[str, list[torch.Tensor]]]:
    """Each output with one element wrong, and with all of them."""
    for at, output in enumerate(outputs):
        if not output.numel() or output.layout != torch.strided:
            continue
        flat, faults = output.resolve_conj().flatten().clone(), {}
        if flat.is_floating_point() or flat.is_complex():
            sizes = (flat.to(torch.cdouble) if flat.is_complex() else flat.double()).abs().nan_to_num(0, 0)
            if sizes.max() > 1e-3:
                faults["15% too small"] = flat * 0.85
                flat[sizes.argmax()] *= 0.75
            else:
                flat[sizes.argmax()] = 100
        else:
            whole = flat.view(torch.int64) if flat.dtype == torch.uint64 else flat
            if gives_places and flat.dtype == torch.int64:  # any other place might hold an equal value
                whole[0] = _MOST_ELEMENTS
            else:
                whole[0] ^= True
        for name, wrong in (faults | {"with one wrong element": flat}).items():
            yield f"output {at} {name}", [*outputs[:at], wrong.reshape(output.shape), *outputs[at + 1 :]]


def _copy(arg: Any) -> Any:
    """With its whole storage, which a few operators read."""
    return copy.deepcopy(arg) if torch.is_tensor(arg) and arg.layout == torch.strided else arg


def _without_overflows(outputs: list[torch.Tensor], reference: Any, *given: Any) -> list[torch.Tensor]:
    """A NaN or an infinity of torch's 16-bit code is no right output, if float32 gives a number there."""
    args, options = tree_map(lambda x: x.float() if getattr(x, "dtype", None) in DTYPES else x, given)
    wide = (x.to(own.dtype) for x, own in zip(reference(*args, **options), outputs, strict=True))
    return [own.where(own.isfinite(), x) for x, own in zip(wide, outputs, strict=True)]


def _judged(operator: Any, sample: Any) -> Outcome:
    def arguments() -> tuple[Any, Any]:
        given: tuple[Any, Any] = tree_map(_copy, ((sample.input, *sample.args), sample.kwargs))
        return given

    def verdict(outputs: list[torch.Tensor]) -> Any:
        args, options = arguments()
        return judge(outputs, reference, *args, **options)

    reference, (args, options) = partial(_call, operator), arguments()
    if not (outputs := reference(*args, **options)):
        return Outcome("right")
    if not all(x.isfinite().all() for x in outputs if x.layout == torch.strided):
        outputs = _without_overflows(outputs, reference, args, options)
    try:
        right = verdict(outputs)
        if right.status == "FAIL":
            return Outcome("rejected", str(right))
        for fault, wrong in _spoiled(outputs, bool(re.search("arg|sort$|topk|^m(ax|in)$", operator.name))):
            if verdict(wrong).passed:
                return Outcome("accepted", fault)
    except Exception as error:
        is_refusal = type(error) is ValueError and isinstance(error.__context__, Refusal)
        return Outcome("refused", str(error)) if is_refusal else Outcome("crashed", traceback.format_exc())
    is_measured = any(note.startswith("measured") for note in right.as_dict()["notes"])
    return Outcome("right", "", is_measured) if right.passed else Outcome("inconclusive", str(right))


def _size(sample: Any) -> int:
    leaves = tree_leaves((sample.input, sample.args, sample.kwargs))
    return sum(one.numel() for one in leaves if torch.is_tensor(one))


def sweep(name: str, seed: int, samples: int) -> Outcome | None:
    """The worst outcome on so many samples of each dtype. None for a random operator."""
    operator, outcomes = operators()[name], []
    with warnings.catch_warnings(action="ignore"):
        if _is_random(operator):
            return None
        for dtype in (dtype for dtype in DTYPES if dtype in operator.supported_dtypes("cpu")):
            torch.manual_seed(seed)
            made = operator.sample_inputs("cpu", dtype, set_seed=False)
            own = [pair for pair in enumerate(made) if _size(pair[1]) <= _MOST_ELEMENTS]
            for at, sample in random.Random(f"{seed} {name} {dtype}").sample(own, min(samples, len(own))):
                outcome = _judged(operator, sample)
                outcomes.append(outcome._replace(detail=f"{dtype}, sample {at}: {outcome.detail}"))
    worst = min(outcomes, key=lambda outcome: OUTCOMES.index(outcome.kind), default=Outcome("right"))
    return worst._replace(is_measured=any(outcome.is_measured for outcome in outcomes))
