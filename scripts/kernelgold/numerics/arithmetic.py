"""How a kernel's hardware may depart from IEEE arithmetic."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from kernelgold.system.errors import Refusal, unknown

# Each allows that behaviour as well as IEEE's. The first is the widest.
BEHAVIOURS = {
    "subnormals": ("flushed",),
    "accumulator": ("truncates",),
    "ties": ("away",),
    "overflow": ("saturates", "clamps"),
}
FUNCTIONS = ("exp", "log", "rsqrt", "reciprocal", "tanh", "erf", "sigmoid", "sin", "cos")
ULP = 2.0**-23  # of float32, relative to the result, at its largest


@dataclass(frozen=True)
class Accuracy:
    """A function's largest error: so many float32 ulps, and an absolute amount on top."""

    ulps: float = 0.0
    absolute: float = 0.0

    def __str__(self) -> str:
        parts = (f"{name}: {_yaml_number(size)}" for name, size in vars(self).items() if size)
        return "{" + ", ".join(parts) + "}"


def _yaml_number(number: float) -> str:
    """YAML 1.1 reads 1e-06 as text."""
    return f"{number:.0f}" if number == int(number) else f"{number:.2e}"


@dataclass(frozen=True)
class Guess:
    """How a failing kernel may differ from its reference. Only a diagnosis makes one."""

    left_out: str = ""  # a function
    roundings: Mapping[str, str] = field(default_factory=dict)  # formats, by a plain formula's expression
    is_literal: bool = False  # those roundings are really made, and only the values are wanted


@dataclass(frozen=True)
class Arithmetic:
    subnormals: str = "ieee"
    accumulator: str = "ieee"
    ties: str = "ieee"
    overflow: str = ""  # unless it is stated, the output's last rounding may clamp, and nothing else
    functions: Mapping[str, Accuracy] = field(default_factory=dict)
    guess: Guess | None = None
    intermediates: str = ""  # a format that operands and results of a plain reference's products may have

    @property
    def flushes(self) -> bool:
        return self.subnormals == "flushed"

    @property
    def truncates(self) -> bool:
        return self.accumulator == "truncates"

    @property
    def ties_away(self) -> bool:
        return self.ties == "away"

    @property
    def clamps(self) -> bool:
        """A finite result that is too large may become the largest number."""
        return self.overflow in BEHAVIOURS["overflow"]

    @property
    def saturates(self) -> bool:
        """So may an infinity, and NaN may become 0."""
        return self.overflow == "saturates"

    def departures(self) -> dict[str, str]:
        """What is not IEEE's, as the config spells it."""
        behaviours = {key: value for key in BEHAVIOURS if (value := getattr(self, key)) in BEHAVIOURS[key]}
        behaviours |= {"intermediates": self.intermediates} if self.intermediates else {}
        return behaviours | {name: str(size) for name, size in self.functions.items() if size != Accuracy()}

    def declaring(self, keys: Mapping[str, Any]) -> Arithmetic:
        """With the keys of a config's `arithmetic`, or a Refusal that lists what is wrong with them."""
        behaviours, functions, problems = dict[str, Any](), dict(self.functions), list[str]()
        for key, value in keys.items():
            try:
                if key in FUNCTIONS:
                    functions[key] = _accuracy(key, value)
                elif key not in BEHAVIOURS:
                    raise Refusal(unknown("key of arithmetic", key, [*BEHAVIOURS, *FUNCTIONS]))
                elif value in (valid := ("ieee", *BEHAVIOURS[key])):
                    behaviours[key] = value
                else:
                    raise Refusal(unknown(f"value of {key}", value, valid))
            except Refusal as refusal:
                problems += refusal.problems
        if problems:
            raise Refusal(*problems)
        return replace(self, **behaviours, functions=functions)


def _accuracy(function: str, written: Any) -> Accuracy:
    """A bare number is in ulps."""
    if written == "ieee":
        return Accuracy()
    sizes = {}
    for key, size in (written if isinstance(written, Mapping) else {"ulps": written}).items():
        if key not in ("ulps", "absolute"):
            raise Refusal(unknown(f"key of {function}", key, ("ulps", "absolute")))
        try:
            sizes[key] = float(str(size))
        except ValueError:
            sizes[key] = -1.0
        if not 0 <= sizes[key] < float("inf"):
            raise Refusal(f"{function}'s {key} must be a number of at least 0, not '{size}'")
    return Accuracy(**sizes)


IEEE = Arithmetic()
_ASCEND = IEEE.declaring(
    {"subnormals": "flushed", "ties": "away", "overflow": "clamps", "exp": 1, "log": 1, "rsqrt": 2**14}
)
DEVICE_DEFAULTS = {
    "cpu": IEEE,
    "sim": _ASCEND,
    "npu": _ASCEND,
    "cuda": IEEE.declaring({"accumulator": "truncates", "exp": 2, "log": 1, "rsqrt": 2}),
}

# An operator's reference has a fixed signature and calls `rounded` and `dot` with a format alone, so the
# arithmetic reaches them as decimal's precision does.
_ASSUMED: ContextVar[tuple[Arithmetic, set[str]]] = ContextVar("arithmetic")


@contextmanager
def assuming(arithmetic: Arithmetic) -> Iterator[set[str]]:
    """Estimates made inside allow for this. The set gathers the functions and expressions that they use."""
    token = _ASSUMED.set((arithmetic, used := set[str]()))
    try:
        yield used
    finally:
        _ASSUMED.reset(token)


def assumed() -> Arithmetic:
    return _ASSUMED.get((IEEE, None))[0]


def note_use(name: str) -> None:
    _ASSUMED.get((IEEE, set[str]()))[1].add(name)


def accuracy_of(function: str) -> Accuracy:
    note_use(function)
    return assumed().functions.get(function, Accuracy())


def is_left_out(function: str) -> bool:
    return bool(function and (guess := assumed().guess) and guess.left_out == function)
