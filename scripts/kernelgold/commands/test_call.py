"""The words of `kernelgold test`, as the operator file and the config of a workspace."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from kernelgold.families import BUILT_IN, RESERVED
from kernelgold.machine.environment import named_file
from kernelgold.operator.declarations import Declaration
from kernelgold.operator.plain_family import loaded
from kernelgold.system.errors import Refusal, unknown

_RANGE = re.compile(r"\s*(\S*?)\s*\.\.\s*(\S*)\s*")
_PATH_KEYS = ("source", "setup", "watch", "library_path")


def pairs_in(words: Sequence[str], what: str, example: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for word in words:
        name, equals, text = (part.strip() for part in word.partition("="))
        if not (equals and name and text):
            raise Refusal(f"'{word}' is no {what}: write it as in {example}")
        if name in pairs:
            raise Refusal(f"the {what} {name} is given twice")
        pairs[name] = text
    return pairs


def values_in(name: str, text: str) -> list[str] | dict[str, str]:
    """As the config's `search` has them."""
    if ".." not in text:
        return [value.strip() for value in text.replace("\uff0c", ",").split(",")]
    if "," in text or not ((ends := _RANGE.fullmatch(text)) and ends[1] and ends[2]):
        raise Refusal(f"--field {name}={text}: a range has both its ends and stands alone, as in 1..4096")
    return {"min": ends[1], "max": ends[2]}


def _anchored(function: str) -> str:
    where, _, name = function.rpartition(":")
    if where.endswith(".py") and not named_file(where):
        raise Refusal(f"the file {where} does not exist")
    return f"{named_file(where)}:{name}" if where.endswith(".py") else function


def kernel_keys(function: str, settings: Sequence[str]) -> dict[str, Any]:
    """With absolute paths, which hold in a workspace that lies elsewhere."""
    keys: dict[str, Any] = {}
    for key, text in pairs_in(settings, "setting", "--set device=npu").items():
        try:
            keys[key] = yaml.load(text, yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise Refusal(f"--set {key}: not valid YAML: {str(error).splitlines()[0]}") from None
    if ":" not in function:
        raise Refusal(f"the kernel must be FILE.py:NAME or module:NAME, not '{function}'")
    if "function" in keys:
        raise Refusal("--set function: the kernel is the command's first word")

    def absolute(path: Any) -> Any:
        if isinstance(path, list):
            return list(map(absolute, path))
        return os.path.abspath(os.path.expanduser(path)) if isinstance(path, str) else path

    keys |= {key: absolute(keys[key]) for key in _PATH_KEYS if key in keys}
    keys |= {"python": named_file(keys["python"])} if named_file(str(keys.get("python", ""))) else {}
    return {"function": function if "build" in keys else _anchored(function), **keys}


def _field(name: str, default: object, values: Sequence[str] | Mapping[str, str]) -> str:
    """For a parameter that `family_of` makes no field of by itself."""
    words = list(values.values() if isinstance(values, Mapping) else values)
    if all(re.fullmatch(r"\d+", word) for word in words):
        return f"kg.Field({name!r}, minimum=0)"
    if all(re.fullmatch(r"[-+.\deE]+", word) for word in words):
        return f"kg.Field({name!r}, real=True)"
    usual = default if isinstance(default, str) else None
    return f"kg.Field({name!r}, {usual!r}, {tuple(dict.fromkeys([*filter(None, [usual]), *words]))!r})"


@dataclass(frozen=True)
class Reference:
    """What `--against` names, with the tensors' words."""

    word: str
    tensors: Mapping[str, str]
    gradients: bool

    @property
    def is_function(self) -> bool:
        return ":" in self.word and not os.path.isfile(self.word)

    def operators(self) -> list[str]:
        """Of a family that exists already."""
        if "/" in self.word and not os.path.exists(os.path.expanduser(self.word)):
            raise Refusal(f"--against: {self.word} does not exist")
        if self.word not in BUILT_IN and not self.word.endswith(".py"):
            forms = "; or write FILE.py:NAME, module:NAME, an operator file or a suite's task"
            raise Refusal(f"--against: {unknown('family', self.word, BUILT_IN)}{forms}")
        if self.tensors or self.gradients:
            what = f"{next(iter(self.tensors))}=…" if self.tensors else "--gradients"
            raise Refusal(
                f"{self.word} declares its own tensors, so drop {what}, or name a function: FILE.py:NAME"
            )
        return [] if self.word in BUILT_IN else [os.path.abspath(os.path.expanduser(self.word))]

    @property
    def family(self) -> str:
        name = re.sub(r"[^a-z0-9]+", "_", self.word.rpartition(":")[2].lower()).strip("_")
        return name if re.match("[a-z]", name) and name not in (*RESERVED, "build") else f"my_{name}"

    def _problems(self, parameters: Mapping[str, inspect.Parameter], fields: Sequence[str]) -> Iterator[str]:
        named = [
            name for name, own in parameters.items() if own.kind not in (own.VAR_POSITIONAL, own.VAR_KEYWORD)
        ]
        declared = [Declaration.read(name, text) for name, text in self.tensors.items()]
        known = [*self.tensors, *fields, *(word for own in declared for word in (*own.sizes, *own.bounds))]
        for name in (name for name in self.tensors if name not in named):
            yield f"the reference does not take the tensor {name}: {unknown('parameter', name, named)}"
        for name in (name for name in named if name not in (*known, "dtype", "rounding")):
            if parameters[name].default is inspect.Parameter.empty:
                yield (
                    f'the reference needs {name}: give its axes, as in {name}="rows width", '
                    f"or its values, as in --field {name}=1..8"
                )
        if not self.tensors:
            yield 'name the reference\'s inputs with their axes, as in x="rows width"'

    def _parameters(self, function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
        try:
            return inspect.signature(function).parameters
        except (TypeError, ValueError):
            raise Refusal(
                f"the parameters of {self.word} have no names: call it from a function of your own"
            ) from None

    def operator_file(self, fields: Mapping[str, Sequence[str] | Mapping[str, str]], arrays: str) -> str:
        """Its text."""
        function = _anchored(self.word)
        parameters = self._parameters(loaded(function))
        if problems := list(self._problems(parameters, list(fields))):
            raise Refusal(*problems)
        declared = [Declaration.read(name, text) for name, text in self.tensors.items()]
        known = [word for own in declared for word in (*own.sizes, *own.bounds)]
        own_fields = [
            _field(name, parameters[name].default, values)
            for name, values in fields.items()
            if name in parameters and name not in (*known, *self.tensors, "dtype")
            if not isinstance(parameters[name].default, int | float)
        ]
        arguments = [repr(function), repr(dict(self.tensors)), f"name={self.family!r}", f"arrays={arrays!r}"]
        arguments += [f"fields=[{', '.join(own_fields)}]"] if own_fields else []
        if self.gradients:
            arguments.append(f"gradients={[own.name for own in declared if own.is_differentiable]!r}")
        is_module = not function.rpartition(":")[0].endswith(".py")
        path = f"import sys\n\nsys.path.append({str(Path.cwd())!r})\n\n" if is_module else ""
        listed = "".join(f"    {argument},\n" for argument in arguments)
        return f"{path}import kernelgold as kg\n\nFAMILY = kg.family_of(\n{listed})\n"
