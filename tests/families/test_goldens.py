"""The generators against the vendor's figures, and against plain formulas on odd shapes."""

import hashlib
import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import FAMILIES, VECTORS, case_of, make_golden
from kernelgold import Folder, numpy_dtype
from kernelgold.families.matmul import golden as matmul_golden
from kernelgold.families.matmul.ops import OPS
from kernelgold.families.w4a8 import golden as w4a8_golden
from kernelgold.families.w4a8.reference import read_inputs
from kernelgold.numerics.formats import narrow
from kernelgold.numerics.tensors import Writer
from kernelgold.operator.family import make_case
from kernelgold.system.files import files_under

quick = settings(max_examples=30, deadline=None, derandomize=True, database=None)
small = st.integers(1, 9)


def vectors(family):
    return [
        pytest.param(family, *item, id=item[0])
        for item in json.loads((VECTORS / f"{family}.json").read_text()).items()
    ]


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def generated(family, **fields):
    case = make_case(FAMILIES[family], fields)
    with tempfile.TemporaryDirectory() as folder:
        return case, {file: tensor[:] for file, tensor in make_golden(case, Path(folder)).items()}


@pytest.mark.parametrize(("family", "name", "digests"), vectors("dispatch") + vectors("combine"))
def test_moe_files_are_the_vendors(tmp_path, family, name, digests):
    make_golden(case_of(f"{family}/{name}"), tmp_path)
    assert {file: sha256(tmp_path / file) for file in files_under(tmp_path)} == digests


@pytest.mark.parametrize(("family", "name", "files"), vectors("tfa"))
def test_attention_files_are_the_vendors(tmp_path, family, name, files):
    golden = make_golden(case_of(f"tfa/{name}"), tmp_path)
    if "qk.bin" in files:
        assert files_under(tmp_path) == sorted(files)
    for file, wanted in files.items():
        if isinstance(wanted, str):
            assert sha256(tmp_path / file) == wanted
            continue
        values = golden[file][:].astype(np.float64).ravel()
        assert values.size == wanted["elements"]
        assert np.sqrt(np.mean(values**2)) == pytest.approx(wanted["rms"], rel=1e-3)
        for index, value in wanted["at"].items():
            assert abs(values[int(index)] - value) <= 1e-3 * max(abs(value), wanted["rms"]), (file, index)


@pytest.mark.parametrize("folder", sorted((VECTORS / "w4a8").iterdir()), ids=lambda path: path.name)
def test_w4a8_results_follow_from_the_vendors_inputs(folder):
    case = case_of(f"w4a8/{folder.name}")
    a, w, scale, bias, token = read_inputs(case, Folder(folder, case.family.tensors(case)))
    result = np.vstack(list(w4a8_golden.expected(a, w, scale, bias, token)))
    assert result.tobytes() == (folder / "expected.dat").read_bytes()
    assert np.abs(w4a8_golden.bias_of(w, scale) - bias).max() <= 1e-6 * np.abs(bias).max()


@pytest.mark.parametrize("folder", sorted((VECTORS / "matmul").iterdir()), ids=lambda path: path.name)
def test_matmul_results_follow_from_the_vendors_inputs(tmp_path, folder):
    case = case_of(f"matmul/{folder.name}")
    theirs = Folder(folder, case.family.tensors(case))

    def operand(file, transposed):
        return np.ascontiguousarray(theirs[file][:].T if transposed else theirs[file][:], np.float32)

    writer = Writer(tmp_path, case.family.tensors(case))
    bs = [operand(f"pe_{rank}_b.bin", case.trans_b) for rank in range(case.pes)]
    for block in matmul_golden.files(
        case, lambda rank, rows: operand(f"pe_{rank}_a.bin", case.trans_a)[rows], bs
    ):
        for file, rows in block.items():
            writer.append(file, rows)
    assert files_under(tmp_path) == files_under(folder)
    for file in set(files_under(folder)) - {"golden.bin"}:
        assert (tmp_path / file).read_bytes() == (folder / file).read_bytes(), file
    ours, wanted = np.fromfile(tmp_path / "golden.bin", np.float32), theirs["golden.bin"][:].ravel()
    assert np.abs(ours - wanted).max() <= 1e-6 * np.abs(wanted).max()


moe = {
    "bs": small,
    "h": small,
    "topk": st.integers(1, 5),
    "local": st.integers(1, 3),
    "pes": st.integers(1, 4),
    "dtype": st.sampled_from(["int32", "float16", "bfloat16"]),
    "routing": st.sampled_from(["uniform", "hot", "skewed", "dropped"]),
    "seed": st.integers(0, 99),
}


@quick
@given(st.fixed_dictionaries(moe))
def test_dispatch_against_nested_loops(fields):
    local = fields.pop("local")
    case, files = generated("dispatch", experts=local * fields["pes"], **fields)
    for rank in range(case.pes):
        origins, totals, counts = [], [], []
        for expert in range(rank * local, (rank + 1) * local):
            before = len(origins)
            for source in range(case.pes):
                ids = files[f"rank_{source}/expert_ids.bin"]
                origins += [(source, *slot) for slot in np.ndindex(ids.shape) if ids[slot] == expert]
                totals.append(len(origins))
            counts.append(len(origins) - before)
        expand, assist = (files[f"rank_{rank}/golden_{stem}.bin"] for stem in ("expand_x", "assist_info"))
        assert [tuple(row) for row in assist[: len(origins)]] == origins
        for row, (source, token, _) in enumerate(origins):
            assert (expand[row] == files[f"rank_{source}/x.bin"][token]).all()
        assert not expand[len(origins) :].any() and not assist[len(origins) :].any()
        assert files[f"rank_{rank}/golden_ep_recv_count.bin"].tolist() == totals
        assert files[f"rank_{rank}/golden_expert_token_nums.bin"].tolist() == counts


@quick
@given(st.fixed_dictionaries(moe))
def test_combine_against_nested_loops(fields):
    local = fields.pop("local")
    case, files = generated("combine", experts=local * fields["pes"], **fields)
    back = {}
    for rank in range(case.pes):
        for row in range(files[f"rank_{rank}/ep_recv_count.bin"][-1]):
            back[tuple(files[f"rank_{rank}/assist_info.bin"][row])] = files[f"rank_{rank}/expand_x.bin"][row]
    for rank, token in np.ndindex(case.pes, case.bs):
        total = np.zeros(case.h, np.float32)
        for slot in range(case.topk):
            if (rank, token, slot) in back:
                scale = files[f"rank_{rank}/expert_scales.bin"][token, slot]
                total += scale * back[rank, token, slot].astype(np.float32)
        assert (files[f"rank_{rank}/golden_x_out.bin"][token] == total.astype(numpy_dtype(case.dtype))).all()


def test_routing_profiles_route_as_they_say():
    def ids(routing):
        _, files = generated("dispatch", bs=64, h=1, topk=4, experts=8, pes=2, routing=routing)
        return np.vstack([files[f"rank_{rank}/expert_ids.bin"] for rank in range(2)])

    assert all(len(set(token)) == 4 for token in ids("distinct"))
    assert len(np.unique(ids("hot"))) == 1
    counts = np.bincount(ids("skewed").ravel(), minlength=8)
    assert counts.min() == 0 and counts.max() > counts.sum() / 3
    assert (ids("dropped") == -1).mean() == 0.25


@quick
@given(
    st.fixed_dictionaries(
        {
            "op": st.sampled_from(OPS),
            "m": small,
            "n": small,
            "k": st.integers(1, 40),
            "pes": st.integers(1, 4),
            "dtype": st.sampled_from(["float16", "bfloat16"]),
            "trans_a": st.booleans(),
            "trans_b": st.booleans(),
            "inputs": st.sampled_from(["normal", "one_rank", "exact", "distinct_b"]),
        }
    )
)
def test_matmul_against_float64(fields):
    case, files = generated("matmul", **fields | {"m": fields["m"] * fields["pes"]})

    def operands(letter, transposed):
        stored = [files[f"pe_{rank}_{letter}.bin"].astype(np.float64) for rank in range(case.pes)]
        assert all((x.astype(numpy_dtype(case.dtype)) == x).all() for x in stored)
        return [x.T if transposed else x for x in stored]

    a, b = operands("a", case.trans_a), operands("b", case.trans_b)
    if case.op.startswith("allgather"):
        wanted = np.vstack(a) @ b[0]
    else:
        wanted = sum(left @ right for left, right in zip(a, b, strict=True))
    np.testing.assert_allclose(files["golden.bin"], wanted, atol=1e-4)
    np.testing.assert_allclose(files["torch_output.bin"].astype(np.float64), wanted, atol=0.5)
    assert all((other == b[0]).all() for other in b[1:]) == (case.inputs != "distinct_b" or case.pes == 1)
    if "gather_a.bin" in files:
        assert (files["gather_a.bin"] == np.vstack(a)).all()


def plain_w4a8(case, files):
    def nibbles(packed):
        values = np.array(
            [[(byte >> shift) & 15 for byte in row for shift in (0, 4)] for row in packed.tolist()]
        )
        return np.where(values > 7, values - 16, values)

    a, w = nibbles(files["inputA.dat"]), nibbles(files["inputB.dat"])
    scale = files["inputScale.dat"].view(np.float32)[:, 0::2]
    total = np.zeros((2 * case.m, case.n), np.float16)
    for group, start in enumerate(range(0, case.k, case.group)):
        product = a[:, start : start + case.group] @ w[start : start + case.group]
        total += (product.astype(np.float32) * scale[group]).astype(np.float16)
    total = total.astype(np.float32)
    result = (total[0::2] * 16 + total[1::2] + files["inputBias.dat"]) * files["inputPerTokenScale.dat"][
        :, None
    ]
    return result, 16 * a[0::2] + a[1::2] + 8, w * np.repeat(scale.astype(np.float64), case.group, axis=0)


@quick
@given(
    m=small,
    n=st.integers(1, 150),
    groups=small,
    group=small,
    inputs=st.sampled_from(["normal", "exact", "extreme"]),
)
def test_w4a8_against_float16_casts_and_the_unsplit_product(m, n, groups, group, inputs):
    case, files = generated("w4a8", m=m, n=2 * n, k=2 * groups * group, group=group, inputs=inputs)
    result, x, weights = plain_w4a8(case, files)
    assert files["expected.dat"].tobytes() == result.tobytes()
    token = files["inputPerTokenScale.dat"][:, None]
    assert (
        np.abs(result - x @ weights * token) <= 0.01 * 128 * np.abs(weights).sum(0) * np.abs(token) + 1e-6
    ).all()


@pytest.mark.parametrize("size", [1e-7, 1e-4, 30, 3000])
def test_w4a8_rounds_as_casts_do_near_underflow_and_overflow(size):
    random = np.random.default_rng(1)
    a, w = (random.integers(-8, 8, shape).astype(np.float32) for shape in ((32, 256), (256, 64)))
    scale = (size * random.standard_normal((16, 64))).astype(np.float32)
    with np.errstate(all="ignore"):
        fast, plain = w4a8_golden._accumulate(a, w, scale), w4a8_golden._accumulate_with_casts(a, w, scale)
    np.testing.assert_array_equal(fast, plain)


def test_zn_layout_holds_the_same_weights():
    sizes = {"m": 2, "n": 128, "k": 48, "group": 16}
    (_, plain), (_, tiled) = generated("w4a8", **sizes), generated("w4a8", **sizes, layout="zn")
    blocks = tiled["inputB.dat"].reshape(2, 3, 16, 32)
    for column, row in np.ndindex(2, 3):
        assert (blocks[column, row] == plain["inputB.dat"][16 * row :, 32 * column :][:16, :32]).all()
    assert (tiled["expected.dat"] == plain["expected.dat"]).all()


@quick
@given(
    head_size=st.integers(1, 20),
    s0=st.integers(1, 300),
    s1=st.integers(1, 600),
    tile_s1=st.sampled_from([128, 256]),
    mask=st.sampled_from([{}, {"causal": True}, {"causal": True, "align": "bottom_right"}]),
    inputs=st.sampled_from(["normal", "flat", "peaked"]),
)
def test_attention_against_plain_softmax(mask, **fields):
    case, files = generated("tfa", **fields, **mask)
    q, k, v = (files[f"{stem}.bin"].astype(np.float64) for stem in "qkv")
    wanted = np.zeros((case.s0, case.head_size))
    for row in range(case.s0):
        seen = (
            row + 1 + (case.s1 - case.s0 if case.align == "bottom_right" else 0) if case.causal else case.s1
        )
        if seen > 0:
            scores = q[row] @ k[:, :seen] / np.sqrt(case.head_size)
            p = np.exp(scores - scores.max())
            wanted[row] = p @ v[:seen] / p.sum()
    np.testing.assert_allclose(files["o.bin"], wanted, atol=3e-3)
    np.testing.assert_allclose(files["qk.bin"], q @ k, rtol=1e-5, atol=1e-4)
    assert (files["p.bin"] == files["p_fp32.bin"].astype(np.float16)).all()
    assert (files[f"o_part{(case.s1 - 1) // case.tile_s1}.bin"] == files["o.bin"]).all()
    assert (files["kt.bin"] == k.T).all() and (files["vt.bin"] == v.T).all()
    _, lean = generated("tfa", **fields, **mask, lean=True)
    assert sorted(lean) == ["k.bin", "kt.bin", "o.bin", "q.bin", "v.bin", "vt.bin"]
    assert (lean["o.bin"] == files["o.bin"]).all()


def test_single_tile_attention_is_normalised():
    _, files = generated("tfa", head_size=128, s0=128, s1=128)
    divided = files["pv.bin"] / files["global_sum_part0.bin"][:, None]
    assert files["global_sum_part0.bin"].min() > 1
    np.testing.assert_allclose(files["o.bin"], divided, rtol=1e-6)


def test_narrowing_equals_a_cast_for_every_float16_and_every_tie():
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[1:] + halves[:-1]) / 2
    sizes = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    for values in (sizes, -sizes, np.array([1, 65519.9, 65520, -1e9], np.float32)):
        with np.errstate(over="ignore"):
            assert (narrow(values.copy(), "float16") == values.astype(np.float16)).all()


@pytest.mark.parametrize(
    "target",
    [
        "tfa/case_float_H_32_S0_700_S1_1100+causal",
        "matmul/matmul_allreduce_M_1100_N_8_K_8200_PE_2",
        "w4a8/w4a8_M_9_N_1100_K_64_G_16",
    ],
)
def test_bytes_do_not_depend_on_the_number_of_threads(tmp_path, monkeypatch, target):
    digests = []
    for threads in "12":
        monkeypatch.setenv("KERNELGOLD_THREADS", threads)
        make_golden(case_of(target), tmp_path / threads)
        digests.append([sha256(tmp_path / threads / file) for file in files_under(tmp_path / threads)])
    assert digests[0] == digests[1]


def test_dispatch_padding_takes_no_disk(tmp_path):
    make_golden(case_of("dispatch/shape_64_1024_4_8_8"), tmp_path)
    stat = (tmp_path / "rank_0/golden_expand_x.bin").stat()
    assert stat.st_blocks * 512 < stat.st_size / 4
