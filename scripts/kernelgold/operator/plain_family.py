"""A whole family from a plain function and the declarations of its tensors."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from kernelgold.numerics.formats import FORMATS
from kernelgold.numerics.tensors import Tensor
from kernelgold.operator.declarations import Declaration
from kernelgold.operator.family import Case, Family, Work
from kernelgold.operator.field import Field, Value
from kernelgold.operator.formula import Formula
from kernelgold.operator.inputs import ALL_PROFILES, completed, profiled
from kernelgold.operator.output import Chosen, Output, Rule
from kernelgold.system.errors import Refusal, unknown


def _gradients(
    names: Sequence[str],
    given: Sequence[Declaration],
    made: Sequence[Declaration],
    rules: Mapping[str, Rule | None],
    arrays: str,
) -> tuple[list[Declaration], list[Declaration]]:
    """The inputs and the outputs that they add."""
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
        if name in rules:
            raise Refusal(f"{name} is changed in place, so it has no gradient: give the output another name")
    for name in (name for name, rule in rules.items() if isinstance(rule, Chosen)):
        raise Refusal(f"`gradients` cannot follow the rule Chosen: have the reference return {name} itself")
    incoming = [own.gradient() for own in made if own.is_differentiable and own.name not in inputs]
    outgoing = [inputs[name].gradient() for name in dict.fromkeys(names)]
    if not incoming:
        raise Refusal("`gradients` needs an output of floats")
    for name in (own.name for own in (*incoming, *outgoing) if own.name in (*inputs, *rules)):
        raise Refusal(f"`gradients` adds the tensor {name}, so do not declare it")
    return incoming, outgoing


def family_of(
    function: Callable[..., Any],
    inputs: Mapping[str, str],
    outputs: Mapping[str, str | tuple[str, Rule]],
    *,
    arrays: str = "numpy",
    gradients: Sequence[str] = (),
    **members: Any,
) -> Family:
    """The family whose reference this is. docs/adding-an-operator.md describes it."""
    given = [Declaration.read(name, text) for name, text in inputs.items()]
    rules = {name: None if isinstance(own, str) else own[1] for name, own in outputs.items()}
    made = [Declaration.read(name, own if isinstance(own, str) else own[0]) for name, own in outputs.items()]
    for declared in (declared for declared in made if declared.range):
        raise Refusal(f"{declared.name} is an output, and only an input can have a range")
    incoming, outgoing = _gradients(gradients, given, made, rules, arrays) if gradients else ([], [])
    given, made = given + incoming, made + outgoing
    bounds = list(dict.fromkeys(bound for declared in given for bound in declared.bounds))
    for bound in (bound for bound in bounds if bound in inputs or bound in outputs):
        raise Refusal(f"a range names the tensor {bound}, and its bounds must be numbers or fields")
    sizes = list(dict.fromkeys(size for declared in (*given, *made) for size in declared.sizes))
    defaults: dict[str, Value] = {
        name: parameter.default
        for name, parameter in inspect.signature(function).parameters.items()
        if isinstance(parameter.default, int | float) and name not in inputs
    }
    fields = [
        *map(Field, sizes),
        *(Field(bound) for bound in bounds if bound not in defaults),
        *(
            Field(name, value, minimum=min(1, value) if type(value) is int else 1)
            for name, value in defaults.items()
            if name not in sizes
        ),
        Field("dtype", "float32", tuple(FORMATS)),
        Field("seed", 0, minimum=0),
        Field("inputs", "normal", ALL_PROFILES),
    ]
    by_name = {field.name: field for field in (*fields, *members.pop("fields", ()))}
    name = members.pop("name", function.__name__)
    generate, constraints = members.pop("generate", None), members.pop("constraints", lambda case: ())
    optional = [
        f"{declared.name}.bin" for declared in given if declared.range or declared in incoming or not generate
    ]

    def tensors(case: Case) -> list[Tensor]:
        return [declared.tensor(case) for declared in given]

    def outputs_of(case: Case) -> Iterator[Output]:
        by_indices = {f"{declared.name}.bin": declared.name for declared in made}
        for declared in made:
            rule = rules.get(declared.name)
            reference = by_indices.get(rule.indices) if isinstance(rule, Chosen) else declared.name
            yield Output(declared.tensor(case), reference=reference, rule=rule)

    usual: dict[str, Any] = {
        "pattern": "_".join(
            [name, *(f"{size}_{{{size}}}" for size, field in by_name.items() if field.default is None)]
        ),
        "tensors": tensors,
        "generate": partial(profiled, lambda case: completed(generate, case, tensors(case), optional)),
        "constraints": lambda case: [
            *constraints(case),
            *(problem for declared in given for problem in declared.problems(case)),
        ],
        "outputs": outputs_of,
        "reference": Formula(function, arrays),
        "probes": ["inputs"],
        "work": lambda case: Work(sum(declared.tensor(case).nbytes for declared in (*given, *made)), "byte"),
    }
    rounding = {"accumulate": "float32", "output": "dtype", **members.pop("rounding", {})}
    return Family(name=name, fields=list(by_name.values()), rounding=rounding, **usual | members)
