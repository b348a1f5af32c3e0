"""Cases of attention and grouped_matmul in which every option meets every layout."""

from itertools import product

from helpers import FAMILIES
from kernelgold.operator.family import make_case


def attention(**fields):
    sizes = {"batch": 12, "s0": 21, "s1": 140, "heads": 4, "kv_heads": 2, "head_size": 32}
    return str(make_case(FAMILIES["attention"], sizes | fields))


def grouped(**fields):
    return str(make_case(FAMILIES["grouped_matmul"], {"m": 67, "n": 40, "k": 512, "experts": 7} | fields))


_INPUTS = ("normal", "flat", "peaked", "positive", "outliers")
ATTENTION = [
    attention(
        layout=layout,
        page=page,
        lengths=lengths,
        batch=12 if lengths == "edges" else 3,
        causal=bool(index % 4),
        lse=index % 5 > 0,
        dtype=("bfloat16", "float16")[index // 2 % 2],
        padding=("nan", "nan", "random")[index // 3 % 3],
        inputs=_INPUTS[index % 5],
    )
    for index, (layout, page, lengths) in enumerate(
        product(("bsnd", "bnsd", "tnd"), (0, 16), ("full", "ragged", "edges"))
    )
]
ATTENTION += [
    attention(s0=1, page=128, lengths="ragged", padding="nan", lse=True, causal=True),
    attention(batch=2, s0=150, s1=40, causal=True, lse=True, kv_heads=1),
    attention(batch=1, s0=1, s1=1, heads=1, kv_heads=1, head_size=8, page=5, lse=True),
]
_OPTIONS = [
    {"window": 33},
    {"softcap": 50},
    {"scale": 0.01},
    {"sinks": True},
    {"head_size_v": 48},
    {"latent": True, "head_size_v": 24, "kv_heads": 1, "scale": 0.3},
    {"window": 7, "softcap": 30, "scale": 1, "sinks": True, "head_size_v": 20},
]
WITH_OPTIONS = [
    attention(
        layout=("bsnd", "bnsd", "tnd")[index % 3],
        page=16 * (index % 2),
        lengths=lengths,
        batch=12 if lengths == "edges" else 3,
        causal="window" in options or bool(index % 4),
        lse=index % 5 > 0,
        dtype=("bfloat16", "float16")[index // 2 % 2],
        padding=("nan", "nan", "random")[index // 3 % 3],
        inputs=_INPUTS[index % 5],
        **options,
    )
    for index, (lengths, options) in enumerate(product(("full", "ragged", "edges"), _OPTIONS))
]
WITH_OPTIONS += [
    attention(batch=9, s0=40, s1=200, head_size=16, causal=True, lse=True, softcap=1),
    attention(batch=2, s0=1, s1=700, causal=True, window=300, page=128, pool=40, sinks=True, lse=True),
    attention(batch=1, s0=300, s1=300, causal=True, window=1, latent=True, lse=True),
    attention(batch=1, s0=3, s1=2, heads=1, kv_heads=1, head_size=1, causal=True, window=5, softcap=0.5),
]
GROUPED = [
    grouped(
        quant=quant,
        groups=groups,
        group_list_type=index % 2,
        inputs=("normal", "positive", "outliers")[index % 3],
    )
    for index, (groups, quant) in enumerate(
        product(("even", "skewed", "empty", "short"), ("none", "w8a8", "w4a8", "mxfp8"))
    )
]
GROUPED += [
    grouped(m=1, n=1, k=1, experts=1, groups="empty"),
    grouped(m=600, n=300, k=1100, experts=2, quant="w8a8", group_list_type=1),
]
