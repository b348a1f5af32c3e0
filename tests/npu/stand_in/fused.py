"""The fused operators that the baselines call. Each refuses what the vendor's manuals rule out.

The arithmetic is plain float64, so it says nothing about a card's.
"""

import os

import numpy as np

from stand_in.collectives import from_all, place_in, summed
from stand_in.habits import product, store
from stand_in.tensors import require, wide


def _require_chip(*names):
    chip = os.environ.get("STAND_IN_CHIP", "Ascend910B3")
    require(any(name in chip for name in names), f"{chip} does not have it")


def _product(a, b, communicator, sizes, gathers_or_scatters=True):
    require(a.dtype.itemsize == 2 and a.flags.c_contiguous, "x1 must be 16-bit, and not transposed")
    require(place_in(communicator)[1] in sizes, f"it takes {sizes} cards")
    require(256 <= a.shape[1] < 65535 or not gathers_or_scatters, "k is out of range")
    return product(a, b).astype(a.dtype)


def MatmulAllReduce(a, b, bias, communicator: str, op: str, turn: int, mode: int, out):
    _require_chip("910B")
    store(out, summed(communicator, _product(a, b, communicator, (1, 2, 4, 8), False)))


def MatmulReduceScatter(a, b, bias, communicator: str, op: str, turn: int, mode: int, out):
    rank, ranks = place_in(communicator)
    store(out, np.split(summed(communicator, _product(a, b, communicator, (2, 4, 8))), ranks)[rank])


def AllGatherMatmul(a, b, bias, communicator: str, index: int, turn: int, mode: int, out, gathered):
    require(a.flags.c_contiguous, "x1 must not be transposed")
    whole = np.concatenate(from_all(communicator, np.asarray(a)))
    store(out, _product(whole, b, communicator, (2, 4, 8)))
    if gathered.size:
        gathered[...] = whole


def _attend(q, k, v, scale, hidden):
    """[sequence, head, position, column]. The output, and the log-sum-exp, which is +inf without keys."""
    require(q.dtype == k.dtype == v.dtype and q.dtype.itemsize == 2 and k.shape == v.shape, "wrong q, k or v")
    k, v = (wide(x).repeat(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = np.where(hidden, -np.inf, wide(q) @ k.swapaxes(2, 3) * scale)
    p = np.nan_to_num(np.exp(scores - scores.max(-1, keepdims=True)))
    lse = np.logaddexp.reduce(scores, -1, keepdims=True)
    o = wide(p.astype(q.dtype)) @ np.nan_to_num(v) / np.maximum(p.sum(-1, keepdims=True), 1)
    return o, np.where(np.isinf(lse), np.inf, lse)


def FlashAttentionScore(
    q,
    k,
    v,
    pse,
    dropped,
    padding,
    mask,
    prefix,
    scale: float,
    kept: float,
    before: int,
    after: int,
    heads: int,
    layout: str,
    precise: int,
    sparse_mode: int,
    maxima,
    sums,
    softmax,
    out,
):
    require((layout, heads, kept, sparse_mode) == ("BNSD", q.shape[1], 1, 0), "wrong layout or options")
    require(q.shape[3] <= 768 and max(q.shape[2], k.shape[2]) <= 1 << 20, "a size is out of range")
    require(mask is None or (mask.shape == (q.shape[2], k.shape[2]) and not mask.all(-1).any()), "wrong mask")
    store(out, _attend(q, k, v, scale, False if mask is None else np.asarray(mask))[0])


def FusedInferAttentionScoreV2(
    q,
    keys,
    values,
    pse,
    mask,
    q_lengths,
    kv_lengths,
    dequant1,
    quant1,
    dequant2,
    quant2,
    offset2,
    antiquant,
    antiquant_offset,
    block_table,
    q_padding,
    kv_padding,
    k_scale,
    k_offset,
    v_scale,
    v_offset,
    k_prefix,
    v_prefix,
    prefix_length,
    heads: int,
    scale: float,
    before: int,
    after: int,
    layout: str,
    kv_heads: int,
    sparse_mode: int,
    precise: int,
    page: int,
    antiquant_mode: int,
    wants_lse: bool,
    k_mode: int,
    v_mode: int,
    out,
    lse,
):
    _require_chip("910B", "910_93")
    require(layout in ("BSND", "BNSD") and wants_lse and q_lengths in (None, []), "wrong layout or options")
    (k,), (v,) = keys, values
    q, out = (x.swapaxes(1, 2) if layout == "BSND" else x for x in (q, out))
    batch, _, queries, size = q.shape
    require(
        q.shape[1] == heads <= 256 and heads % kv_heads == 0 and heads // kv_heads <= 64, "too many heads"
    )
    require(batch <= 65536 and size <= 512 and size % 16 == 0, "a size is out of range")
    if block_table is not None:
        require(k.shape[1:] == (page, kv_heads * size) and k.shape[2] <= 65535 and kv_lengths, "wrong cache")
        require(page <= 512 and (queries == 1 or page % 128 == 0), "wrong block_size")
        k, v = (x[np.asarray(block_table)].reshape(batch, -1, kv_heads, size) for x in (k, v))
    k, v = (x.swapaxes(1, 2) if block_table is not None or layout == "BSND" else x for x in (k, v))
    lengths, places = np.reshape(kv_lengths or k.shape[2], (-1, 1, 1, 1)), np.arange(k.shape[2])
    require(queries > 1 or lengths.max() <= 262144, "too many keys for one query")
    hidden = places >= lengths
    if sparse_mode or mask is not None:
        require(sparse_mode == 3 and np.array_equal(mask, ~np.tri(2048, dtype=bool)), "wrong mask")
        hidden = places > np.arange(queries)[:, None] + lengths - queries
    for target, result in zip((out, lse), _attend(q, k, v, scale, hidden), strict=True):
        store(target, result)


def _int4_product(x, packed, scale, bias):
    """The operator splits x into two halves of 4 bits, which needs the bias. Groups have 256 rows."""
    _require_chip("910B", "910_93")
    require((x.dtype, packed.dtype, scale.itemsize) == ("int8", "int32", 8), "wrong dtypes")
    require(len(packed) == 256 * len(scale) < 18432, "it takes group 256, and k below 18432")
    weights = np.stack([packed << (28 - 4 * nibble) >> 28 for nibble in range(8)], -1).reshape(
        len(packed), -1
    )
    return (wide(x) - 8) @ (weights * wide(scale.astype(np.uint32).view(np.float32)).repeat(256, 0)) + bias


def QuantMatmulV5(
    x,
    weight,
    token_scale,
    scale,
    y_scale,
    x_offset,
    weight_offset,
    y_offset,
    bias,
    x_turned: bool,
    weight_turned: bool,
    group: int,
    out,
):
    require(group == 256 and token_scale.shape == (len(x), 1), "wrong group or scales")
    require(weight.offset == 0, "it would not rescale the offset of packed weights")
    store(out, _int4_product(x, weight, scale, y_offset) * token_scale)


def _powers(scales):
    return np.exp2(wide(scales.view(np.uint8)) - 127.0).reshape(len(scales), -1).repeat(32, 1)


def GroupedMatmulV5(
    xs,
    weights,
    biases,
    scales,
    offsets,
    antiquant_scales,
    antiquant_offsets,
    token_scales,
    group_list,
    activations,
    activation_scales,
    activation_offsets,
    split_item: int,
    group_type: int,
    list_type: int,
    activation: int,
    tuning,
    outs,
    activated,
    out_scales,
):
    (x,), (weight,), (out,), (scale,), (token,) = xs, weights, outs, scales or [None], token_scales or [None]
    require((split_item, group_type, group_list.dtype) == (2, 0, "int64"), "wrong grouping")
    require(len(group_list) <= 1024 and max(x.shape[1], out.shape[1]) <= 65535, "a size is out of range")
    ends = (group_list.cumsum() if list_type else group_list).tolist()
    require(ends[-1] == len(x), "group_list must cover all tokens")
    for expert, rows in enumerate(map(slice, [0, *ends], ends)):
        if weight.dtype == np.int32:
            require(list_type == 1, "int4 weights take counts in group_list")
            require(weight.offset == 0, "it would not rescale the offset of packed weights")
            require(token.shape == (len(x), 1), "wrong scales")
            result = _int4_product(x[rows], weight[expert], scale[expert], biases[0][expert]) * token[rows]
        elif weight.dtype == np.int8:
            require(scale.dtype == out.dtype and token.ndim == 1, "wrong scales")
            result = wide(x[rows]) @ wide(weight[expert]) * wide(scale[expert]) * token[rows, None]
        elif scale is not None:
            _require_chip("950")
            require(scale.dtype.name == token.dtype.name == "float8_e8m0fnu", "wrong scales")
            right = wide(weight[expert]) * _powers(scale[expert].swapaxes(0, 1)).T
            result = (wide(x) * _powers(token))[rows] @ right
        else:
            result = product(x[rows], weight[expert])
        store(out[rows], result)


def GroupedMatmulV4(
    xs,
    weights,
    biases,
    scales,
    offsets,
    antiquant_scales,
    antiquant_offsets,
    token_scales,
    group_list,
    activations,
    activation_scales,
    activation_offsets,
    split_item: int,
    group_type: int,
    list_type: int,
    activation: int,
    outs,
    activated,
    out_scales,
):
    lists = xs, weights, biases, scales, offsets, antiquant_scales, antiquant_offsets, token_scales
    unused = activations, activation_scales, activation_offsets
    GroupedMatmulV5(
        *lists,
        group_list,
        *unused,
        split_item,
        group_type,
        list_type,
        activation,
        None,
        outs,
        activated,
        out_scales,
    )
