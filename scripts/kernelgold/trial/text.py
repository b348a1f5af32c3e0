"""A verdict in words, as reports, commands and pytest show it."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from kernelgold.checking.verdict import OutputVerdict, Test, Timing, VerdictRecord, resolution_of, score_of
from kernelgold.system.text import percent

_LEADING_FILES = 2  # the next step must not be lost among those of a thousand ranks


def describe_test(test: Test) -> str:
    name = f"{test['name']} {test['where']}".strip()
    if not test["limit"]:
        return f"{name}: {test['value']:,.0f}"
    return f"{name}: {test['value']:.3g}, limit {test['limit']:.3g}"


def describe_timing(timing: Timing) -> str:
    parts = []
    if timing["kernel_us"] is not None:
        parts.append(f"kernel {timing['kernel_us']:,.0f} µs")
    if timing["kernel_spread_us"] is not None:
        counted = timing.get("counted", timing["runs"])
        median = f"median of {counted}, " if counted > 1 else ""
        parts[-1] += f" ({median}spread {timing['kernel_spread_us']:,.0f} µs)"
    if "reference_us" in timing:
        parts.append(f"reference {timing['reference_us']:,.0f} µs")
    if timing["rate"] is not None:
        parts.append(f"{timing['rate']:.3g} {timing['rate_unit']}")
    parts.append(f"wall {timing['wall_s']:.2f} s")
    return ", ".join(parts) + ("; other jobs shared the device" if timing["shared"] else "")


def describe_resolution(outputs: list[OutputVerdict]) -> str:
    resolution = resolution_of(outputs)
    return "" if resolution is None else f"an error of scale of {percent(resolution)} would have failed"


def describe_arithmetic(verdict: VerdictRecord) -> str:
    return ", ".join(f"{key}: {value}" for key, value in verdict.get("arithmetic", {}).items())


def describe_guards(verdict: VerdictRecord) -> str:
    if not (guards := verdict.get("guards")):
        return ""
    parts = [", ".join(guards["on"]) or "none"]
    if guards["on"] and guards["returned"]:
        parts.append(f"none covers what it returned: {', '.join(guards['returned'])}")
    if guards.get("layouts"):
        parts.append(f"layouts: {', '.join(guards['layouts'])}")
    if guards.get("other_shape"):
        parts.append(f"first called on {guards['other_shape']}")
    return "; ".join(parts)


def describe_torch(verdict: VerdictRecord) -> str:
    operations = verdict.get("torch_operations")
    return "" if operations is None else f"{', '.join(operations) or 'no operation'} computed for it"


def _declaration(judge: str, rounding: Mapping[str, str]) -> str:
    formats = ", ".join(f"{place} {name}" for place, name in rounding.items())
    return judge + (f"; rounding: {formats}" if formats else "")


def describe_own_judges(verdict: VerdictRecord) -> list[str]:
    """For the files that are judged otherwise than the rest."""
    files: dict[str, list[str]] = {}
    for output in (output for output in verdict["outputs"] if "judge" in output or "rounding" in output):
        own = _declaration(output.get("judge", verdict["judge"]), output.get("rounding", {}))
        files.setdefault(own, []).append(output["file"])
    return [
        f"for {names[0]}{f' and {len(names) - 1} more' * (len(names) > 1)}: {own}"
        for own, names in files.items()
    ]


def labelled(label: str, lines: Iterable[str]) -> Iterator[str]:
    return (f"{'' if index else label:<9} {line}" for index, line in enumerate(lines))


def _diagnosis(output: OutputVerdict, folder: str) -> Iterator[str]:
    yield f"{output['file']}: {output['problem']}"
    for pattern in output["patterns"]:
        yield f"  pattern   {pattern}"
    if output["state"] != "inconclusive" and (worst := output["worst"]):
        yield f"  worst     {worst['where']}"
        yield "            actual {actual}, expected {expected}, allowed ±{allowed}".format_map(worst)
    if output["heat_map"]:
        yield f"  heat map  {folder}/{output['heat_map']}"


def _failed_tests(outputs: Sequence[OutputVerdict]) -> list[str]:
    lines = [
        (f"{output['file']}: " if len(outputs) > 1 else "") + describe_test(test)
        for output in outputs
        for test in output["tests"]
        if not test["passed"]
    ]
    uses_z = any(
        re.search(r"\bz\b", test["name"]) for o in outputs for test in o["tests"] if not test["passed"]
    )
    return lines + ["(z is an element's error, in units of a right kernel's usual error there)"] * uses_z


def verdict_lines(verdict: VerdictRecord, folder: str, next_step: Iterable[str] = ()) -> Iterator[str]:
    """What stands under a status line: the diagnosis, `next_step`, then the figures. It lies in `folder`."""
    bad = [output for output in verdict["outputs"] if output["state"] != "right"]
    bad.sort(key=lambda output: output["state"] == "inconclusive")
    log = list(labelled("log", verdict.get("log", []) if verdict["status"] != "PASS" else ()))
    tripped = verdict["guards"]["tripped"] if "guards" in verdict else []
    log_explains = not (tripped or any(output["tests"] for output in bad))
    if verdict["reason"] and not (bad and verdict["reason"].startswith(bad[0]["file"])):
        yield verdict["reason"]
    yield from tripped[1:9]
    for output in bad[:_LEADING_FILES]:
        yield from _diagnosis(output, folder)
    yield from log if log_explains else ()
    yield from next_step
    for output in bad[_LEADING_FILES:]:
        yield from _diagnosis(output, folder)
    yield from labelled("failed", _failed_tests(bad))
    if right := [output for output in verdict["outputs"] if output["state"] == "right"]:
        score = score_of(right)
        names = right[0]["file"] if len(right) == 1 else f"{len(right)} files"
        margin = "exactly" if score is None else f"at {score:.2f} of the limit"
        if score is None and any(output.get("by_rule") for output in right):
            margin = "by the operator's rule"
        if not all(test["passed"] for output in right for test in output["tests"]):
            margin = "by the vendor's rule; kernelgold's own would fail it"
            if "suite" in verdict and verdict["judge"] != "vendor":
                margin = "as it is bit-exact with the task's own result; the derived limits would fail both"
        yield f"right     {names}, {margin}"
        if resolution := describe_resolution(right):
            yield f"resolves  {resolution}"
    if verdict["outputs"]:
        yield f"judge     {_declaration(verdict['judge'], verdict['rounding'])}"
    yield from (f"          {line}" for line in describe_own_judges(verdict))
    if arithmetic := describe_arithmetic(verdict):
        yield f"allowed   {arithmetic}"
    if guards := describe_guards(verdict):
        yield f"guards    {guards}"
    if operations := describe_torch(verdict):
        yield f"torch     {operations}"
    if verdict["vendor"] and "suite" in verdict:
        yield f"suite     {verdict['vendor']} by {verdict['suite']['name']}'s own rule"
    elif verdict["vendor"]:
        yield f"vendor    {verdict['vendor']} by the vendor's own rule"
    for note in verdict["notes"]:
        yield f"note      {note}"
    if timing := verdict.get("timing"):
        yield f"time      {describe_timing(timing)}"
    yield from () if log_explains else log
