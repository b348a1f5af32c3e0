"""The workspace that `selftest` runs, and what each of its runs must give."""

from pathlib import Path
from typing import Any

from kernelgold.checking.verdict import VerdictRecord

GUARDED = "twice"
OPERATOR = f"""import kernelgold as kg

FAMILY = kg.family_of(lambda x: x + x, {{"x": "rows width"}}, {{"y": "rows width"}}, name="{GUARDED}")
"""
# What the verdict on each function of planted.py must say.
_PLANTED = {
    "right": "",
    "right_by_the_storage": "",
    "right_and_allocates": "",
    "writes_past": "it writes past the end of y",
    "reads_past": "it reads past the end of x",
    "leaves_a_row": "elements of y were never written",
    "changes_its_input": "the kernel changed its input x",
    "keeps_a_sum": "a second call breaks",
}
# Each is within its fused operator's limits.
_CASES = {
    GUARDED: [{"rows": 9, "width": 130, "dtype": "float16"}],
    "tfa": [{"head_size": 128, "s0": 128, "s1": 256, "causal": True}],
    "attention": [
        {"batch": 2, "s1": 256, "heads": 8, "kv_heads": 2, "head_size": 128, "causal": True, "lse": True}
        | own
        for own in ({"s0": 128}, {"s0": 1, "page": 128, "lengths": "ragged"})
    ],
    "w4a8": [{"m": 16, "n": 256, "k": 512, "group": 256}],
    "grouped_matmul": [{"m": 64, "n": 256, "k": 512, "experts": 4, "quant": ["none", "w8a8", "w4a8"]}],
    "matmul": [
        {"op": ["matmul_allreduce", "matmul_reduce_scatter", "allgather_matmul"], "pes": 2}
        | {"m": 64, "n": 128, "k": 256}
    ],
    "dispatch": ["shape_8_64_2_4_2+dtype-float16"],
    "combine": ["shape_8_64_2_4_2+dtype-float16"],
}


def config_for(python: str | None) -> dict[str, Any]:
    on_card = {"device": "npu"} | ({"python": python} if python else {})
    kernels: dict[str, Any] = {
        family: {"torch": on_card | {"function": f"kernelgold.baselines.{family}:run"}} for family in _CASES
    }
    kernels["tfa"]["torch"]["rounding"] = {"output": "float16"}
    grouped = kernels["grouped_matmul"]["torch"]
    kernels["grouped_matmul"] = {
        "torch": grouped | {"only": {"quant": ["none", "w8a8"]}},
        "torch_w4a8": grouped | {"only": {"quant": "w4a8"}, "rounding": {"accumulate": "float16"}},
    }
    planted = Path(__file__).with_name("planted.py")
    kernels[GUARDED] = {name: on_card | {"function": f"{planted}:{name}"} for name in _PLANTED}
    return {"operators": ["twice.py"], "cases": _CASES, "kernels": kernels}


def is_as_due(verdict: VerdictRecord) -> bool:
    if says := verdict["family"] == GUARDED and _PLANTED[verdict["kernel"]]:
        return verdict["status"] == "FAIL" and says in verdict["reason"]
    return bool(verdict["status"] == "PASS")
