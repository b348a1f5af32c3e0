"""A router: the k experts with the largest logits, and their share of the softmax among themselves."""

from collections.abc import Iterator, Mapping

import numpy as np

import kernelgold as kg
from benchmarks.operators.kernels import variants
from benchmarks.operators.softmax import softmax


def generate(case: kg.Case) -> dict[str, kg.Array]:
    logits = np.random.default_rng(case.seed).standard_normal((case.tokens, case.experts))
    return {"logits.bin": kg.with_profile(logits, case.inputs)}


def outputs(case: kg.Case) -> Iterator[kg.Output]:
    axes = {"token": case.tokens, "slot": case.k}
    yield kg.Output(kg.Tensor("ids.bin", "int32", axes), reference="logits", rule=kg.TopK())
    weights = kg.Chosen("ids.bin", then=lambda logits, rounding: softmax(logits, rounding["inner"]))
    yield kg.Output(kg.Tensor("weights.bin", "float32", axes), reference="logits", rule=weights)


def catalogue(case: kg.Case, golden: kg.Folder, rounding: Mapping[str, str]) -> kg.Catalogue:
    logits = golden["logits.bin"][:].astype(np.float32)

    def run(
        last_first: bool = False,
        slots: list[int] | None = None,
        seen: int | None = None,
        weighed: list[int] | None = None,
        key: str = "float32",
    ) -> dict[str, kg.Array]:
        keys = -logits[:, :seen].astype(kg.numpy_dtype(key)).astype(np.float32)
        order = np.argsort(keys[:, ::-1] if last_first else keys, axis=1, kind="stable")
        order = case.experts - 1 - order if last_first else order
        ids = order[:, slots or slice(case.k)]
        chosen = np.take_along_axis(logits, order[:, weighed] if weighed else ids, axis=1)
        p = np.exp(chosen - chosen.max(axis=1, keepdims=True))
        return {"ids.bin": ids, "weights.bin": p / p.sum(axis=1, keepdims=True)}

    first = list(range(case.k - 1))
    right: dict[str, dict[str, object]] = {"ties to the first": {}, "ties to the last": {"last_first": True}}
    faulty: dict[str, dict[str, object]] = {
        "the k-th expert passed over": {"slots": [*first, case.k]},
        "an expert chosen twice": {"slots": [*first, 0]},
        "the smallest first": {"slots": [case.k - 1, *first[::-1]]},
        "the last expert never chosen": {"seen": case.experts - 1},
        "a weight that is not its expert's": {"weighed": [*first, case.k]},
        "logits compared in float8": {"key": "float8_e5m2"},
    }
    return kg.Catalogue(variants(run, right), variants(run, faulty))


FAMILY = kg.Family(
    name="gating",
    pattern="gating_T_{tokens}_E_{experts}_K_{k}",
    fields=[
        kg.Field("tokens"),
        kg.Field("experts"),
        kg.Field("k"),
        kg.Field("seed", 0, minimum=0),
        kg.Field("inputs", "normal", kg.PROFILES),
    ],
    tensors=lambda case: [
        kg.Tensor("logits.bin", "bfloat16", {"token": case.tokens, "expert": case.experts})
    ],
    generate=generate,
    outputs=outputs,
    reference=lambda case, golden, rounding: {"logits": kg.Estimate(golden["logits.bin"][:])},
    rounding={"inner": "float32", "output": "float32"},
    catalogue=catalogue,
    probes=["inputs"],
)
