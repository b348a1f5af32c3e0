"""x · gain, quantised with a scale for each row, or in an MX format with one for each 32 columns."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

import kernelgold as kg
from benchmarks.operators.kernels import variants

# The file's dtype, and what a row's or block's largest element is brought to.
FORMATS = {
    "int8": ("int8", 127),
    "int4": ("int4_x2", 7),
    "e4m3": ("float8_e4m3fn", 448),
    "e5m2": ("float8_e5m2", 57344),
    "mxfp8": ("float8_e4m3fn", 256),
    "mxfp4": ("float4_e2m1fn_x2", 4),
}


def block_of(case: kg.Case) -> int:
    return 32 if case.to.startswith("mx") else int(case.width)


def tensors(case: kg.Case) -> Iterator[kg.Tensor]:
    yield kg.Tensor("x.bin", "bfloat16", {"token": case.tokens, "column": case.width})
    yield kg.Tensor("gain.bin", "float32", {"column": case.width})


def generate(case: kg.Case) -> dict[str, kg.Array]:
    random = np.random.default_rng(case.seed)
    x = kg.with_profile(random.standard_normal((case.tokens, case.width)), case.inputs)
    x[1:2] = 0
    return {"x.bin": x, "gain.bin": random.uniform(0.5, 2, case.width)}


def outputs(case: kg.Case) -> Iterator[kg.Output]:
    q = kg.Tensor("q.bin", FORMATS[case.to][0], {"token": case.tokens, "column": case.width})
    yield kg.Output(q, reference="y", rule=kg.Quantised(scale="scale.bin", block=block_of(case)))
    axes = {"token": case.tokens, "block": -(-case.width // block_of(case))}
    dtype = "float8_e8m0fnu" if case.to.startswith("mx") else "float32"
    yield kg.Output(kg.Tensor("scale.bin", dtype, axes), reference="scale")


def reference(case: kg.Case, golden: kg.Folder, rounding: Mapping[str, str]) -> dict[str, kg.Estimate]:
    y = kg.rounded(kg.Estimate(golden["x.bin"][:]) * golden["gain.bin"][:], rounding["product"])
    return {"y": y, "scale": kg.rounded(kg.abs_max(y, block_of(case)) / FORMATS[case.to][1], "float32")}


def catalogue(case: kg.Case, golden: kg.Folder, rounding: Mapping[str, str]) -> kg.Catalogue:
    exact, block = golden["x.bin"][:].astype(np.float32) * golden["gain.bin"][:], block_of(case)
    top, is_mx = np.float32(FORMATS[case.to][1]), case.to.startswith("mx")

    def run(
        multiplies: bool = False,
        told: float = 1,
        used: float = 1,
        change: Callable[[kg.Array], kg.Array] = lambda q: q,
        shift: int = 0,
        product: str = rounding["product"],
        size: Callable[[kg.Array], kg.Array] = np.abs,
    ) -> dict[str, kg.Array]:
        y = exact.astype(kg.numpy_dtype(product)).astype(np.float32)
        largest = np.abs(np.maximum.reduceat(size(y), range(0, case.width, block), axis=1))
        scale = largest / top
        if is_mx:
            scale = np.ldexp(np.float32(1), np.where(scale > 0, np.frexp(scale)[1] - 1, -127))
        inverse = top / largest if multiplies and not is_mx else 1 / scale
        each, inverse = (np.repeat(np.roll(s, shift, 0), block, 1)[:, : case.width] for s in (scale, inverse))
        q = np.nan_to_num(y * inverse if multiplies else y / each) * np.float32(used)
        return {"q.bin": change(q), "scale.bin": scale * np.float32(told)}

    right: dict[str, dict[str, object]] = {
        "divides by the scale": {},
        "multiplies by its inverse": {"multiplies": True},
    }
    faulty: dict[str, dict[str, object]] = {
        "another token's scale": {"shift": 1},
        "the maximum taken without its sign": {"size": lambda y: y},
        "a scale twice as large": {"told": 2, "used": 0.5},
        "elements swapped in pairs": {"change": lambda q: q.reshape(-1, 2)[:, ::-1].reshape(q.shape)},
    }
    if rounding["product"] == "float32":
        faulty["the product in bfloat16"] = {"product": "bfloat16"}
    if case.to.startswith("int"):
        right["ties away from zero"] = {
            "change": lambda q: np.trunc(q + np.copysign(0.5, q, dtype=np.float64))
        }
        faulty |= {
            f"{top - 1:.0f} for {top:.0f} in both": {"told": top / (top - 1), "used": (top - 1) / top},
            f"{top - 1:.0f} for {top:.0f} in the elements": {"used": (top - 1) / top},
            "rounded down": {"change": np.floor},
        }
    return kg.Catalogue(variants(run, right), variants(run, faulty))


FAMILY = kg.Family(
    name="quantiser",
    pattern="quantiser_T_{tokens}_W_{width}_{to}",
    fields=[
        kg.Field("tokens"),
        kg.Field("width", multiple_of=2),
        kg.Field("to", choices=tuple(FORMATS)),
        kg.Field("seed", 0, minimum=0),
        kg.Field("inputs", "normal", kg.PROFILES),
    ],
    tensors=tensors,
    generate=generate,
    outputs=outputs,
    reference=reference,
    rounding={"product": "float32", "output": "float32"},
    catalogue=catalogue,
    probes=["inputs"],
)
