"""Which rows of docs/cards.md a selftest confirms. tests/npu runs the command."""

from helpers import ROOT
from kernelgold.commands.selftest.rows import Evidence, rows_of

IEEE = dict.fromkeys(("subnormals", "accumulator", "ties", "overflow"), "ieee") | {"exp": {"ulps": 2}}


def verdict(family, kernel="torch", status="PASS", reason=""):
    return {
        "family": family,
        "kernel": kernel,
        "status": status,
        "reason": reason,
        "outputs": [] if status in ("CRASH", "UNSUPPORTED") else [{}],
        "notes": ["the fused operator"],
        "device": {"chip": "Ascend 910B3"},
        "environment": {"driver": "25.2", "cann": "8.3"},
    }


GOOD = [
    verdict("tfa"),
    verdict("matmul"),
    verdict("twice", "writes_past", "FAIL", "it writes past the end of y"),
]


def unconfirmed(verdicts=GOOD, arithmetic=IEEE):
    return {
        row: state
        for row, state in rows_of(Evidence(True, verdicts, arithmetic)).items()
        if state != "confirmed"
    }


def test_its_rows_are_the_manuals_and_need_a_card():
    assert unconfirmed() == {}
    rows = rows_of(Evidence(False, GOOD, IEEE))
    assert set(rows.values()) == {"not tried"}
    assert all(f"\n| {row} |" in (ROOT / "docs/cards.md").read_text() for row in rows)


def test_a_row_fails_or_is_not_tried_by_its_own_evidence():
    assert unconfirmed([*GOOD, verdict("twice", "reads_past")]) == {
        "function kernels and their guards": "failed"
    }
    assert unconfirmed([*GOOD, verdict("w4a8", status="CRASH")]) == {"the torch baselines": "failed"}
    assert unconfirmed([GOOD[0], verdict("matmul", status="UNSUPPORTED"), GOOD[2]]) == {"HCCL": "not tried"}
    for change in ({"accumulator": "truncates"}, {"exp": {"ulps": 99}}, {"overflow": "saturates"}):
        assert unconfirmed(arithmetic=IEEE | change) == {"the default `arithmetic`": "failed"}
    assert unconfirmed(arithmetic=None) == {"the default `arithmetic`": "not tried"}
