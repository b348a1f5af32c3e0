"""A folder of cann-bench: proto.yaml, cases.yaml and golden.py."""

from __future__ import annotations

import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from kernelgold.numerics.formats import Array, dtype_name
from kernelgold.numerics.tensors import Folder
from kernelgold.rank.calling import Shape, leaves, replaced, taken_by
from kernelgold.suites.cann_bench_rule import meets_rule
from kernelgold.suites.listed import Drawn, ListedRow, drawn_each, is_float, nth, uniform
from kernelgold.suites.task import Returned, Run, Task, loaded, unknown_keys
from kernelgold.suites.tensors import copied, dtype_of, shape_of
from kernelgold.system.encoding import read_text
from kernelgold.system.errors import ERRORS, Refusal

# The keys that are honoured, and then those that only describe.
_OPERATOR_KEYS = (
    *("inputs", "outputs", "schema", "precision_thresholds"),
    *(
        "name",
        "attrs",
        "category",
        "difficulty",
        "formula",
        "description",
        "shape_support",
        "note",
        "platform",
    ),
)
_TENSOR_KEYS = ("name", "description", "dtype", "shape", "optional", "required", "is_list", "note")
_INDEX_KEYS = ("input", "dim_attr", "keepdim_attr", "value_output", "value_reduce")
_CASE_KEYS = (
    *("case_id", "input_shape", "dtype", "attrs", "value_range"),
    *("operator", "note", "description", "baseline_perf_us", "t_hw_us"),
)
_EXTREMES = {"amax": np.max, "amin": np.min}


@dataclass(frozen=True)
class _PointsAt:
    """`index_gather`: an index is right if the input has the right value there."""

    source: str
    shape: Shape
    axis: int
    values: str  # an output, or one of the extremes

    def __call__(self, indices: Array, golden: Folder, outputs: Folder) -> Array:
        x = golden[f"{self.source}.bin"][:].reshape(self.shape)
        with np.errstate(all="ignore"):
            if self.values in _EXTREMES:
                wanted = _EXTREMES[self.values](x, self.axis, keepdims=True)
            else:
                wanted = outputs[f"{self.values}.bin"][:]
            shape = [-1 if axis == self.axis % x.ndim else size for axis, size in enumerate(x.shape)]
            places, wanted = indices.reshape(shape).astype(np.int64), wanted.reshape(shape)
            is_within = (places >= 0) & (places < x.shape[self.axis])
            found = np.take_along_axis(x, places * is_within, self.axis).astype(wanted.dtype)
            is_same = (found == wanted) | ((found != found) & (wanted != wanted))
        return np.asarray(is_within & is_same).reshape(indices.shape)


@dataclass(frozen=True, kw_only=True)
class _Row(ListedRow):
    file: Path
    function: str
    input_names: Sequence[str]  # as proto.yaml has them
    outputs: Sequence[Mapping[str, Any]]
    thresholds: Mapping[str, float]

    def draw(self, random: np.random.Generator, drawn: Drawn) -> Array:
        written = [end for end in drawn.values[:2] if end is not None]
        low, high = (written[0], written[-1]) if written else (0, 1 if is_float(drawn.dtype) else 100)
        if not is_float(drawn.dtype) or (math.isfinite(low) and math.isfinite(high)):
            return uniform(random, drawn, low, high)
        values = uniform(random, drawn, -1, 1)
        if math.isnan(low) or math.isnan(high):
            values[random.random(drawn.shape) < 0.5] = math.nan
        elif count := values.size and max(1, values.size // 20):
            values.reshape(-1)[:count], values.reshape(-1)[-count:] = -math.inf, math.inf
        return values

    def arguments(self, seed: int | None) -> dict[str, Any]:
        import torch

        def as_torch(array: Array | None) -> Any:
            if array is None or seed is not None:
                return array if array is None else copied(array, "torch")
            return torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), device="meta")

        tensors = {name: replaced(own, as_torch) for name, own in self.tensors(seed).items()}
        attributes, parameters = self.scaled_attributes(), inspect.signature(self.golden()).parameters
        if seed is not None and (rewrite := getattr(loaded(self.file), "get_input", None)):
            given = dict.fromkeys(self.input_names) | dict(
                zip(self.input_names, tensors.values(), strict=False)
            )
            made = rewrite(**taken_by(rewrite, attributes | given))
            names = _tensor_names(self.golden(), self.input_names)
            tensors = dict(zip(names, made if isinstance(made, list | tuple) else [made], strict=False))
        plain = {
            name: own
            for name, own in parameters.items()
            if own.kind not in (own.VAR_KEYWORD, own.VAR_POSITIONAL)
        }
        defaults = {name: own.default for name, own in plain.items() if own.default is not own.empty}
        given = (
            dict.fromkeys(_tensor_names(self.golden(), self.input_names)) | defaults | attributes | tensors
        )
        return {name: given[name] for name in plain if name in given}

    def golden(self) -> Callable[..., Any]:
        return self._named("")

    def _named(self, suffix: str) -> Callable[..., Any]:
        module = vars(loaded(self.file))
        function: Callable[..., Any] = module.get(self.function + suffix, module[self.function])
        return function

    def reference(self) -> Callable[..., Any]:
        return self._named("_oracle")

    def returned(self, results: Any, arguments: Mapping[str, Any]) -> list[Returned]:
        is_one_each = isinstance(results, list | tuple) and len(self.outputs) > 1
        parts, returned = results if is_one_each else [results], []
        for index, part in enumerate(parts):
            declared: Mapping[str, Any] = (
                self.outputs[index] if index < len(self.outputs) else {"name": f"output_{index}"}
            )
            rule, tensors = None, leaves(part)
            if how := declared.get("index_gather"):
                axis = {**self.attributes, **arguments}[how.get("dim_attr", "dim")]
                values = how.get("value_output") or how["value_reduce"]
                rule = _PointsAt(how["input"], shape_of(arguments[how["input"]]), axis, values)
            for number, own in enumerate(tensors):
                name = f"{declared['name']}_{number}" if isinstance(part, list | tuple) else declared["name"]
                is_judged = bool(rule) or declared.get("compare", True)
                returned.append(Returned(name, shape_of(own), dtype_of(own), is_judged=is_judged, rule=rule))
        return returned

    def accepts(self, index: int, actual: Array, run: Run) -> bool:
        wide = native = run(self._named("_bench"))[index]
        with suppress(*ERRORS):
            wide = run(self.reference(), in_float64=True)[index]
        return meets_rule(actual, wide, native, self.thresholds.get(actual.dtype.name))


def _tensor_names(function: Callable[..., Any], declared: Sequence[str]) -> Sequence[str]:
    parameters = inspect.signature(function).parameters
    return [name for name, own in parameters.items() if "Tensor" in str(own.annotation)] or declared


def _read_yaml(file: Path, key: str, kind: type, others: Sequence[str]) -> Any:
    try:
        content = yaml.load(read_text(file), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except yaml.YAMLError as error:
        raise Refusal(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
    if not (isinstance(content, dict) and isinstance(content.get(key), kind)):
        raise Refusal(f"{file} has no `{key}`")
    if problem := unknown_keys(file, content, (key, *others)):
        raise Refusal(problem)
    return content[key]


def _number(value: Any) -> Any:
    """YAML takes 1e-5 and inf for text."""
    with suppress(ValueError):
        return float(value) if isinstance(value, str) else value
    return value


def _operator_in(file: Path) -> dict[str, Any]:
    operator: dict[str, Any] = _read_yaml(file, "operator", dict, ("precision",))
    problems = [unknown_keys(file, operator, _OPERATOR_KEYS)]
    problems += [unknown_keys(file, own, _TENSOR_KEYS) for own in operator.get("inputs") or ()]
    for own in operator.get("outputs") or ():
        problems.append(unknown_keys(file, own, (*_TENSOR_KEYS, "compare", "index_gather")))
        problems.append(unknown_keys(file, how := own.get("index_gather") or {}, _INDEX_KEYS))
        if how and not (how.get("value_output") or how.get("value_reduce") in _EXTREMES):
            problems.append(f"{file}: index_gather needs a value_output, or the value_reduce amax or amin")
    if any(problems):
        raise Refusal(*filter(None, problems))
    return operator


def _inputs_in(
    case: Mapping[str, Any], golden: Callable[..., Any], declared: Sequence[str]
) -> dict[str, Any]:
    shapes, names = case.get("input_shape") or [], _tensor_names(golden, declared)
    shapes = [shapes] if isinstance(nth(shapes, 0), int) else shapes
    if len(shapes) > len(names):
        raise Refusal(f"it has {len(shapes)} shapes, and the golden takes {len(names)} tensors")
    inputs = dict(
        zip(names, drawn_each(shapes, case.get("dtype") or "float32", case.get("value_range")), strict=False)
    )
    parameters = inspect.signature(golden).parameters
    lists = [
        name
        for name, own in parameters.items()
        if re.match(r"(typing\.)?(Optional\[)?(typing\.)?[Ll]ist\[", str(own.annotation))
    ]
    return {name: [own] if name in lists and isinstance(own, Drawn) else own for name, own in inputs.items()}


def read(folder: Path, sheets: Sequence[Path]) -> Task:
    operator, file = _operator_in(folder / "proto.yaml"), folder / "golden.py"
    if not (schema := re.match(r"\s*(\w+)", str(operator.get("schema") or ""))):
        raise Refusal(f"{folder / 'proto.yaml'} has no `schema`, which names the golden's function")
    if not callable(golden := getattr(loaded(file), function := schema[1], None)):
        raise Refusal(f"{file} has no function {function}, which the schema names")
    if problem := unknown_keys(file, vars(loaded(file)).keys() & {"get_output"}, (), "hook"):
        raise Refusal(problem)
    declared, outputs = [own["name"] for own in operator.get("inputs") or ()], operator.get("outputs") or []
    thresholds = operator.get("precision_thresholds") or {}
    rows = []
    for index, case in enumerate(
        _read_yaml(cases := folder / "cases.yaml", "cases", list, ("operator", "level")), 1
    ):
        inputs, problem = {}, unknown_keys(cases, case, _CASE_KEYS)
        try:
            inputs = _inputs_in(case, golden, declared)
        except Refusal as refusal:
            problem = str(refusal)
        rows.append(
            _Row(
                name=str(case.get("case_id", index)),
                problem=problem,
                inputs=inputs,
                attributes={name: _number(value) for name, value in (case.get("attrs") or {}).items()},
                file=file,
                function=function,
                input_names=declared,
                outputs=[
                    {key: own[key] for key in ("name", "compare", "index_gather") if key in own}
                    for own in outputs
                ],
                thresholds={dtype_name(name): float(own) for name, own in thresholds.items()},
            )
        )
    return Task(rows=rows, arrays="torch", solution=function, timed=f"{file}:{function}")
