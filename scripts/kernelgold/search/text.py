"""A search's outcome in words."""

from collections.abc import Callable, Iterable, Iterator

from kernelgold.operator.field import spell
from kernelgold.search.outcome import Found, Named, Outcome
from kernelgold.search.rules import in_words
from kernelgold.system.text import counted, percent
from kernelgold.trial.text import labelled, verdict_lines

Fact = tuple[str, list[str]]  # a label and its lines


def _fields(named: Named) -> str:
    """The seed only if the case's name has it."""
    shown = (name for name in named["fields"] if name != "seed" or "+seed-" in named["case"])
    return " ".join(f"{name}={spell(named['fields'][name])}" for name in shown)


def finding_facts(found: Found) -> Iterator[Fact]:
    yield "smallest" if found["shrunk"] else "case", [_fields(found["smallest"])]
    if found["after"]:
        yield "after", [f"a call on {_fields(found['after'])}; alone, the case passes"]
    elif not found["confirmed"]:
        yield "once", ["it did not fail again in a fresh process: it is a race, or needs several calls"]
    elif found["shrunk"]:
        otherwise = "every case fails" if found["has_rule"] else "no simple rule"
        rule = in_words(found["failures_share"]) or otherwise
        yield "share", [f"{rule} ({counted(found['failures'], 'failure')})"]
    if found["needs_its_data"]:
        yield "", ["it passes with another seed, so a bound on a size may be chance"]


def coverage_facts(outcome: Outcome, with_ranges: bool = True) -> Iterator[Fact]:
    covered, passed = outcome["covered"], outcome["statuses"].get("PASS", 0)
    further = f", and {outcome['further_trials']:,} more to follow up" if outcome["further_trials"] else ""
    drawn = f"{outcome['trials']:,} drawn with seed {outcome['seed']}"
    yield "trials", [f"{drawn}, of which {passed:,} passed{further}"]
    if with_ranges:
        ranges = {name: dict.fromkeys(f"{end:,}" for end in ends) for name, ends in covered["ranges"].items()}
        parts = [f"{name} {' to '.join(ends)}" for name, ends in ranges.items()]
        if len(largest := covered["largest"]) > 1:
            parts.append(f"together up to {' × '.join(f'{name} {size:,}' for name, size in largest.items())}")
        parts += [f"{name} {', '.join(map(spell, values))}" for name, values in covered["values"].items()]
        parts += [f"layouts {', '.join(covered['layouts'])}"] if covered["layouts"] else []
        yield "passed on" if outcome["findings"] else "covered", parts
        if covered["resolution"]:
            yield (
                "resolves",
                [f"an error of scale of {percent(covered['resolution'])} would have failed in each"],
            )
    yield from (("note", [note]) for note in outcome["notes"])


def _lines(facts: Iterable[Fact]) -> Iterator[str]:
    return (line for label, lines in facts for line in labelled(label, lines))


def _finding_lines(found: Found) -> Iterator[str]:
    yield from _lines(finding_facts(found))
    yield from verdict_lines(found["verdict"], "")
    if found["verdict"]["status"] == "TIMEOUT":
        yield "note      if it is only slow, give the kernel a `timeout`"


def outcome_lines(outcome: Outcome, next_steps: Callable[[Found], Iterable[str]]) -> Iterator[str]:
    """What stands under the status."""
    if outcome["reason"] and not outcome["findings"]:
        yield outcome["reason"]
    for found in outcome["findings"]:
        yield found["kind"]
        yield from (f"  {line}" for line in (*_finding_lines(found), *next_steps(found)))
    yield from _lines(coverage_facts(outcome, with_ranges=not outcome["findings"]))
