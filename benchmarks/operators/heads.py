"""Attention with a batch and heads, as [batch, token, head, column], on estimates."""

from collections.abc import Mapping

import numpy as np

import kernelgold as kg
from benchmarks.operators.kernels import variants
from kernelgold.numerics.formats import round_to


def tensor(case: kg.Case, file: str) -> kg.Tensor:
    axes = {"batch": case.batch, "token": case.tokens, "head": case.heads, "column": case.width}
    return kg.Tensor(file, "float16", axes)


def generate(case: kg.Case) -> dict[str, kg.Array]:
    q, k, v = np.random.default_rng(case.seed).standard_normal((3, *tensor(case, "").shape))
    return {"q.bin": q, "k.bin": k, "v.bin": kg.with_profile(v, case.inputs)}


def reference(case: kg.Case, golden: kg.Folder, rounding: Mapping[str, str]) -> dict[str, kg.Estimate]:
    q, k, v = (golden[f"{stem}.bin"][:] for stem in "qkv")
    inner = rounding["accumulate"]
    # One query row at a time, [batch, token, head, 1, column], so that the result has the file's order.
    scores = kg.dot(q[:, :, :, None], k.transpose(0, 2, 3, 1)[:, None], inner) / np.sqrt(case.width)
    shifted = kg.rounded(kg.rounded(scores, "float32") - scores.value.max(axis=-1, keepdims=True), "float32")
    p = kg.rounded(shifted.apply(np.exp, np.exp, ulps=2), rounding["p"])
    o = kg.dot(p, v.transpose(0, 2, 1, 3)[:, None], inner) / kg.row_sum(p, inner)
    return {"o": kg.rounded(o, "float32")}


def catalogue(case: kg.Case, golden: kg.Folder, rounding: Mapping[str, str]) -> kg.Catalogue:
    q, k, v = (golden[f"{stem}.bin"][:].astype(np.float32).swapaxes(1, 2) for stem in "qkv")
    heads = np.arange(case.heads)

    def run(
        scale: kg.Array | float = 1.0,
        key_heads: kg.Array = heads,
        p_in: str = rounding["p"],
        keys: int | None = None,
        gain: kg.Array | float = 1.0,
    ) -> dict[str, kg.Array]:
        scores = q @ k[:, key_heads, :keys].swapaxes(2, 3) * np.float32(scale / np.sqrt(case.width))
        p = np.exp(scores - scores.max(axis=3, keepdims=True))
        o = round_to(p, p_in) @ v[:, key_heads, :keys] / p.sum(axis=3, keepdims=True)
        return {"o.bin": (o * gain).swapaxes(1, 2)}

    last = (heads == case.heads - 1)[:, None, None]
    faulty: dict[str, dict[str, object]] = {
        "the scores scaled by 1.003": {"scale": 1.003},
        "the scores scaled by 1.01 in one head": {"scale": 1 + 0.01 * last},
        "one head scaled by 1.002": {"gain": 1 + 0.002 * last},
        "one head reads another's keys": {"key_heads": np.minimum(heads, case.heads - 2)},
        "the last key dropped": {"keys": -1},
        "p in bfloat16": {"p_in": "bfloat16"},
    }
    return kg.Catalogue(
        variants(run, {"plain": {}, "p in float32": {"p_in": "float32"}}), variants(run, faulty)
    )


FAMILY = kg.Family(
    name="heads",
    pattern="heads_B_{batch}_T_{tokens}_H_{heads}_W_{width}",
    fields=[
        *map(kg.Field, ("batch", "tokens", "heads", "width")),
        kg.Field("seed", 0, minimum=0),
        kg.Field("inputs", "normal", kg.PROFILES),
    ],
    tensors=lambda case: [tensor(case, f"{stem}.bin") for stem in "qkv"],
    generate=generate,
    outputs=lambda case: [kg.Output(tensor(case, "o.bin"), reference="o")],
    reference=reference,
    rounding={"accumulate": "float32", "p": "float16", "output": "float16"},
    catalogue=catalogue,
    probes=["inputs"],
)
