"""A whole family from a plain function and the declarations of its tensors."""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

from kernelgold.numerics.formats import FORMATS, Array
from kernelgold.numerics.profiles import SPECIAL
from kernelgold.numerics.tensors import Tensor
from kernelgold.operator.declarations import Declaration
from kernelgold.operator.family import Case, Family, Work
from kernelgold.operator.field import Field, Value
from kernelgold.operator.formula import Formula
from kernelgold.operator.inputs import ALL_PROFILES, completed, profiled
from kernelgold.operator.output import Chosen, Output, Rule
from kernelgold.rank.function import error_line, load_function
from kernelgold.system.errors import ERRORS, Refusal, unknown


def _require_differentiable(names: Sequence[str], given: Sequence[Declaration], arrays: str) -> None:
    inputs = {declared.name: declared for declared in given}
    if isinstance(names, str | bool):
        raise Refusal(f"`gradients` is a list of inputs, such as {list(inputs)[:1]}, and not {names!r}")
    if arrays != "torch":
        raise Refusal('`gradients` needs autograd: write the reference in torch, and give arrays="torch"')
    for name in names:
        if name not in inputs:
            raise Refusal(f"`gradients` names an {unknown('input', name, inputs)}")
        if not inputs[name].is_differentiable:
            raise Refusal(f"{name} is {inputs[name].dtype}, so it has no gradient")


def _with_gradients(
    names: Sequence[str],
    given: Sequence[Declaration],
    made: Sequence[Declaration],
    rules: Mapping[str, Rule | None],
) -> tuple[list[Declaration], list[Declaration]]:
    """The inputs and the outputs, with those that the gradients of `names` add."""
    inputs, outputs = {own.name: own for own in given}, [own.name for own in made]
    if not names:
        return list(given), list(made)
    for name in (name for name in names if name in outputs):
        raise Refusal(f"{name} is changed in place, so it has no gradient: give the output another name")
    for name in (name for name, rule in rules.items() if isinstance(rule, Chosen)):
        raise Refusal(f"`gradients` cannot follow the rule Chosen: have the reference return {name} itself")
    incoming = [own.gradient() for own in made if own.is_differentiable and own.name not in inputs]
    outgoing = [inputs[name].gradient() for name in dict.fromkeys(names)]
    if not incoming:
        raise Refusal("`gradients` needs an output of floats")
    for name in (own.name for own in (*incoming, *outgoing) if own.name in (*inputs, *outputs)):
        raise Refusal(f"`gradients` adds the tensor {name}, so do not declare it")
    return [*given, *incoming], [*made, *outgoing]


@cache
def _once(function: str, source: bytes) -> Callable[..., Any]:
    return load_function(function, ())


def loaded(function: str) -> Callable[..., Any]:
    """From FILE.py:NAME or module:NAME."""
    where, _, name = function.rpartition(":")
    try:
        if where.endswith(".py"):
            return _once(f"{os.path.abspath(where)}:{name}", Path(where).read_bytes())
        return load_function(function, ())
    except Refusal:
        raise
    except ERRORS as error:
        raise Refusal(f"{function} cannot be loaded: {error_line(error)}") from None


def family_of(
    function: Callable[..., Any] | str,
    inputs: Mapping[str, str],
    outputs: Mapping[str, str | tuple[str, Rule]] | None = None,
    *,
    arrays: str = "numpy",
    gradients: Sequence[str] = (),
    **members: Any,
) -> Family:
    """The family whose reference this is. docs/references.md describes it."""
    reference, is_declared = loaded(function) if isinstance(function, str) else function, outputs is not None
    given, outputs = [Declaration.read(name, text) for name, text in inputs.items()], outputs or {}
    rules = {name: None if isinstance(own, str) else own[1] for name, own in outputs.items()}
    made = [Declaration.read(name, own if isinstance(own, str) else own[0]) for name, own in outputs.items()]
    for declared in (declared for declared in made if declared.range):
        raise Refusal(f"{declared.name} is an output, and only an input can have a range")
    if gradients:
        _require_differentiable(gradients, given, arrays)
    fixed = _with_gradients(gradients, given, made, rules) if is_declared else None
    bounds = list(dict.fromkeys(bound for declared in given for bound in declared.bounds))
    for bound in (bound for bound in bounds if bound in inputs or bound in outputs):
        raise Refusal(f"a range names the tensor {bound}, and its bounds must be numbers or fields")
    sizes = list(dict.fromkeys(size for declared in (*given, *made) for size in declared.sizes))
    defaults: dict[str, Value] = {
        name: parameter.default
        for name, parameter in inspect.signature(reference).parameters.items()
        if isinstance(parameter.default, int | float) and name not in inputs
    }
    fields = [
        *(Field(size, minimum=0) for size in sizes),
        *(Field(bound) for bound in bounds if bound not in (*defaults, *sizes)),
        *(
            Field(name, value, minimum=min(1, value) if type(value) is int else 1)
            for name, value in defaults.items()
            if name not in sizes
        ),
        Field("dtype", "float32", tuple(FORMATS)),
        Field("seed", 0, minimum=0),
        Field("inputs", "normal", (*ALL_PROFILES, SPECIAL)),
    ]
    by_name = {field.name: field for field in (*fields, *members.pop("fields", ()))}
    name = members.pop("name", None) or reference.__name__
    generate, constraints = members.pop("generate", None), members.pop("constraints", lambda case: ())
    if generate and not is_declared:
        raise Refusal("a family with its own `generate` must declare its outputs")

    @lru_cache(1 << 12)
    def declarations(case: Case) -> tuple[list[Declaration], list[Declaration]]:
        if fixed:
            return fixed
        from kernelgold.operator.returned import returned_by

        return _with_gradients(gradients, given, returned_by(reference, arrays, given, case), {})

    def inputs_of(case: Case) -> list[Declaration]:
        return (fixed or declarations(case))[0] if gradients else given

    def tensors(case: Case) -> list[Tensor]:
        return [declared.tensor(case) for declared in inputs_of(case)]

    def generated(case: Case) -> Iterator[Mapping[str, Array]]:
        optional = [own for own in inputs_of(case) if own.range or own not in given or not generate]
        return completed(generate, case, tensors(case), [f"{own.name}.bin" for own in optional])

    def work(case: Case) -> Work:
        return Work(
            sum(own.tensor(case).nbytes for part in fixed or declarations(case) for own in part), "byte"
        )

    def outputs_of(case: Case) -> Iterator[Output]:
        made = (fixed or declarations(case))[1]
        by_indices = {f"{declared.name}.bin": declared.name for declared in made}
        for declared in made:
            rule = rules.get(declared.name)
            result = by_indices.get(rule.indices) if isinstance(rule, Chosen) else declared.name
            yield Output(declared.tensor(case), reference=result, rule=rule)

    usual: dict[str, Any] = {
        "pattern": "_".join(
            [name, *(f"{size}_{{{size}}}" for size, field in by_name.items() if field.default is None)]
        ),
        "tensors": tensors,
        "generate": partial(profiled, generated),
        "constraints": lambda case: [
            *constraints(case),
            *(problem for declared in given for problem in declared.problems(case)),
        ],
        "outputs": outputs_of,
        "reference": Formula(reference, arrays),
        "probes": ["inputs"],
        "work": work,
    }
    output = "dtype" if is_declared else "float32"  # each then rounds to its own dtype alone
    rounding = {"accumulate": "float32", "output": output, **members.pop("rounding", {})}
    return Family(name=name, fields=list(by_name.values()), rounding=rounding, **usual | members)
