"""YAML read with the line of every entry, and held against the config's schema."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeAlias

import jsonschema
import yaml

from kernelgold.operator.field import read_flag
from kernelgold.system.encoding import read_text
from kernelgold.system.errors import Refusal, unknown
from kernelgold.system.paths import SHIPPED

Entry: TypeAlias = tuple[str | int, ...]  # the keys and indices that lead to a value

Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_MOST_VALUES = 2_000_000  # aliases can make a small file expand without end
_TYPE_WORDS = {"object": "a mapping", "array": "a list", "string": "text", "boolean": "true or false"}
_TYPE_WORDS |= {"integer": "a whole number", "number": "a number"}


@dataclass
class Document:
    """Scalars stay text until the schema or a field gives them a type, so `1.10`, `010` and `ON` survive."""

    content: dict[str, Any] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    _places: dict[Entry, str] = field(default_factory=dict)

    def place(self, *entry: str | int) -> str:
        """Such as `config/config.yaml:7: cases.tfa[2]`."""
        known = next((entry[:n] for n in range(len(entry), 0, -1) if entry[:n] in self._places), ())
        name = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in entry).lstrip(".")
        return ": ".join(filter(None, (self._places.get(known), name)))

    def complain(self, entry: Entry, *problems: str) -> None:
        self.problems += [f"{self.place(*entry)}: {problem}" for problem in problems]

    def read(self, path: Path, takes: Callable[[str], bool] = lambda key: True) -> None:
        self.add(read_text(path), str(path), takes)

    def add(self, text: str, source: str, takes: Callable[[str], bool] = lambda key: True) -> None:
        """Each top-level key of this YAML that it `takes` replaces the one that was there."""
        try:
            node = yaml.compose(text, Loader)
            if isinstance(node, yaml.MappingNode):
                node.value = [pair for pair in node.value if takes(str(pair[0].value))]
            if node is not None and _size(node, {}) > _MOST_VALUES:
                raise Refusal(f"{source} holds more than {_MOST_VALUES:,} values")
            content = {} if node is None else self._build(node, (), source)
        except yaml.MarkedYAMLError as error:
            line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
            hint = " (quote a value that holds `{`, and use plain spaces)"
            raise Refusal(f"{source}{line}: not valid YAML: {error.problem}{hint}") from None
        except (yaml.YAMLError, RecursionError) as error:
            raise Refusal(f"{source}: not valid YAML: {str(error).splitlines()[0]}") from None
        if not isinstance(content, dict):
            raise Refusal(f"{source}: the config must be a mapping, with the keys cases and kernels")
        self.content |= content

    def _build(self, node: yaml.Node, entry: Entry, source: str) -> Any:
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            for index, item in enumerate(node.value):
                self._places[(*entry, index)] = f"{source}:{item.start_mark.line + 1}"
            return [self._build(item, (*entry, index), source) for index, item in enumerate(node.value)]
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            where = f"{source}:{key.start_mark.line + 1}"
            if key.tag.endswith(":merge"):
                built = self._build(value, entry, source)
                for other in built if isinstance(built, list) else [built]:
                    if not isinstance(other, dict):
                        raise Refusal(f"{where}: `<<` takes mappings")
                    merged = other | merged
            elif not isinstance(key, yaml.ScalarNode):
                raise Refusal(f"{where}: a key must be a word; quote a value that holds `{{`")
            elif key.value in own:
                first = self._places[(*entry, key.value)]
                self.problems.append(f"{where}: the key '{key.value}' stands twice; it is also at {first}")
            else:
                self._places[(*entry, key.value)] = where
                own[key.value] = self._build(value, (*entry, key.value), source)
        return merged | own

    def validate(self) -> None:
        """Give scalars their types. What breaks the schema is complained of, and marked as `Invalid`."""
        self.content = _typed(self.content, _schema())
        errors = list(jsonschema.Draft202012Validator(_schema()).iter_errors(self.content))
        for error in errors:
            for entry, problem in _problems(error):
                self.complain(entry, problem)
                _mark_invalid(self.content, entry[:4])


def _size(node: yaml.Node, counted: dict[int, int]) -> int:
    """How many values it would expand to, without expanding it."""
    if isinstance(node, yaml.ScalarNode):
        return 1
    if id(node) not in counted:
        items = node.value if isinstance(node, yaml.SequenceNode) else (value for _, value in node.value)
        counted[id(node)] = 1 + sum(_size(item, counted) for item in items)
    return counted[id(node)]


class Invalid:
    """Stands for a value that has been complained of, so that the rest can still be checked."""


def _mark_invalid(content: Any, entry: Entry) -> None:
    keys = list(takewhile(lambda key: isinstance(key, str), entry))
    for key in keys[:-1]:
        content = content.get(key) if isinstance(content, dict) else None
    if isinstance(content, dict) and keys:
        content[keys[-1]] = Invalid


@cache
def _schema() -> dict[str, Any]:
    schema: dict[str, Any] = yaml.load((SHIPPED / "workflow/schemas/config.schema.yaml").read_text(), Loader)
    return schema


def top_level_keys() -> list[str]:
    return list(_schema()["properties"])


def _types(schema: Mapping[str, Any]) -> Sequence[str]:
    named = schema.get("type", [])
    return [named] if isinstance(named, str) else list(named)


def _typed(value: Any, schema: Mapping[str, Any]) -> Any:
    types = _types(schema)
    if isinstance(value, dict):
        others = schema.get("additionalProperties") or {}
        return {
            key: _typed(item, schema.get("properties", {}).get(key, others)) for key, item in value.items()
        }
    if isinstance(value, list):
        return [_typed(item, schema["items"]) for item in value] if "items" in schema else value
    if value is None:
        return {} if types == ["object"] else [] if types == ["array"] else None
    if "enum" in schema:
        return value.strip().lower()
    if {"integer", "number"} & set(types):
        try:
            if math.isfinite(number := float(value)) and (number.is_integer() or "string" not in types):
                return int(number) if number.is_integer() else number
        except ValueError:
            pass
    if "boolean" in types and (flag := read_flag(value)) is not None:
        return flag if "string" not in types or value.lower() in ("true", "false") else value
    return value


def _problems(error: jsonschema.ValidationError) -> Iterator[tuple[Entry, str]]:
    entry: Entry = tuple(error.absolute_path)
    value: Any = error.instance
    schema: Any = error.schema
    shown = "a mapping" if isinstance(value, dict) else "a list" if isinstance(value, list) else f"'{value}'"
    if error.validator == "additionalProperties":
        for key in (key for key in value if key not in schema["properties"]):
            yield (*entry, key), unknown("key", key, schema["properties"])
    elif error.validator == "enum":
        yield entry, unknown("value", value, schema["enum"])
    elif error.validator == "type":
        wanted = " or ".join(_TYPE_WORDS[name] for name in _types(schema))
        hint = "; quote a value that begins with `{`" if isinstance(value, dict) and wanted == "text" else ""
        yield entry, f"must be {wanted}, not {'empty' if value is None else shown}{hint}"
    else:
        yield entry, error.message
