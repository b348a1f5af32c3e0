"""Outputs with more than two axes are tested and diagnosed along each."""

import numpy as np
import pytest

import kernelgold as kg
from helpers import bench_with
from kernelgold.checking.deciding.axes import Axes
from kernelgold.system.errors import Refusal

SIZES = {"batch": 3, "head": 8, "token": 40, "column": 32}
ORDERS = pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3)], ids=["bnsd", "bsnd"])
X = np.random.default_rng(0).standard_normal(tuple(SIZES.values()))
NOISE = np.random.default_rng(1).choice([-1, 1], X.shape)


def verdict_on(folder, order, y, reference=None):
    axes = dict(list(SIZES.items())[axis] for axis in order)
    output = kg.Output(kg.Tensor("y.bin", "float32", axes), reference="y")
    results = reference or {"y": kg.rounded(X.transpose(order), "float16") * 1.0}
    return bench_with(folder, [output], results).check({"y.bin": y.transpose(order).astype("f4")})["outputs"][
        0
    ]


@ORDERS
@pytest.mark.parametrize(
    ("place", "parts"),
    [
        (np.s_[1, 2], {"batch 1", "head 2"}),
        (np.s_[:, 5], {"head 5"}),
        (np.s_[:, [1, 3, 4, 6]], {"heads 1, 3, 4, 6"}),
        (np.s_[1:], {"batches 1, 2"}),
        (np.s_[:, :, 32:], {"tokens 32–39"}),
        (np.s_[..., 16:], {"columns 16–31"}),
        (np.s_[2, 7, 16:32, :16], {"batch 2", "head 7", "tokens 16–31", "columns 0–15"}),
    ],
)
def test_the_wrong_part_is_named_along_each_axis(tmp_path, order, place, parts):
    y = X.copy()
    y[place] += NOISE[place]
    (pattern,) = verdict_on(tmp_path, order, y)["patterns"]
    assert set(pattern.removeprefix("only ").split("; ")) == parts


@ORDERS
@pytest.mark.parametrize("count", [1, 5, 200, 20000])
def test_scattered_errors_have_no_place(tmp_path, order, count):
    y = X.copy()
    y.flat[np.random.default_rng(2).permutation(y.size)[:count]] += 1
    assert verdict_on(tmp_path, order, y)["patterns"] == []


@ORDERS
@pytest.mark.parametrize("kind", ["RMS", "bias"])
def test_one_head_that_is_only_slightly_wrong(tmp_path, order, kind):
    y = X.astype("f2").astype("f8")
    y[:, 5] += X[:, 5] * 2**-11 / 3**0.5 * (1.3 * NOISE[:, 5] if kind == "RMS" else 0.6)
    output = verdict_on(tmp_path, order, y)
    failed = [
        (test["name"].split(" of z")[0], test["where"]) for test in output["tests"] if not test["passed"]
    ]
    assert (output["wrong"], failed, output["patterns"][0]) == (
        0,
        [(f"head {kind}", "in head 5")],
        "only head 5",
    )


@ORDERS
def test_tiles_do_not_straddle_heads(order):
    axes = Axes.of(kg.Tensor("", "float32", dict(list(SIZES.items())[axis] for axis in order)))
    tiles = axes.tiles(np.arange(3 * 8 * 40)).reshape(axes.lengths).transpose(order[:3])
    assert len(np.unique(tiles)) == 3 * 8 * 3
    assert (tiles == np.repeat(tiles[:, :, ::16], 16, axis=2)[:, :, :40]).all()


@ORDERS
def test_a_tile_in_which_no_single_element_is_wrong(tmp_path, order):
    y = X.copy()
    y[1, 2, 16:32, 16:] *= 1 + 2.5 * 2**-11 / 3**0.5 * NOISE[0, 0, :16, :16]
    output = verdict_on(tmp_path, order, y)
    assert output["wrong"] == 0
    assert set(output["problem"].split("from ")[1].split(" is ")[0].split(", ")) == {
        "batch 1",
        "head 2",
        "token 16",
        "column 16",
    }


@pytest.mark.parametrize(
    "shaped",
    [X[..., :31], X[:2], np.vstack([X[::-1], X]), X.swapaxes(1, 2), X.swapaxes(2, 3), X.ravel()],
    ids=lambda x: str(x.shape),
)
def test_a_reference_of_the_wrong_shape_is_the_operators_error(tmp_path, shaped):
    with pytest.raises(
        Refusal, match=rf"is \[{shaped.shape[0]}.*y.bin is \[3, 8, 40, 32\]: the operator is at fault"
    ):
        verdict_on(tmp_path, range(4), X, {"y": kg.Estimate(shaped)})


def test_a_reference_may_be_flat_or_come_in_blocks(tmp_path):
    for index, blocks in enumerate(([X.reshape(-1, 32)], [X[:1], X[1:]], list(X.reshape(24, 40, 32)))):
        results = [{"y": kg.Estimate(block)} for block in blocks]
        assert verdict_on(tmp_path / f"{index}", range(4), X, results)["state"] == "right"
        assert verdict_on(tmp_path / f"{index}", range(4), -X, results)["state"] == "wrong"
    with pytest.raises(Refusal, match="a block of"):
        verdict_on(tmp_path, range(4), X, [{"y": kg.Estimate(block)} for block in (X[:1], X[1:, ..., 1:])])
