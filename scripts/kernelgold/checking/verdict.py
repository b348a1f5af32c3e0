"""What verdict.json holds: a `VerdictRecord`."""

from typing import Literal, NotRequired, TypeAlias, TypedDict

FORMAT = 1

Status: TypeAlias = Literal[
    "PASS", "FAIL", "INCONCLUSIVE", "CRASH", "TIMEOUT", "BUILD_ERROR", "UNSUPPORTED", "KNOWN_FAILURE"
]
State: TypeAlias = Literal["right", "wrong", "inconclusive", "short", "missing"]
OF_OUTPUTS: tuple[Status, ...] = ("PASS", "FAIL", "INCONCLUSIVE")  # the program ran to its end
FAILURES: tuple[Status, ...] = ("FAIL", "CRASH", "TIMEOUT")  # of the kernel itself
TRIED_AGAIN: tuple[Status, ...] = ("CRASH", "TIMEOUT", "BUILD_ERROR")
BROKE_WHEN_SCALED = "the case is scaled down, and the solution may have its sizes written in"
NO_LONGER_FAILS = "it passes, so remove or narrow the entry"  # how a note on a known failure begins
PROGRAM = "program"  # the judge of a `success` kernel that wrote no file to check


class Test(TypedDict):
    name: str
    value: float
    limit: float
    passed: bool
    where: str


class Element(TypedDict):
    index: list[int]
    where: str
    actual: str  # numbers as text, since JSON has no NaN or infinity
    expected: str
    allowed: str


class OutputVerdict(TypedDict):
    file: str
    rank: int | None
    state: State
    problem: str  # empty when right
    elements: int
    wrong: int  # elements that are beyond the limit by themselves
    score: float | None  # the worst test over its limit; None where the comparison is exact
    resolution: NotRequired[float | None]  # of a right file: the smallest error of scale that would fail
    by_rule: NotRequired[bool]  # it has several right answers
    judge: NotRequired[str]  # this and the next only where they differ from the verdict's
    rounding: NotRequired[dict[str, str]]
    tests: list[Test]
    worst: Element | None  # nearest to its limit, or furthest beyond it
    patterns: list[str]  # the diagnosis
    heat_map: str | None  # a PNG, relative to the verdict's folder


class Findings(TypedDict):
    """What a check of one folder of outputs gives."""

    outputs: list[OutputVerdict]
    judge: str  # kernelgold, vendor, a tolerance or program; empty if nothing was judged
    rounding: dict[str, str]  # the format that the check assumed at each place
    arithmetic: NotRequired[dict[str, str]]  # what was allowed beside IEEE's
    vendor: Literal["PASS", "FAIL"] | None  # by the vendor's rule, if there is one
    notes: list[str]
    measured: NotRequired[list[str]]  # the reference's operations whose error comes from running them


class Device(TypedDict):
    kind: str
    chip: str
    cards: list[int]


class Timing(TypedDict):
    kernel_us: float | None  # the median over the repeats
    kernel_spread_us: float | None  # the longest less the shortest, or the spread within one if that is wider
    wall_s: float
    runs: int
    shared: bool  # in every repeat
    counted: NotRequired[int]  # the repeats that the figures come from
    reference_us: NotRequired[float]  # of a suite's own reference, on the same device
    rate: float | None
    rate_unit: str


class Environment(TypedDict):
    host: str
    compiler: str | None
    cann: str | None
    driver: str | None
    source_digest: str | None


class Guards(TypedDict):
    on: list[str]
    returned: list[str]  # outputs in the kernel's own memory, which no guard covers
    tripped: list[str]
    other_shape: NotRequired[str]  # the case on which it was called first
    layouts: NotRequired[list[str]]  # those that it ran on, beside the usual one


class OfSuite(TypedDict):
    name: str
    scaled: bool
    own_inputs: bool


class VerdictRecord(Findings):
    """`kernelgold check` saw no run, so its verdicts have no kernel, device and so on."""

    format: int
    status: Status
    reason: str
    family: str
    case: str
    kernel: NotRequired[str]
    device: NotRequired[Device]
    environment: NotRequired[Environment]
    timing: NotRequired[Timing | None]  # only of a program that ran to its end
    log: NotRequired[list[str]]  # the last lines, and those that speak of trouble
    guards: NotRequired[Guards]  # if the host was ours
    torch_operations: NotRequired[list[str]]  # those that computed for it, where that matters
    suite: NotRequired[OfSuite]  # `vendor` is then by that suite's rule


def score_of(outputs: list[OutputVerdict]) -> float | None:
    return max((output["score"] for output in outputs if output["score"] is not None), default=None)


def resolution_of(outputs: list[OutputVerdict]) -> float | None:
    """The coarsest."""
    return max((size for output in outputs if (size := output.get("resolution")) is not None), default=None)
