"""From a trial that failed to the smallest case that fails so in a fresh process."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from kernelgold.operator.family import Case
from kernelgold.search.rules import Rule
from kernelgold.search.shrinking import smaller_cases
from kernelgold.search.space import Space
from kernelgold.search.trials import Trial, Trials

_MOST_PAIRS = 16


@dataclass
class Finding:
    """It improves in place, so that an interrupted search can tell what it has."""

    trial: Trial  # the smallest so far
    is_confirmed: bool = False  # in a fresh process
    is_smallest: bool = False
    follows_usual: bool = False  # it needs the earlier call that an ordinary run of the case makes anyway
    failing: list[Case] = field(default_factory=list)  # all that are known to fail in this way
    rule: Rule | None = None
    needs_its_data: bool = False  # it passes with another seed

    @property
    def after(self) -> Case | None:
        """The earlier call that it needs."""
        return self.trial.earlier[-1] if self.is_confirmed and self.trial.earlier else None


def _suspects(trial: Trial) -> list[Case]:
    """A cache goes by some of the fields, and keeps its first or its last call for them."""
    case, earlier = trial.case, [own for own in trial.earlier if own != trial.case]
    suspects = [*earlier[-1:], *earlier[:1]]
    for name, value in case.values.items():
        same = [own for own in earlier if own.values.get(name) == value]
        suspects += [*same[:1], *same[-1:]]
    by_likeness = sorted(earlier, key=lambda own: -len(own.values.items() & case.values.items()))
    return list(dict.fromkeys([*suspects, *by_likeness]))[:_MOST_PAIRS]


def confirm(finding: Finding, trials: Trials) -> None:
    """Alone, or else after one earlier call."""
    case, kind = finding.trial.case, finding.trial.kind
    usual = trials.bench.usual_earlier(case) if finding.trial.earlier else None
    for after in dict.fromkeys([None, usual, *_suspects(finding.trial)]):
        again = trials.fresh(case, after)
        if again.kind and (again.kind == kind or not after) and (again.earlier or not after):
            finding.trial, finding.is_confirmed = again, True
            finding.follows_usual = bool(after) and after == usual
            return


def _shrunk(finding: Finding, start: Case, space: Space, run: Callable[[Case], Trial]) -> Iterator[Case]:
    kind = finding.trial.kind
    for case in smaller_cases(start, space, lambda case: run(case).kind == kind):
        finding.trial = run(case)
        yield case


def _shrink_both(finding: Finding, after: Case, space: Space, trials: Trials) -> bool:
    """A cache's key may need a size of one call to equal a size of the other."""
    pair, names = (finding.trial.case, after), [axis.name for axis in space.sizes]
    for size in sorted({int(own.values[name]) for own in pair for name in names}, reverse=True):
        for less in (own for own in dict.fromkeys((1, 2, size // 2, size - 1)) if 0 < own < size):
            case, earlier = (
                space.case({**own.values, **{n: less for n in names if own.values[n] == size}})
                for own in pair
            )
            if (
                case
                and earlier
                and case != earlier
                and (trial := trials.fresh(case, earlier)).kind == finding.trial.kind
                and trial.earlier
            ):
                finding.trial = trial
                return True
    return False


def shrink(finding: Finding, space: Space, trials: Trials) -> None:
    """Only failures of the same kind count: a size that the kernel rejects is another fault."""

    def with_case(case: Case) -> Trial:
        trial = trials.fresh(
            case, trials.bench.usual_earlier(case) if finding.follows_usual else finding.after
        )
        if trial.kind == finding.trial.kind and case not in finding.failing:
            finding.failing.append(case)
        return trial

    def with_earlier(after: Case) -> Trial:
        return trials.fresh(finding.trial.case, after)

    while True:
        list(_shrunk(finding, finding.trial.case, space, with_case))
        after = None if finding.follows_usual else finding.after
        if not (
            after
            and (
                list(_shrunk(finding, after, space, with_earlier))
                or _shrink_both(finding, after, space, trials)
            )
        ):
            break
    finding.is_smallest = True
