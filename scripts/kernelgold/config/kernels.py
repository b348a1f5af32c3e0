"""The rules for the config's `kernels` that a schema cannot state."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from kernelgold.checking.criteria import names_output, rounding_problems, with_intermediates
from kernelgold.config.document import Document, Invalid
from kernelgold.config.kernel import LEASED_DEVICES, default_tuning, formats_of, placeholders
from kernelgold.config.limits import read_limits
from kernelgold.config.solutions import families_for, for_family, is_pattern
from kernelgold.config.variants import sweep_problems, variants
from kernelgold.families import Families
from kernelgold.machine.environment import find_program, named_file
from kernelgold.numerics.arithmetic import IEEE
from kernelgold.operator.family import PER_RANK_NAMES, VARIABLE_NAMES, Case, Family
from kernelgold.rank.call import layouts_named
from kernelgold.system.errors import Refusal, unknown
from kernelgold.system.paths import expanded

_Problems = Iterator[tuple[str, str]]  # a key, and what is wrong with it


def read_kernels(document: Document, families: Families, cases: Sequence[Case]) -> dict[str, dict[str, Any]]:
    """Their keys, by family and name. A family's own entry takes the place of a pattern's of that name."""
    found: dict[str, dict[str, Any]] = {}
    in_use = {*document.content.get("cases", ()), *document.content.get("search", ())}
    for written, kernels in sorted(
        document.content.get("kernels", {}).items(), key=lambda own: not is_pattern(own[0])
    ):
        names = families_for(written, families, in_use) if is_pattern(written) else [written]
        if not names or names[0] not in families:
            document.complain(("kernels", written), unknown("family", written, families))
            continue
        for name, keys in ({} if kernels is Invalid else kernels).items():
            entry = ("kernels", written, name)
            if not re.fullmatch(r"\w[\w.-]{0,59}", name):
                document.complain(entry, "a kernel's name is up to 60 letters, digits, '_', '.' and '-'")
            for family in (families[own] for own in names if keys is not Invalid):
                valid = for_family(
                    {key: value for key, value in keys.items() if value is not Invalid}, family
                )
                found.setdefault(family.name, {})[name] = valid
                for key, problem in _problems(family, name, keys, valid, cases):
                    document.complain((*entry, key) if key else entry, problem)
    return found


def _problems(
    family: Family, name: str, written: Mapping[str, Any], valid: Mapping[str, Any], cases: Sequence[Case]
) -> _Problems:
    if problems := list(sweep_problems(valid)):
        return (("tuning", problem) for problem in problems)
    if "absent" in valid:
        return _kind(written)
    valid = next(iter(variants(name, valid).values()))
    own_cases = [case for case in cases if case.family.name == family.name] if "outputs" in valid else []
    return chain(
        _kind(written),
        _function(valid),
        _files(valid),
        _values(family, valid),
        _output_names(own_cases, valid),
    )


def _kind(keys: Mapping[str, Any]) -> _Problems:
    ready = next((key for key in ("function", "command") if key in keys), None)
    for key in ("arrays", "python") if ready != "function" else ("command",):
        if key in keys:
            yield key, "cannot stand beside `function`" if key == "command" else "needs `function`"
    if "build" in keys and not ("source" in keys and ready):
        yield "build", "needs `source`, where it runs, and `command` or `function` for what it has built"
    elif ready:
        for key in (
            *["source"] * ("build" not in keys),
            "target",
            "cmake_args",
            "also_build",
            "build_per_case",
        ):
            if key in keys:
                lack = " and no `build`" if key == "source" else ""
                yield key, f"belongs to a CMake project, but this kernel has a `{ready}`{lack}"
    elif "source" not in keys or "target" not in keys:
        yield "", "needs `source` and `target`, or `command`, or `function`"


def _function(keys: Mapping[str, Any]) -> _Problems:
    if "function" not in keys:
        return
    where, _, name = keys["function"].rpartition(":")
    is_file = where.endswith(".py")
    if not all(part.isidentifier() for part in f"{name if is_file else where}.{name}".split(".")):
        yield "function", f"must be FILE.py:NAME or module:NAME, not '{keys['function']}'"
    elif is_file and "build" not in keys and not named_file(where):
        yield "function", f"the file {where} does not exist"
    if keys.get("arrays") == "numpy" and keys.get("device") in LEASED_DEVICES:
        yield "arrays", f"NumPy arrays cannot be on {keys['device']}"
    may_come_later = "build" in keys or "setup" in keys or "PATH" in keys.get("env", {})
    if "python" in keys and not may_come_later and not find_program(keys["python"]):
        yield "python", f"'{keys['python']}' is neither a file in the workspace nor a program on PATH"
    if "success" in keys:
        yield "success", "is for programs that write no file, and a function's outputs are always checked"


def _files(keys: Mapping[str, Any]) -> _Problems:
    source = expanded(keys["source"]) if "source" in keys else None
    if source and not source.is_dir():
        yield "source", f"the folder {source} does not exist"
    elif source and "build" not in keys and not (source / "CMakeLists.txt").is_file():
        yield "source", f"{source} has no CMakeLists.txt; if it has a build script, name that as `build`"
    if "setup" in keys and not expanded(keys["setup"]).is_file():
        yield "setup", f"the script {keys['setup']} does not exist"
    for key in ("watch", *["library_path"] * (source is None)):  # a build may make those folders
        yield from (
            (key, f"{path} does not exist") for path in keys.get(key, ()) if not expanded(path).exists()
        )
    for key in ("build" if "build" in keys else "command", "wrapper"):
        if words := keys.get(key):
            folder = source if key == "build" else None
            may_come_later = "/" not in words[0] and ("setup" in keys or "PATH" in keys.get("env", {}))
            if not may_come_later and not find_program(words[0], folder=folder):
                yield (
                    key,
                    f"'{words[0]}' is neither a file in {folder or 'the workspace'} nor a program on PATH",
                )


def _values(family: Family, keys: Mapping[str, Any]) -> _Problems:
    fields = [field.name for field in family.fields]
    taken = [*VARIABLE_NAMES, *(field.name for field in family.fields if not field.when_off)]
    for name in keys.get("tuning", {}):
        if name in taken or not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
            yield "tuning", f"'{name}' cannot be a tuning key: it must be a word that names nothing else"
    tuning = {**default_tuning(family), **keys.get("tuning", {})}
    known = [*fields, *tuning]
    texts = {"target": [keys.get("target", "")], "cmake_args": keys.get("cmake_args", ())}
    texts |= {key: keys.get(key, ()) for key in ("also_build", "args", "wrapper")}
    texts |= {"env": keys.get("env", {}).values()}
    for key, words in texts.items():
        names = [*known, *PER_RANK_NAMES] if key in ("args", "wrapper", "env") else known
        for name in (name for word in words for name in placeholders(word) if name not in names):
            yield key, unknown("placeholder", name, names) + "; write {{ for a brace"
    for name in (name for name in keys.get("env", {}) if not name or "=" in name):
        yield "env", f"'{name}' cannot be the name of a variable"
    try:
        read_limits(family, keys.get("only"), tuning)
    except Refusal as refusal:
        yield from (("only", problem) for problem in refusal.problems)
    yield from _judging(family, keys)
    for file, entry in keys.get("outputs", {}).items():
        yield from (("outputs", f"{file}: {problem}") for _, problem in _judging(family, entry))
    readers: dict[str, Callable[[Any], object]] = {
        "arithmetic": IEEE.declaring,
        "intermediates": lambda written: with_intermediates(IEEE, written, family),
        "layouts": layouts_named,
    }
    for key in (key for key in readers if key in keys):
        try:
            readers[key](keys[key])
        except Refusal as refusal:
            yield from ((key, problem) for problem in refusal.problems)
    if keys.get("deterministic") and keys.get("repeat") == 1:
        yield "deterministic", "needs two runs to compare, and `repeat` is 1"
    yield from _patterns(keys)


def _patterns(keys: Mapping[str, Any]) -> _Problems:
    given = {"success": keys.get("success"), "time_from_log": keys.get("time_from_log", {}).get("pattern")}
    for key, text in given.items():
        try:
            pattern = re.compile(text) if text else None
        except re.error as error:
            yield key, f"not a regular expression: {error}"
            continue
        if pattern and key == "success" and pattern.search(""):
            yield key, "this matches when nothing is printed, so every program would pass"
        if pattern and key == "time_from_log" and pattern.groups != 1:
            yield key, f"the pattern needs one group, in brackets around the number, and has {pattern.groups}"


def _judging(family: Family, keys: Mapping[str, Any]) -> _Problems:
    yield from (
        ("rounding", problem) for problem in rounding_problems(family, formats_of(keys.get("rounding", {})))
    )
    judges = ["kernelgold", "vendor"]
    if isinstance(judge := keys.get("judge"), str) and judge not in judges:
        yield "judge", unknown("judge", judge, [*judges, "{rtol: ..., atol: ...}"])


def _output_names(cases: Sequence[Case], keys: Mapping[str, Any]) -> _Problems:
    """A misspelt one would leave its output to the kernel's own judge, which may be far wider."""
    for pattern in keys.get("outputs", {}) if cases else ():
        if not any(names_output(pattern, output) for case in cases for output in case.family.outputs(case)):
            files = dict.fromkeys(output.tensor.file for output in cases[0].family.outputs(cases[0]))
            yield "outputs", unknown("output", pattern, files)
