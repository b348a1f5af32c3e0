"""Which rows of docs/cards.md a selftest has confirmed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernelgold.checking.verdict import VerdictRecord
from kernelgold.commands.selftest.runs import GUARDED, is_as_due
from kernelgold.machine.hardware import UNKNOWN_MODEL
from kernelgold.numerics.arithmetic import BEHAVIOURS, DEVICE_DEFAULTS, Accuracy

CONFIRMED, FAILED, NOT_TRIED = "confirmed", "failed", "not tried"
_WITH_RANKS = ("matmul", "dispatch", "combine")
_OF_THE_MODEL = 4  # ulps that the error model allows any function


@dataclass(frozen=True)
class Evidence:
    has_card: bool  # a device node, which no stand-in for the runtime makes
    verdicts: Sequence[VerdictRecord]
    arithmetic: Mapping[str, Any] | None  # as `calibrate` found it


def _of_runs(verdicts: Sequence[VerdictRecord]) -> str:
    ran = [verdict for verdict in verdicts if verdict["status"] != "UNSUPPORTED"]
    return NOT_TRIED if not ran else CONFIRMED if all(map(is_as_due, ran)) else FAILED


def _of_arithmetic(keys: Mapping[str, Any] | None) -> str:
    """The default must allow all that was measured."""
    if keys is None:
        return NOT_TRIED
    usual = DEVICE_DEFAULTS["npu"]
    behaves = all(keys[key] in ("ieee", getattr(usual, key)) for key in BEHAVIOURS)
    functions = ((own, keys[own]["ulps"]) for own in keys.keys() - BEHAVIOURS.keys())
    is_within = all(
        ulps <= usual.functions.get(own, Accuracy()).ulps + _OF_THE_MODEL for own, ulps in functions
    )
    return CONFIRMED if behaves and is_within else FAILED


def _of_finding(verdicts: Sequence[VerdictRecord]) -> str:
    if not (ran := [verdict for verdict in verdicts if verdict["status"] == "PASS"]):
        return NOT_TRIED
    chip, environment = ran[0]["device"]["chip"], ran[0]["environment"]
    is_known = (
        chip != UNKNOWN_MODEL
        and environment["driver"]
        and "unknown" not in (environment["cann"] or "unknown")
    )
    return CONFIRMED if is_known else FAILED


def rows_of(evidence: Evidence) -> dict[str, str]:
    """By the first cell of each row that it can try. Without a card it confirms none."""
    verdicts = evidence.verdicts
    baselines = [verdict for verdict in verdicts if verdict["family"] != GUARDED]
    fused = [own for own in baselines if any("the fused operator" in note for note in own["notes"])]
    rows = {
        "the verdict": _of_runs([own for own in baselines if own["outputs"]]),
        "the default `arithmetic`": _of_arithmetic(evidence.arithmetic),
        "finding cards, the chip, the driver and CANN's version": _of_finding(verdicts),
        "function kernels and their guards": _of_runs([own for own in verdicts if own["family"] == GUARDED]),
        "the torch baselines": _of_runs(baselines) if fused or _of_runs(baselines) == FAILED else NOT_TRIED,
        "HCCL": _of_runs([own for own in baselines if own["family"] in _WITH_RANKS]),
    }
    return rows if evidence.has_card else dict.fromkeys(rows, NOT_TRIED)
