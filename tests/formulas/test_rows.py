"""A large case is cut into blocks of rows only if no row's result depends on its place or on the others."""

import re

import numpy as np
import pytest

from kernelgold.formulas.blocks import Evaluation, Wanted
from kernelgold.testing import assert_right
from torch_support import require_torch

ROWS, WIDTH = 2051, 256
# Expressions in x [ROWS, WIDTH], w [WIDTH], table [WIDTH, WIDTH], ids [ROWS] below WIDTH, and n = len(x).
BOTH = {
    "apart": [
        "lib.exp(x) * w / lib.exp(x).sum(-1)[:, None]",
        "lib.tanh(x.reshape(n * 4, -1) * 0.3).reshape(x.shape)",
        "(lib.tanh(x).T * 0.3).T[:, :100]",
        "lib.exp(x) @ table",
        "lib.einsum('ij,kj->ik', lib.exp(x), table)",
        "lib.exp(x) + table[ids]",
        "lib.exp(x)[lib.arange(n), ids]",
        "lib.concatenate([x[:, 128:] * 0.3, -x[..., :128]], 1).cumsum(1)",
        "assigned(lib.zeros_like(x), (slice(None), slice(9)), lib.exp(x[:, :9]))",
        "lib.where(x > 0, lib.exp(x), 0) / x.shape[1]",
    ],
    "entangled": [
        "lib.where((lib.arange(n)[:, None] >= 1000) & (lib.arange(n)[:, None] < 1003), 0, lib.exp(x))",
        "assigned(lib.exp(x), slice(1000, 1003), x[1000:1003])",
        "assigned(lib.exp(x), slice(2000), lib.tanh(x[:2000]))",
        "assigned(lib.exp(x), -1, 0)",
        "lib.exp(x) / n",
        "lib.exp(x) if n < 2051 else lib.tanh(x)",
        "lib.exp(x) if n > 1000 else lib.tanh(x)",
        "lib.triu(lib.exp(x), -1900)",
        "lib.roll(lib.exp(x), 1020, 0)",
        "lib.exp(x).cumsum(0)",
        "lib.exp(x) - x.mean(0)",
        "lib.exp(x)[ids]",
        "lib.exp(x).T.reshape(n, -1)",
        "lib.concatenate([x, x]).reshape(n, -1) * 0.3",
        "lib.einsum('ij,kj->i', lib.exp(x), x)",
        "lib.exp(x) * (2 if (ids == 255).sum() > 3 else 3)",
        "lib.exp(x) * max(ids.tolist())",
    ],
}
NUMPY = {
    "apart": [
        "np.take(table, ids, axis=0) * np.linalg.norm(x, axis=1, keepdims=True)",
        "np.stack(np.split(np.exp(x), 2, axis=1), -1).reshape(n, -1)",
        "np.take_along_axis(np.exp(x), ids[:, None], 1) + np.zeros_like(x, shape=(n, 9))",
    ],
    "entangled": [
        "assigned(np.exp(x), slice(3), np.exp(x[:3]).astype(np.float16))",
        "np.exp(x)[::-1]",
        "np.sort(np.exp(x), 0)",
        "np.exp(x) + np.full_like(x, n)",
    ],
}
TORCH = {
    "apart": [
        "f.layer_norm(x, (256,), w) + f.rms_norm(x, (256,)) + f.gelu(x).softmax(-1)",
        "f.linear(x.view(n, 1, -1), table, w)[:, 0].log_softmax(-1)",
        "(table[:16, :16] @ x.view(n, 16, 16)).tril().flatten(1)",
        "f.scaled_dot_product_attention(*[x.view(n, 2, 8, 16)] * 3, is_causal=True).flatten(1)",
        "f.group_norm(f.conv1d(x.view(n, 16, 16), table[:16, :16, None]), 4).flatten(1)",
        "f.embedding(ids, table).exp().gather(1, ids[:, None]) + x.exp()",
        "x.new_zeros(n, 256).add_(x.exp()) + lib.ones(n, 1)",
    ],
    "entangled": [
        "assigned(x.exp(), slice(3), x[:3].exp().half().float())",
        "x.exp().softmax(0)",
        "x.exp().flip(0)",
        "f.embedding(ids, x.exp())",
        "x.exp() + lib.arange(1e6).view(-1, 250)[:4000].gather(1, ids[:, None] % 250)",
        "f.pad(x.exp(), (0, 0, 1, -1))",
        "f.scaled_dot_product_attention(x, x, x)",
        "x.exp() + lib.full((n, 1), float(n))",
        "x.exp() + assigned(lib.zeros(n, 256), slice(1000, 1003), 1)",
        "assigned(lib.zeros(n, 256).add_(x.exp()), slice(1000, 1003), 1)",
        "((y := lib.zeros(n + 1, 256))[1:].copy_(x.exp()), y[:-1])[1]",
        "((y := lib.zeros(n, 256)).view(-1)[256 * 1000 :].fill_(1), y.add_(x.exp()))[1]",
        "(z := (y := lib.zeros(n, 256)).view(256, n).T, y.add_(x.exp()))[0] * 2",
    ],
}


def assigned(array, index, values):
    array[index] = values
    return array


def listed(kind):
    return [
        (library, text)
        for library, own in (("numpy", NUMPY), ("torch", TORCH))
        for text in (*BOTH[kind], *own[kind])
    ]


def evaluated(library, text):
    """With the values of a plain run on the whole."""
    random, names = np.random.default_rng(0), {"np": np, "lib": np, "assigned": assigned}
    arrays = {"x": (ROWS, WIDTH), "w": (WIDTH,), "table": (WIDTH, WIDTH)}
    arrays = {name: random.standard_normal(shape, np.float32) for name, shape in arrays.items()}
    given = arrays = arrays | {"ids": random.integers(WIDTH, size=ROWS)}
    if library == "torch":
        require_torch()
        import torch

        names |= {"lib": torch, "f": torch.nn.functional}
        given = {name: torch.from_numpy(array) for name, array in arrays.items()}

    def call(own):
        return [eval(text, names | dict(own) | {"n": len(own["x"])})]

    whole, inputs = np.asarray(call(given)[0]), {name: (x, x.dtype.name) for name, x in arrays.items()}
    evaluation = Evaluation(call, inputs, [Wanted(whole.shape, "float32", ["float32"])], library)
    return evaluation, whole


@pytest.mark.parametrize(("library", "text"), listed("apart"))
def test_rows_that_are_apart_are_cut(library, text):
    evaluation, whole = evaluated(library, text)
    first = next(evaluation.blocks())[0][0].value
    assert len(first) < ROWS
    np.testing.assert_allclose(first, whole[: len(first)], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("library", "text"), listed("entangled"))
def test_any_others_are_not(library, text):
    cut = evaluated(library, text)[0]._cut().keys
    assert not set(re.findall(r"\b(?:x|ids)\b", text)) <= set(cut)


def test_a_few_rows_that_are_masked_by_their_place_must_be_so():
    def masked(x):
        return assigned(x * np.float32(0.3), slice(1000, 1003), 0)

    x = np.random.default_rng(0).standard_normal((ROWS, WIDTH), np.float32)
    assert_right(masked(x), masked, x)
    with pytest.raises(AssertionError, match="768 of 525,056 elements are wrong"):
        assert_right(x * np.float32(0.3), masked, x)
