"""Right outputs pass and wrong ones fail, under everything that a kernel can declare."""

import json

import numpy as np
import pytest

from helpers import Bench, case_of
from kernelgold import numpy_dtype
from kernelgold.checking.criteria import Tolerance
from kernelgold.checking.deciding.allowance import z_limit
from kernelgold.commands.audit.emulator import emulator_of
from kernelgold.commands.cli import main
from kernelgold.numerics.formats import round_to
from kernelgold.trial.text import verdict_lines

TFA = "tfa/case_float_H_40_S0_70_S1_300"
MATMUL = "matmul/matmul_allreduce_M_37_N_53_K_131_PE_3"
GATHER = "matmul/allgather_matmul_M_37_N_53_K_131_PE_2"
W4A8 = "w4a8/w4a8_M_37_N_54_K_256_G_64"
COMBINE = "combine/shape_37_53_3_6_3+dtype-float16"
DISPATCH = "dispatch/shape_8_16_2_4_2+dtype-float16"
BFLOAT16 = numpy_dtype("bfloat16")


@pytest.fixture
def bench_of(tmp_path):
    return lambda target: Bench(target, tmp_path)


def status(bench, arrays=None, **criteria):
    return bench.check(arrays, **criteria)["status"]


def last(bench):
    return list(bench.arrays.values())[-1]


def scaled(bench, factor):
    return {file: (rows.astype("f8") * factor).astype(rows.dtype) for file, rows in bench.arrays.items()}


def rejected(target, declared=()):
    """The right kernels that fail, with the reasons."""
    with emulator_of(case_of(target), dict(declared)) as emulator:
        outcomes = {name: emulator.run(name) for name in emulator.right}
    return {
        name: [f.problem for f in outcome.files] for name, outcome in outcomes.items() if not outcome.passed
    }


def with_inputs(bench, inputs):
    """Replace input files, and return the catalogue of kernels on them."""
    for file, values in inputs.items():
        stored = bench.golden[file]
        np.broadcast_to(values, stored.shape).astype(stored.dtype).tofile(stored.path)
    family = bench.case.family
    return lambda **declared: family.catalogue(
        bench.case, bench.golden, family.rounding_for(bench.case, declared)
    )


def as_stored(bench, results):
    with np.errstate(over="ignore"):
        return {file: rows.astype(bench.arrays[file].dtype) for file, rows in results.items()}


@pytest.mark.parametrize(
    "target",
    [
        "tfa/case_float_H_1_S0_1_S1_1",
        "tfa/case_float_H_1_S0_97_S1_257+inputs-flat",
        "tfa/case_float_H_131_S0_1_S1_2",
        "tfa/case_float_H_17_S0_131_S1_389+causal+inputs-peaked",
        "tfa/case_float_H_3_S0_300_S1_131+align-bottom_right+causal",
        "matmul/matmul_allreduce_M_1_N_1_K_1_PE_1",
        "matmul/matmul_allreduce_M_1_N_97_K_2_PE_5+dtype-bfloat16",
        "matmul/matmul_allreduce_M_97_N_1_K_13_PE_2+inputs-one_rank+trans_a+trans_b",
        "matmul/matmul_reduce_scatter_padding_M_51_N_17_K_509_PE_3+dtype-bfloat16+inputs-exact",
        "matmul/allgather_matmul_with_gather_result_M_7_N_11_K_13_PE_3+inputs-distinct_b",
        "w4a8/w4a8_M_1_N_2_K_2_G_2",
        "w4a8/w4a8_M_17_N_34_K_26_G_1",
        "w4a8/w4a8_M_17_N_64_K_512_G_64+inputs-exact+layout-zn",
        "w4a8/w4a8_M_31_N_62_K_1024_G_256+inputs-extreme",
        "combine/shape_1_1_1_1_1+dtype-float16",
        "combine/shape_17_131_2_6_3+dtype-bfloat16+routing-dropped",
        "combine/shape_5_7_3_6_3+routing-hot",
        "dispatch/shape_1_1_1_1_1",
        "dispatch/shape_5_7_3_6_3+dtype-bfloat16+routing-skewed",
    ],
)
def test_right_kernels_pass_on_any_shape(target):
    assert rejected(target) == {}


@pytest.mark.parametrize("format", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(
    ("target", "place"),
    [
        (target, place)
        for target in (TFA, MATMUL, GATHER, W4A8, COMBINE)
        for place in case_of(target).family.rounding
    ],
)
def test_right_kernels_pass_under_every_declaration(target, place, format):
    assert rejected(target, {place: format}) == {}


@pytest.mark.parametrize("groups", [64, 256])
@pytest.mark.parametrize("output", ["bfloat16", "float32"])
def test_many_groups_pass(groups, output):
    assert rejected(f"w4a8/w4a8_M_48_N_128_K_{8 * groups}_G_8", {"output": output}) == {}


def test_sixteen_million_elements_pass(bench_of):
    bench = bench_of("matmul/matmul_reduce_scatter_M_4096_N_4096_K_8_PE_2")
    assert status(bench, {"aclshmem_output.bin": bench.golden["torch_output.bin"][:]}) == "PASS"


def test_a_short_k_over_many_ranks_passes(bench_of):
    """With k = 1 a whole row shares the luck of its partial sums."""
    bench = bench_of("matmul/matmul_reduce_scatter_M_1024_N_512_K_1_PE_32")
    assert status(bench, {"aclshmem_output.bin": bench.golden["torch_output.bin"][:]}) == "PASS"


def test_the_limit_on_z_grows_with_size_and_tail_weight():
    light, heavy = np.array(0.0), np.array(1.0)
    assert z_limit(1, light) == z_limit(10**6, light) == 8
    assert 8 < z_limit(10**9, light) < z_limit(1, heavy) < z_limit(10**6, heavy) < 20


def test_p_may_be_normalised_before_it_is_rounded():
    with emulator_of(case_of("tfa/case_float_H_64_S0_32_S1_32768+inputs-flat"), {}) as emulator:
        assert emulator.run("p normalised before it is rounded").passed
        assert not emulator.run("p in bfloat16").passed


@pytest.mark.parametrize("target", [TFA, MATMUL, GATHER, W4A8, COMBINE])
def test_a_wrong_element_in_the_last_partial_tile_fails(bench_of, target):
    bench = bench_of(target)
    assert status(bench) == "PASS"
    rows = last(bench)
    rows[-1, -1] += 0.1 * rows.astype("f8").std()
    output = bench.check()["outputs"][-1]
    assert (output["state"], output["wrong"]) == ("wrong", 1)
    assert output["worst"]["index"] == [size - 1 for size in rows.shape]
    actual, expected, allowed = (float(output["worst"][key]) for key in ("actual", "expected", "allowed"))
    assert actual == pytest.approx(float(rows[-1, -1]))
    assert abs(actual - expected) > allowed > 0


def test_one_step_off_fails_where_only_the_output_is_rounded(bench_of):
    bench = bench_of(GATHER)
    rows, exact = last(bench), bench.golden["golden.bin"][:]
    nearest = np.unravel_index(np.abs(rows / exact - 1).argmin(), rows.shape)
    rows.view("u2")[nearest] += 1
    failed = [test["name"] for test in bench.check()["outputs"][-1]["tests"] if not test["passed"]]
    assert failed == ["largest error beyond the output's rounding, over its allowance"]


@pytest.mark.parametrize("value", [1e-30, np.nan])
def test_a_fully_masked_row_must_be_zero(bench_of, value):
    bench = bench_of("tfa/case_float_H_8_S0_40_S1_20+align-bottom_right+causal")
    last(bench)[19] = -0.0
    assert status(bench) == "PASS"
    last(bench)[19, 3] = value
    (output,) = bench.check()["outputs"]
    assert (output["wrong"], output["score"]) == (1, None)
    assert output["worst"]["where"] == "query row 19, head column 3 (the row sees no key)"


@pytest.mark.parametrize("target", [MATMUL, GATHER + "+bf16_bytes-2+dtype-bfloat16", W4A8])
def test_exact_inputs_allow_nothing(bench_of, target):
    bench = bench_of(target + "+inputs-exact")
    assert [output["score"] for output in bench.check()["outputs"]] == [None] * len(bench.arrays)
    last(bench).view("u2")[5, 7] += 1
    output = bench.check()["outputs"][-1]
    assert (output["state"], output["wrong"], output["worst"]["allowed"]) == ("wrong", 1, "0")


@pytest.mark.parametrize("declared", [{}, {"accumulate": "float16"}], ids=str)
@pytest.mark.parametrize(
    ("target", "inputs"),
    [
        (MATMUL, {f"pe_{rank}_{side}.bin": 0.3 + (side == "a") for rank in range(3) for side in "ab"}),
        (GATHER, {f"pe_{rank}_{side}.bin": 0.1 for rank in range(2) for side in "ab"}),
        (GATHER, {f"pe_{rank}_a.bin": 0.7 for rank in range(2)}),
        (MATMUL, {f"pe_{rank}_b.bin": 0 for rank in range(3)}),
        (TFA, {"q.bin": 0.3, "k.bin": 0.7, "kt.bin": 0.7, "v.bin": 1.1}),
        (TFA, {"q.bin": 0}),
        (TFA, {"q.bin": 0.5}),
        (TFA, {"v.bin": 1.1}),
        (TFA + "+causal", {"q.bin": 0, "v.bin": 1.1}),
        (W4A8, {"inputA.dat": 0x33, "inputB.dat": 0x55}),
    ],
)
def test_constant_inputs(bench_of, target, inputs, declared):
    bench = bench_of(target)
    for name, kernel in with_inputs(bench, inputs)(**declared).right.items():
        results = kernel()
        assert bench.check(as_stored(bench, results), rounding=declared)["reason"] == "", name
    wrong = {file: 1.5 * rows + 1 for file, rows in results.items()}
    assert status(bench, as_stored(bench, wrong), rounding=declared) == "FAIL"


def test_overflow_of_the_output(bench_of):
    bench = bench_of(GATHER)
    large = {f"pe_{rank}_a.bin": bench.golden[f"pe_{rank}_a.bin"][:] * 4000 for rank in range(2)}
    arrays = as_stored(bench, with_inputs(bench, large)().right["k in tiles of 64"]())
    rows = arrays["aclshmem_output_1.bin"]
    infinite, finite = (tuple(np.argwhere(mask)[0]) for mask in (rows == np.inf, np.abs(rows) < 1e4))
    assert status(bench, arrays) == "PASS"
    assert (
        status(
            bench, {file: np.clip(values, *np.float16([-65504, 65504])) for file, values in arrays.items()}
        )
        == "PASS"
    )
    for place, value in ((infinite, -np.inf), (infinite, np.nan), (infinite, 6e4), (finite, np.inf)):
        spoiled = rows.copy()
        spoiled[place] = value
        assert bench.check({**arrays, "aclshmem_output_1.bin": spoiled})["outputs"][1]["wrong"] == 1


@pytest.mark.filterwarnings("ignore:invalid value")
def test_overflow_of_an_accumulator_passes_only_where_it_is_declared(bench_of):
    bench = bench_of(W4A8)
    scales = bench.golden["inputScale.dat"][:].astype("u4").view("f4") * 2000
    kernels = with_inputs(bench, {"inputScale.dat": scales.view("u4")})().right
    for name in ("groups in order", "groups backwards", "split-k, two ways"):
        arrays = as_stored(bench, kernels[name]())
        assert 0.01 < np.isinf(arrays["output.dat"].astype("f4")).mean() < 0.5
        assert status(bench, arrays) == "PASS"
    tests = bench.check(arrays, rounding={"accumulate": "float32"})["outputs"][0]["tests"]
    assert (tests[0]["name"], tests[0]["passed"]) == ("NaN or infinity", False)
    assert status(bench, {"output.dat": np.full((37, 54), np.nan, BFLOAT16)}) == "FAIL"


def test_a_kernel_more_exact_than_it_declares_passes_and_no_other(bench_of):
    bench = bench_of(TFA)
    assert status(bench, rounding={"p": "bfloat16", "output": "float16"}) == "PASS"
    verdict = bench.check(rounding={"p": "float32"})
    assert (verdict["status"], verdict["rounding"]["p"]) == ("FAIL", "float32")
    assert "`rounding: {p: float16}`" in verdict["outputs"][0]["patterns"][0]


def test_w4a8_declared_as_float32_writes_float32(bench_of):
    bench = bench_of(W4A8)
    wide = {"output.dat": bench.golden["expected.dat"][:]}
    assert status(bench, wide, rounding={"output": "float32"}) == "PASS"
    assert bench.check(rounding={"output": "float32"})["outputs"][0]["state"] == "short"
    assert status(bench, wide) == "FAIL"


def test_the_vendor_as_judge(bench_of):
    bench = bench_of(TFA)
    last(bench)[3, 3] += 1
    assert [bench.check()[key] for key in ("status", "vendor")] == ["FAIL", "PASS"]
    assert [bench.check(judge="vendor")[key] for key in ("status", "judge")] == ["PASS", "vendor"]
    assert "kernelgold's own would fail it" in next(verdict_lines(bench.check(judge="vendor"), ""))
    assert "the vendor's rule rejects it" in bench.check(scaled(bench, 1.1), judge="vendor")["reason"]


@pytest.mark.parametrize("target", [TFA, MATMUL, DISPATCH])
def test_a_tolerance_as_judge(bench_of, target):
    bench = bench_of(target)
    off = scaled(bench, 1.05) | {file: rows for file, rows in bench.arrays.items() if rows.dtype == "i4"}
    assert status(bench, off) == "FAIL"
    assert status(bench, off, judge=Tolerance(0.06, 1e-3)) == "PASS"
    assert status(bench, off, judge=Tolerance(0.04, 1e-3)) == "FAIL"
    size = max(np.abs(rows.astype("f4")).max() for rows in off.values() if rows.dtype != "i4")
    assert status(bench, off, judge=Tolerance(atol=size / 15)) == "PASS"
    assert status(bench, off, judge=Tolerance(atol=size)) == "INCONCLUSIVE"


def test_a_file_without_a_vendors_rule_is_judged_by_ours(bench_of):
    bench = bench_of(GATHER + "+inputs-distinct_b")
    verdict = bench.check({f"aclshmem_output_{rank}.bin": last(bench) for rank in range(2)}, judge="vendor")
    assert [output["state"] for output in verdict["outputs"]] == ["right", "wrong"]
    assert "judged by kernelgold's" in verdict["notes"][0]


def test_no_tolerance_applies_to_copied_integers(bench_of):
    bench = bench_of(DISPATCH)
    bench.arrays["assist_info_0.bin"][0, 0] += 1
    assert status(bench, judge=Tolerance(10, 10)) == "FAIL"


@pytest.mark.parametrize("judge", ["kernelgold", "vendor", Tolerance(1e9, 1e9)], ids=str)
@pytest.mark.parametrize("target", [TFA, MATMUL, W4A8, COMBINE, DISPATCH])
def test_a_wrong_size_or_a_nan_fails_under_every_judge(bench_of, target, judge):
    bench = bench_of(target)
    file, rows = next(iter(bench.arrays.items()))
    with_nan = rows.copy()
    with_nan.flat[np.abs(rows.astype("f4")).argmin()] = np.nan
    longer = np.vstack([rows, rows[:1]])
    unspoiled = "inconclusive" if isinstance(judge, Tolerance) else "right"
    for content, state in ((rows, unspoiled), (with_nan, "wrong"), (rows[1:], "short"), (longer, "wrong")):
        assert bench.check({**bench.arrays, file: content}, judge=judge)["outputs"][0]["state"] == state
    assert {output["state"] for output in bench.check({}, judge=judge)["outputs"]} == {"missing"}


def test_a_copy_is_compared_by_its_bits(bench_of):
    bench = bench_of(DISPATCH)
    bench.arrays["expand_x_0.bin"].view("u2")[0, 0] ^= 1
    assert [bench.check()[key] for key in ("status", "vendor")] == ["FAIL", "PASS"]


@pytest.mark.parametrize("judge", ["kernelgold", "vendor"])
@pytest.mark.parametrize("routing", ["", "+routing-hot"])
def test_ignore_padding(bench_of, judge, routing):
    bench = bench_of(DISPATCH + routing)
    received = [bench.arrays[f"ep_recv_count_{rank}.bin"][-1, 0] for rank in range(2)]
    for rank, used in enumerate(received):
        bench.arrays[f"expand_x_{rank}.bin"][used:] = np.nan
        bench.arrays[f"assist_info_{rank}.bin"][used:] = -1
    verdict = bench.check(judge=judge)
    assert verdict["status"] == "FAIL"
    assert "`ignore_padding: true` would accept it" in verdict["notes"][0]
    assert status(bench, ignore_padding=True, judge=judge) == "PASS"
    bench.arrays[f"expand_x_{np.argmax(received)}.bin"][max(received) - 1, -1] = 9
    assert bench.check(judge=judge)["notes"] == []
    assert status(bench, ignore_padding=True, judge=judge) == "FAIL"


@pytest.mark.parametrize(
    ("op", "unchecked"),
    [
        ("matmul_allreduce", "rank 0's"),
        ("allgather_matmul", "the last writer's"),
        ("allgather_matmul_with_gather_result", "rank 0's"),
        ("matmul_reduce_scatter", None),
    ],
)
def test_matmuls_layouts(bench_of, op, unchecked):
    bench = bench_of(f"matmul/{op}_M_6_N_5_K_16_PE_3")
    assert [bench.check()[key] for key in ("status", "notes")] == ["PASS", []]
    shared = {"aclshmem_output.bin": bench.golden["torch_output.bin"][:]}
    if "gather_a.bin" in bench.golden:
        assert status(bench, shared) == "FAIL"
        shared["aclshmem_gather_a.bin"] = bench.golden["gather_a.bin"][:].astype("f2")
    verdict = bench.check(shared)
    assert verdict["status"] == "PASS"
    assert [f"only {unchecked} copy" in note for note in verdict["notes"]] == [True] * bool(unchecked)
    assert status(bench, {file: -rows for file, rows in shared.items()}) == "FAIL"
    del bench.arrays["aclshmem_output_2.bin"]
    assert bench.check({**bench.arrays, **shared})["reason"].startswith("aclshmem_output_2.bin: missing")


@pytest.mark.parametrize("option", ["", "+bf16_bytes-2"])
@pytest.mark.parametrize("width", [BFLOAT16, np.float32])
def test_bfloat16_in_either_width(bench_of, option, width):
    bench = bench_of(f"matmul/allgather_matmul_with_gather_result_M_9_N_20_K_33_PE_2{option}+dtype-bfloat16")
    arrays = {file: rows.astype(BFLOAT16).astype(width) for file, rows in bench.arrays.items()}
    assert [bench.check(arrays)[key] for key in ("status", "vendor")] == ["PASS", "PASS"]
    arrays["aclshmem_gather_a_1.bin"][0, 0] *= 2
    arrays["aclshmem_output_0.bin"][0, 0] += 1
    assert [output["wrong"] for output in bench.check(arrays)["outputs"]] == [1, 0, 0, 1]


def test_after_a_gather_each_rank_multiplies_by_its_own_b(bench_of):
    bench = bench_of(GATHER + "+inputs-distinct_b")
    a = np.vstack([bench.golden[f"pe_{rank}_a.bin"][:] for rank in range(2)]).astype("f4")
    first, second = ((a @ bench.golden[f"pe_{rank}_b.bin"][:].astype("f4")).astype("f2") for rank in range(2))
    assert status(bench, {"aclshmem_output_0.bin": first, "aclshmem_output_1.bin": second}) == "PASS"
    assert status(bench, {"aclshmem_output_0.bin": first, "aclshmem_output_1.bin": first}) == "FAIL"
    for content, due in ((first, "PASS"), (second, "PASS"), (np.vstack([first[:37], second[37:]]), "FAIL")):
        assert status(bench, {"aclshmem_output.bin": content}) == due


@pytest.mark.parametrize(
    ("target", "count", "error", "due"),
    [
        (DISPATCH, 9, 5e-4, "PASS"),
        (DISPATCH, 1, 4e-3, "FAIL"),
        (COMBINE, 999, 8e-3, "PASS"),
        (COMBINE, 1, 1.3e-2, "FAIL"),
        ("combine/shape_8_16_2_4_2", 1, 1, "FAIL"),
        (TFA, 2800, 9e-4, "PASS"),
        (TFA, 2, np.nan, "PASS"),
        (TFA, 3, np.nan, "FAIL"),
        (TFA, 3, 0.01, "FAIL"),
        (W4A8, 199, 9, "PASS"),
        (W4A8, 200, 9, "FAIL"),
        (MATMUL, 1, 0.2, "PASS"),  # within twice the baseline's RMS error
        (MATMUL, 1, 9, "FAIL"),
        (GATHER, 1, np.nan, "FAIL"),
    ],
)
def test_the_vendors_rules(bench_of, target, count, error, due):
    bench = bench_of(target)
    rows = next(iter(bench.arrays.values()))
    rows.flat[:count] = rows.flat[:count] + np.asarray(error).astype(rows.dtype)
    assert bench.check()["vendor"] == due


@pytest.mark.parametrize(
    ("k", "signs", "due"), [(2048, [1, -1], "PASS"), (2047, [1, -1], "FAIL"), (2048, [1], "FAIL")]
)
def test_the_vendors_matmul_rule_widens_with_k_and_limits_drift(bench_of, k, signs, due):
    bench = bench_of(f"matmul/allgather_matmul_M_16_N_16_K_{k}_PE_1")
    right = bench.golden["golden.bin"][:]
    off = right + 0.006 * np.maximum(1, np.abs(right)) * np.resize(signs, right.shape)
    assert bench.check({"aclshmem_output.bin": off.astype("f2")})["vendor"] == due


def test_the_check_command(bench_of, tmp_path, capsys):
    bench = bench_of(TFA)

    def check(*more, case=bench.case.name, output=bench.output):
        words = ["check", "tfa", case, "--golden", bench.golden.path, "--output", output, *more]
        return main(list(map(str, words))), "".join(capsys.readouterr())

    bench.check()
    code, text = check()
    assert (code, text.split()[0]) == (0, "PASS")
    assert "vendor    PASS" in text
    round_to(last(bench), "bfloat16").tofile(bench.output / "o_out.bin")
    code, text = check("--json", tmp_path / "new" / "verdict.json")
    verdict = json.loads((tmp_path / "new" / "verdict.json").read_text())
    assert (code, text.split()[0], verdict["status"], verdict["format"]) == (1, "FAIL", "FAIL", 1)
    assert "`rounding: {output: bfloat16}` would accept it" in text
    assert (tmp_path / "new" / verdict["outputs"][0]["heat_map"]).read_bytes()[:4] == b"\x89PNG"
    assert check("--rounding", "output=BF16", "--rounding", "p=half")[0] == 0
    np.full_like(last(bench), np.inf).tofile(bench.output / "o_out.bin")
    assert check("--json", tmp_path / "infinite.json")[0] == 1
    for (code, text), message in (
        (check("--rounding", "outptu=float16"), "did you mean 'output'"),
        (check("--rounding", "p=float8"), "unknown format"),
        (check("--rounding", "p"), "KEY=FORMAT"),
        (check(output=tmp_path / "absent"), "is no folder"),
        (check(case="case_float_H_40_S0_70_S1_301"), "is this the golden folder of this case?"),
    ):
        assert code == 2
        assert message in text
