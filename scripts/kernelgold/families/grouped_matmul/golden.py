"""The grouped product's inputs, one expert at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from kernelgold import Array, Case, Folder, Refusal, Tensor, in_parallel, row_blocks, with_profile
from kernelgold.emulation import round_to
from kernelgold.families.w4a8.golden import bias_of

MX_BLOCK = 32
_DTYPES = {"none": ("bfloat16", "bfloat16"), "w8a8": ("int8", "int8"), "w4a8": ("int8", "int4_x2")}


def tensors(case: Case) -> Iterator[Tensor]:
    token, expert, column = {"token": case.m}, {"expert": case.experts}, {"column": case.n}
    x, weight = _DTYPES.get(case.quant, ("float8_e4m3fn", "float8_e4m3fn"))
    yield Tensor("x.bin", x, token | {"k": case.k})
    yield Tensor("weight.bin", weight, expert | {"k": case.k} | column)
    yield Tensor("group_list.bin", "int64", expert)
    if case.quant == "w8a8":
        yield Tensor("scale.bin", "bfloat16", expert | column)
    if case.quant == "w4a8":
        yield Tensor("scale.bin", "uint64", expert | {"group": case.k // case.group} | column)
        yield Tensor("bias.bin", "float32", expert | column)
    if case.quant == "mxfp8":
        pairs = {"pair": case.k // (2 * MX_BLOCK)}
        yield Tensor("scale.bin", "float8_e8m0fnu", expert | pairs | column | {"block": 2})
        yield Tensor("per_token_scale.bin", "float8_e8m0fnu", token | pairs | {"block": 2})
    elif case.quant != "none":
        yield Tensor("per_token_scale.bin", "float32", token)


def group_ends(case: Case, golden: Folder) -> Array:
    """The row after each expert's last."""
    listed = golden["group_list.bin"][:]
    return listed.cumsum() if case.group_list_type else listed


def _sizes(case: Case) -> Array:
    random, experts = np.random.default_rng((case.seed, 0)), case.experts
    if case.groups == "even":
        return np.asarray(np.diff(np.arange(experts + 1) * case.m // experts))
    weights = random.permutation(1 / np.arange(1, experts + 1))
    if case.groups == "empty":  # the first, the last, and a run of others
        weights[[0, -1][: experts - 1]] = 0
        weights[2 : 2 + experts // 3] = 0
    return random.multinomial(
        max(1, case.m * 3 // 4) if case.groups == "short" else case.m, weights / weights.sum()
    )


def _quantised(case: Case, values: Array, largest: int, block: int) -> tuple[Array, Array]:
    """With a scale for each `block` along the first axis, which takes the largest to `largest`."""
    blocks = values.reshape(-1, block, values.shape[1])
    scale = np.maximum(np.abs(blocks).max(axis=1, keepdims=True), 1e-20) / np.float32(largest)
    if case.quant == "mxfp8":
        scale = 2 ** np.floor(np.log2(scale))
        return round_to(blocks / scale, "float8_e4m3fn").reshape(values.shape), scale[:, 0]
    return np.rint(blocks / scale).clip(-largest - 1, largest).reshape(values.shape).astype(np.int8), scale[
        :, 0
    ]


def _expert(case: Case, index: int) -> dict[str, Array]:
    """Experts, columns and blocks of k differ in size, so that another's scale shows."""
    random = np.random.default_rng((case.seed, 1, index))
    w = random.standard_normal((case.k, case.n), np.float32)
    w = np.abs(w) if case.inputs == "positive" else w
    w *= (2 ** random.uniform(-1, 1, case.n) * 2 ** random.uniform(-1, 1) / np.sqrt(case.k)).astype(
        np.float32
    )
    w *= (
        2
        ** random.integers(-1, 2, -(-case.k // MX_BLOCK)).astype(np.float32).repeat(MX_BLOCK)[: case.k, None]
    )
    if case.quant == "none":
        return {"weight.bin": w[None]}
    largest, block = {"w8a8": (127, case.k), "w4a8": (7, case.group), "mxfp8": (256, MX_BLOCK)}[case.quant]
    w, scale = _quantised(case, w, largest, block)
    if case.quant == "mxfp8":
        return {"weight.bin": w[None], "scale.bin": scale.reshape(1, -1, 2, case.n).swapaxes(2, 3)}
    return _int4_files(w, scale) if case.quant == "w4a8" else {"weight.bin": w[None], "scale.bin": scale}


def _int4_files(w: Array, scale: Array) -> dict[str, Array]:
    words = np.ascontiguousarray(scale, np.float32).view(np.uint32)
    return {"weight.bin": w[None], "scale.bin": words[None], "bias.bin": bias_of(w, scale)[None]}


def _tokens(case: Case, rows: slice) -> dict[str, Array]:
    random = np.random.default_rng((case.seed, 2, rows.start))
    x = with_profile(random.standard_normal((rows.stop - rows.start, case.k), np.float32), case.inputs)
    x *= 2 ** random.uniform(-2, 1, (len(x), 1)).astype(np.float32)
    if case.quant == "none":
        return {"x.bin": x}
    is_mx = case.quant == "mxfp8"
    x, scale = _quantised(case, np.ascontiguousarray(x.T), *((256, MX_BLOCK) if is_mx else (127, case.k)))
    return {"x.bin": x.T, "per_token_scale.bin": scale.T.reshape(x.shape[1], -1, 2) if is_mx else scale[0]}


def generate(case: Case) -> Iterator[dict[str, Array]]:
    yield {"group_list.bin": _sizes(case) if case.group_list_type else _sizes(case).cumsum()}
    yield from in_parallel(lambda rows: _tokens(case, rows), row_blocks(case.m, case.k))
    yield from (_expert(case, index) for index in range(case.experts))


def captured_tensors(case: Case) -> Iterator[Tensor]:
    """With int4 weights one to a byte and their scales in float32, from which the bias is made."""
    plain = {"int4_x2": "int4", "uint64": "float32"}
    for tensor in (tensor for tensor in tensors(case) if tensor.file != "bias.bin"):
        yield replace(tensor, file=tensor.argument, dtype=plain.get(tensor.dtype, tensor.dtype))


def from_capture(case: Case, captured: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
    listed = captured["group_list"]
    sizes = listed if case.group_list_type else np.diff(listed, prepend=0)
    if sizes.min() < 0 or sizes.sum() > case.m:
        kind = "each expert's rows" if case.group_list_type else "running totals"
        raise Refusal(
            f"with group_list_type {case.group_list_type}, group_list must hold {kind}, of {case.m} at most"
        )
    derived = ("weight", "scale") if case.quant == "w4a8" else ()
    yield {f"{name}.bin": values for name, values in captured.items() if name not in derived}
    for w, scale in zip(*(captured[name] for name in derived), strict=True):
        yield _int4_files(w.astype(np.int8), scale)
