"""W4A8's golden files."""

from collections.abc import Iterator, Mapping

import numpy as np

from kernelgold import Array, Case, Tensor, in_parallel, row_blocks
from kernelgold.emulation import format_of, outlier_columns, round_to, round_to_half_in_place

_TOKENS, _COLUMNS = 128, 256  # a block's accumulator and products stay in the cache
_VELTKAMP = np.float32(2**13 + 1)


def tensors(case: Case) -> Iterator[Tensor]:
    yield Tensor("inputA.dat", "uint8", {"half token": 2 * case.m, "pair": case.k // 2}, name="a")
    yield Tensor("inputB.dat", "uint8", {"k": case.k, "pair": case.n // 2}, name="b")
    yield Tensor("inputScale.dat", "uint64", {"group": case.k // case.group, "column": case.n}, name="scale")
    yield Tensor("inputBias.dat", "float32", {"column": case.n}, name="bias")
    yield Tensor("inputPerTokenScale.dat", "float32", {"token": case.m}, name="token_scale")
    yield Tensor("expected.dat", "float32", {"token": case.m, "column": case.n})


def _draw(case: Case, random: np.random.Generator) -> tuple[Array, Array, Array, Array]:
    """x, w, the scales s and the token scales."""
    groups = (case.k // case.group, case.n)
    lowest, above = (-128, 128) if case.inputs == "extreme" else (-100, 100)
    x = random.integers(lowest, above, (case.m, case.k), np.int8)
    w = random.integers(-8, 8, (case.k, case.n), np.int8)
    if case.inputs == "extreme":
        pick = random.integers(0, 8, x.shape, np.int8)
        x = np.select([pick == 0, pick == 1, pick == 2], np.array([-128, 127, -8], np.int8).tolist(), x)
        w[random.integers(0, 8, w.shape, np.int8) == 0] = -8
    channel, group, token = (
        random.normal(0, deviation, shape).astype(np.float32)
        for deviation, shape in ((0.01, (case.n,)), (12, groups), (0.01, (case.m,)))
    )
    if case.inputs == "positive":
        # Scales that fall with k keep the float16 accumulator in range.
        return np.abs(x), w & 7, np.abs(channel * group) * np.float32(min(1, 1024 / case.k)), np.abs(token)
    if case.inputs == "outliers":
        # As a quantiser leaves them: a few columns fill int8's range, the rest little of it.
        x, columns = x // 16, outlier_columns(case.k)
        x[:, columns], token = np.where(x[:, columns] < 0, -127, 127), 400 * token
    return x.astype(np.int8), w, channel * group, token


def _draw_exact(case: Case, random: np.random.Generator) -> tuple[Array, Array, Array, Array]:
    """Sums so small that no format rounds them, with every k seen by some token."""

    def sparse(per_token: int) -> Array:
        return random.random((case.m, case.k), np.float32) < min(0.5, per_token / case.k)

    signs = random.integers(0, 2, (2, case.m, case.k), np.int8) * 2 - 1
    covered = np.arange(case.k) % case.m == np.arange(case.m)[:, None]
    x = 16 * signs[0] * sparse(4) + signs[1] * (sparse(64) | covered) + 8
    w = random.integers(-3, 4, (case.k, case.n), np.int8)
    w[1::2] = -w[0::2]  # keeps the bias small, whose last bits the output format would lose
    scale = random.choice([-0.25, -0.125, 0.125, 0.25], (case.k // case.group, case.n))
    return (
        x.astype(np.int8),
        w,
        scale.astype(np.float32),
        random.choice([0.5, 1, 2], case.m).astype(np.float32),
    )


def _pack(values: Array) -> Array:
    nibbles = values.view(np.uint8)
    return np.asarray((nibbles[:, 0::2] & 15) | (nibbles[:, 1::2] << 4))


def bias_of(w: Array, scale: Array) -> Array:
    sums = w.reshape(len(scale), -1, w.shape[1]).sum(axis=1, dtype=np.int32)
    return np.asarray(8 * (sums * scale.astype(np.float64)).sum(axis=0), np.float32)


def _products(a: Array, w: Array, scale: Array) -> Iterator[Array]:
    """Each group's exact integer product times its scales, in float32."""
    size = len(w) // len(scale)
    for index, group_scale in enumerate(scale):
        span = slice(index * size, (index + 1) * size)
        product = (a[:, span] @ w[span]).astype(np.float32, copy=False)
        product *= group_scale
        yield product


def _accumulate(a: Array, w: Array, scale: Array) -> Array:
    """The float16 accumulator, rounded in float32 arithmetic unless it comes near overflow."""
    total = np.zeros((len(a), w.shape[1]), np.float32)
    scratch = np.empty_like(total)
    for term in _products(a, w, scale):
        round_to_half_in_place(term, scratch)
        term += total
        if not max(term.max(), -term.min()) < format_of("float16").largest / 4:
            return _accumulate_with_casts(a, w, scale)
        # Veltkamp's split rounds to 11 bits, ties to even. A subnormal sum of two float16 numbers is exact.
        np.multiply(term, _VELTKAMP, out=total)
        np.subtract(total, term, out=term)
        total -= term
    return total


def _accumulate_with_casts(a: Array, w: Array, scale: Array) -> Array:
    total = np.zeros((len(a), w.shape[1]), np.float32)
    for term in _products(a, w, scale):
        total = round_to(total + round_to(term, "float16"), "float16")
    return total


def expected(a: Array, w: Array, scale: Array, bias: Array, token: Array) -> Iterator[Array]:
    """Blocks of rows of expected.dat, from the int4 values of A [2m, k] and w [k, n]."""
    exact_in = np.float32 if 64 * len(w) // len(scale) <= 2**24 else np.float64
    for tokens in row_blocks(len(token), 1, block_size=4 * _TOKENS):
        halves = a[2 * tokens.start : 2 * tokens.stop].astype(exact_in)

        def strip(columns: slice, halves: Array = halves, tokens: slice = tokens) -> Array:
            weights = w[:, columns].astype(exact_in)
            with np.errstate(invalid="ignore", over="ignore"):
                parts = row_blocks(len(halves), 1, block_size=2 * _TOKENS)
                total = np.vstack([_accumulate(halves[rows], weights, scale[:, columns]) for rows in parts])
                return np.asarray((total[0::2] * 16 + total[1::2] + bias[columns]) * token[tokens, None])

        yield np.hstack(list(in_parallel(strip, row_blocks(w.shape[1], 1, block_size=_COLUMNS))))


def generate(case: Case) -> Iterator[dict[str, Array]]:
    draw = _draw_exact if case.inputs == "exact" else _draw
    return _files(case, *draw(case, np.random.default_rng(case.seed)))


def captured_tensors(case: Case) -> Iterator[Tensor]:
    yield Tensor("x", "int8", {"token": case.m, "k": case.k})
    yield Tensor("weight", "int4", {"k": case.k, "column": case.n})
    yield Tensor("scale", "float32", {"group": case.k // case.group, "column": case.n})
    yield Tensor("token_scale", "float32", {"token": case.m})


def from_capture(case: Case, captured: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
    scale, token = (np.ascontiguousarray(captured[name]) for name in ("scale", "token_scale"))
    return _files(case, captured["x"], captured["weight"].astype(np.int8, order="C"), scale, token)


def _files(case: Case, x: Array, w: Array, scale: Array, token: Array) -> Iterator[dict[str, Array]]:
    a = np.stack([x >> 4, (x & 15) - 8], axis=1).reshape(2 * case.m, case.k)
    bias, packed = bias_of(w, scale), _pack(w)
    if case.layout == "zn":
        packed = (
            packed.reshape(case.k // 16, 16, case.n // 64, 32).transpose(2, 0, 1, 3).reshape(packed.shape)
        )
    yield {
        "inputA.dat": _pack(a),
        "inputB.dat": packed,
        "inputScale.dat": scale.view(np.uint32),
        "inputBias.dat": bias,
        "inputPerTokenScale.dat": token,
    }
    for rows in expected(a, w, scale, bias, token):
        yield {"expected.dat": rows}
