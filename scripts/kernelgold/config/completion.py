"""An entry's values, completed from the capture or the model that it names."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

from kernelgold.operator.capture_files import read_capture
from kernelgold.operator.captures import capture_file, fields_from, problems_with
from kernelgold.operator.family import CAPTURE, Case, Family, idle_options, make_case, without_idle_options
from kernelgold.operator.field import Field, Value
from kernelgold.operator.model import Model
from kernelgold.operator.model_keys import IGNORED
from kernelgold.system.errors import Refusal
from kernelgold.system.paths import expanded

MODEL, TP = "model", "tp"
_OF_A_MODEL = ("hidden", "heads", "kv_heads", "head_size", "experts", "topk")


def outside_keys(family: Family) -> set[str]:
    """A family's own field of such a name comes first."""
    return {CAPTURE, MODEL, TP, IGNORED} - {field.name for field in family.fields}


def _by_name(family: Family, model: Model) -> list[Mapping[str, Value]]:
    """For a family that does not say what it takes from a model."""
    if not (names := [field.name for field in family.fields if field.name in _OF_A_MODEL]):
        raise Refusal(f"{family.name} has no `from_model`, and no field named {' or '.join(_OF_A_MODEL)}")
    if model.tp > 1 and outside_keys(family) >= {TP}:
        raise Refusal(f"{family.name} has no `from_model`, which would say what {TP} splits")
    return [{name: getattr(model, name) for name in names}]


def _dtype(family: Family, model: Model) -> dict[str, Value]:
    """The model's, if the family has it. Its tokens are never integers, whatever the family's default."""
    field = next((field for field in family.fields if field.name == "dtype"), Field("dtype"))
    fallback = [] if "float" in str(field.default) else ["bfloat16"]
    return next(({"dtype": name} for name in (model.dtype, *fallback) if name in field.choices), {})


class Completion:
    def __init__(self, captures: Mapping[str, str]) -> None:
        self.notices: list[str] = []
        self._captures, self._capture, self._model = captures, cache(read_capture), cache(Model.read)

    def __call__(self, family: Family, values: Mapping[str, Value]) -> list[Case]:
        own, outside = dict(values), outside_keys(family)
        if MODEL not in outside & own.keys():
            return [self._case(family, own)]
        tp = Field(TP).read(own.pop(TP, 1) if TP in outside else own.get(TP, 1))
        model = replace(self._model(expanded(str(own.pop(MODEL)))), tp=int(tp), notices=self.notices)
        ignored = str(own.pop(IGNORED, "") if IGNORED in outside else "").split()
        model, dtype = model.without(*ignored), _dtype(family, model)
        filled = family.data.from_model(model, own) if family.data.from_model else _by_name(family, model)
        cases = [self._case(family, {**dtype, **sizes, **own}) for sizes in filled]
        if CAPTURE in own and family.data.from_model and cases:
            sizes = {field.name: cases[0].values[field.name] for field in family.fields if field.is_size}
            list(family.data.from_model(model, sizes | own))  # it may refuse the capture's sizes
        return cases

    def _case(self, family: Family, values: dict[str, Value]) -> Case:
        if CAPTURE not in outside_keys(family) & values.keys():
            return make_case(family, without_idle_options(family, values))
        captured = self._capture(path := capture_file(str(values[CAPTURE]), self._captures))
        found = fields_from(family, values, captured, path)
        for name, sentence in idle_options(family, found).items():
            if name not in values and family.field(name).when_off:
                raise Refusal(f"in {path}, {sentence}")
        case = make_case(family, without_idle_options(family, found))
        if problems := list(problems_with(case, captured, path)):
            raise Refusal(*problems)
        return case
