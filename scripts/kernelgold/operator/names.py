"""Read a case from its name."""

import re
from functools import cache
from string import Formatter

from kernelgold.operator.family import Case, Family, idle_options, make_case
from kernelgold.system.errors import Refusal


@cache
def _stem_regex(family: Family) -> re.Pattern[str]:
    parts = []
    for literal, name, _, _ in Formatter().parse(family.pattern):
        parts.append(re.escape(literal))
        if name:
            parts.append(f"(?P<{name}>{r'.+?' if family.field(name).choices else '[^_]+?'})")
    return re.compile("".join(parts), re.IGNORECASE)


def parse_case(family: Family, name: str) -> Case:
    """The case of that name. Any other spelling is refused, so that one case has one folder."""
    stem, *options = name.split("+")
    match = _stem_regex(family).fullmatch(stem)
    if not match:
        shape = family.pattern.replace("{", "<").replace("}", ">")
        raise Refusal(f"'{name}' is no {family.name} case: names look like {shape}")
    written: dict[str, object] = dict(match.groupdict())
    for option in options:
        key, dash, value = (
            re.split("([-=])", option, maxsplit=1) if re.search("[-=]", option) else (option, "", "")
        )
        if key in written:
            raise Refusal(f"'{name}' gives {key} twice")
        written[key] = value if dash else "true"
    try:
        case = make_case(family, written)
    except Refusal as refusal:
        raise Refusal(*(f"'{name}': {problem}" for problem in refusal.problems)) from None
    if idle := idle_options(family, case.values):
        raise Refusal(f"'{name}': {'; '.join(idle.values())}; the case is spelled {case.replace().name}")
    if case.name != name:
        raise Refusal(f"'{name}' is spelled {case.name}")
    return case
