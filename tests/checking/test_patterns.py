"""What a failing report says: the place, the pattern, the dumps' stage and the heat map."""

import re

import numpy as np
import pytest
from PIL import Image

from helpers import Bench, case_of, patterns_of
from kernelgold.checking.criteria import Criteria
from kernelgold.checking.diagnosing.heatmap import ticks
from kernelgold.commands.audit.emulator import emulator_of
from kernelgold.trial.text import verdict_lines
from kernelgold.trial.trial import run_trial, wrote

TARGETS = {
    "tfa": "tfa/case_float_H_72_S0_83_S1_300",
    "matmul": "matmul/matmul_allreduce_M_83_N_72_K_300_PE_3",
    "gather": "matmul/allgather_matmul_M_83_N_72_K_300_PE_1+dtype-bfloat16",
    "w4a8": "w4a8/w4a8_M_83_N_72_K_512_G_128",
    "combine": "combine/shape_83_72_3_6_3+dtype-float16",
    "integers": "combine/shape_83_72_3_6_3",
    "dispatch": "dispatch/shape_83_72_1_4_1+dtype-float16",
}
AXES = dict.fromkeys(TARGETS, ("row", "column"))
AXES |= dict.fromkeys(("w4a8", "combine", "integers"), ("token", "column"))
AXES["tfa"] = ("query row", "head column")
COMPUTED = ["tfa", "matmul", "gather", "w4a8", "combine"]
everywhere = pytest.mark.parametrize("name", TARGETS)


@pytest.fixture(scope="module")
def benches(tmp_path_factory):
    return {name: Bench(target, tmp_path_factory.mktemp(name)) for name, target in TARGETS.items()}


def spoiled(bench, change):
    """The verdict on the first output, which is 83×72, after `change` has had its values."""
    file, right = next(iter(bench.arrays.items()))
    values = right.astype(np.float64)
    changed = change(values)
    stored = (values if changed is None else changed).astype(bench.case.values.get("dtype", right.dtype))
    verdict = bench.check({**bench.arrays, file: stored.astype(right.dtype)})
    assert verdict["status"] == "FAIL"
    return verdict["outputs"][0]


def garble(*places):
    def change(values):
        size = 3 * values.std()
        for place in places:
            values[place] += size * np.random.default_rng(0).choice([-2, -1, 1, 2], values[place].shape)

    return change


def emulated(target, kernel, rounding=(), **criteria):
    """The verdict on one of the audit's kernels, which rounds as `rounding` says."""
    case = case_of(target)
    with emulator_of(case, dict(rounding)) as emulator:
        emulator.run(kernel)
        return run_trial(emulator.golden, wrote(emulator.folder), Criteria(**criteria)).record


@everywhere
def test_all_zeros(benches, name):
    assert spoiled(benches[name], np.zeros_like)["patterns"] == [
        "all zeros: it was never written, or only with zeros"
    ]


@everywhere
def test_last_rows_never_written(benches, name):
    patterns = spoiled(benches[name], lambda values: values[80:].fill(0))["patterns"]
    assert patterns == [
        f"only the last rows: {AXES[name][0]}s 80–82",
        "never written: every wrong element is zero",
    ]


@everywhere
def test_last_columns(benches, name):
    patterns = spoiled(benches[name], garble(np.s_[:, 64:]))["patterns"]
    assert patterns == [f"only the last columns: {AXES[name][1]}s 64–71"]


@everywhere
def test_both_edges(benches, name):
    row, column = AXES[name]
    patterns = spoiled(benches[name], garble(np.s_[80:], np.s_[:80, 64:]))["patterns"]
    assert patterns == [f"only the last rows and the last columns: {row}s 80–82, and {column}s 64–71"]


@everywhere
def test_one_tile(benches, name):
    row, column = AXES[name]
    patterns = spoiled(benches[name], garble(np.s_[32:48, 16:32]))["patterns"]
    assert patterns == [f"one tile: {row}s 32–47, {column}s 16–31"]


def test_one_tile_in_which_no_single_element_is_wrong(benches):
    bench = benches["tfa"]
    reference = bench.expected.references(bench.case.family.rounding_for(bench.case, {}))["o"].records[:]

    def change(values):
        values[32:48, 16:32] += (reference["sigma"] * np.resize([3, -3, -3], (83, 72)))[32:48, 16:32]

    output = spoiled(bench, change)
    assert output["wrong"] == 0
    assert output["patterns"] == ["one tile: query rows 32–47, head columns 16–31"]
    assert "tile RMS of z (each capped at 5) from query row 32, head column 16" in output["problem"]


@pytest.mark.parametrize("factor", [-1, 0.5, 0.97, 1.03, 16])
@pytest.mark.parametrize("name", COMPUTED)
def test_constant_factor(benches, name, factor):
    (pattern,) = spoiled(benches[name], lambda values: values * factor)["patterns"]
    found = re.fullmatch(r"a constant factor: every element is (\S+) times what it should be", pattern)
    assert float(found[1]) == pytest.approx(factor, rel=1e-3)


@pytest.mark.parametrize("name", ["tfa", "matmul", "combine"])
@pytest.mark.parametrize("factor", [0.995, 1.005])
def test_a_factor_near_one_is_not_taken_for_truncation(benches, name, factor):
    (pattern,) = spoiled(benches[name], lambda values: values * factor)["patterns"]
    assert pattern.startswith("a constant factor")


@pytest.mark.parametrize("name", COMPUTED)
def test_a_factor_in_some_rows_is_named_with_them(benches, name):
    def change(values):
        values[16:32] *= 2

    place, cause = spoiled(benches[name], change)["patterns"]
    assert place == f"only {AXES[name][0]}s 16–31"
    assert re.match(r"a constant factor: every element there is (2|2\.00|1\.99)", cause)


@pytest.mark.parametrize(
    ("target", "kernel"),
    [
        (TARGETS["matmul"], "the reduction truncates"),
        (TARGETS["gather"], "the output truncated, not rounded"),
        (TARGETS["combine"], "the output truncated, not rounded"),
        (TARGETS["w4a8"], "the output truncated, not rounded"),
        (TARGETS["w4a8"], "the accumulator truncates"),
        ("w4a8/w4a8_M_32_N_128_K_4096_G_64", "the accumulator truncates"),
        ("tfa/case_float_H_64_S0_256_S1_512+inputs-flat", "p truncated, not rounded"),
    ],
)
def test_bias_toward_zero(target, kernel):
    patterns = patterns_of(emulated(target, kernel))
    assert patterns
    assert all(pattern.startswith("a bias toward zero") for pattern in patterns)


@everywhere
def test_transposed(benches, name):
    assert spoiled(benches[name], lambda values: values.T)["patterns"] == [
        "transposed: the right values, stored as [72, 83] instead of [83, 72]"
    ]


@everywhere
def test_two_rows_swapped(benches, name):
    def change(values):
        values[[3, 40]] = values[[40, 3]]

    row = AXES[name][0]
    assert spoiled(benches[name], change)["patterns"] == [
        f"only {row}s 3, 40",
        f"right rows in the wrong order: 2 are misplaced ({row} 3 holds {row} 40, {row} 40 holds {row} 3)",
    ]


@everywhere
def test_all_rows_shifted(benches, name):
    (pattern,) = spoiled(benches[name], lambda values: np.roll(values, 1, axis=0))["patterns"]
    assert pattern.startswith("right rows in the wrong order: 83 are misplaced")


@everywhere
def test_repeated_rows_are_no_reordering(benches, name):
    def change(values):
        values[[3, 40]] = values[[50, 60]]

    assert spoiled(benches[name], change)["patterns"] == [f"only {AXES[name][0]}s 3, 40"]


@pytest.mark.parametrize(
    ("target", "rank"),
    [
        (TARGETS["matmul"], 2),
        ("matmul/matmul_reduce_scatter_M_32_N_40_K_100_PE_8+dtype-bfloat16", 7),
        (TARGETS["combine"], 2),
        (TARGETS["integers"], 2),
    ],
)
def test_one_ranks_term_missing(target, rank):
    for output in emulated(target, "a rank dropped")["outputs"]:
        assert output["patterns"][-1].startswith(f"rank {rank}'s term is missing")


@pytest.mark.parametrize(
    ("target", "kernel", "place", "format"),
    [
        (TARGETS["tfa"], "keys in tiles of 128", "p", "bfloat16"),
        (TARGETS["tfa"], "keys in tiles of 128", "scores", "float16"),
        (TARGETS["tfa"] + "+inputs-peaked", "keys in tiles of 128", "output", "bfloat16"),
        (TARGETS["tfa"], "keys in tiles of 128", "output", "bfloat16"),
        ("tfa/case_float_H_64_S0_64_S1_4096", "keys in tiles of 128", "accumulate", "float16"),
        (TARGETS["matmul"], "one k at a time", "accumulate", "float16"),
        (TARGETS["matmul"], "split-k, 8 ways", "partials", "float16"),
        (TARGETS["matmul"], "k in tiles of 64", "reduce", "bfloat16"),
        (TARGETS["gather"], "one k at a time", "accumulate", "bfloat16"),
        (TARGETS["w4a8"], "groups in order", "accumulate", "bfloat16"),
        ("combine/shape_128_256_8_8_1+dtype-float16", "slots in order", "accumulate", "float16"),
    ],
)
def test_lower_precision_comes_with_the_line_that_accepts_it(target, kernel, place, format):
    (pattern,) = patterns_of(emulated(target, kernel, {place: format}))
    found = re.fullmatch("noise of a lower precision than declared: (.*) would accept it; a bug .*", pattern)
    lines = found[1].split(" or ")
    assert f"`rounding: {{{place}: {format}}}`" in lines
    assert len(lines) == 1 or place == "scores"  # its noise is much like that of p


@pytest.mark.parametrize("size", [1e-3, 4e-3, 0.02, 0.3, 30])
@pytest.mark.parametrize("relative", [False, True], ids=["absolute", "relative"])
@pytest.mark.parametrize("name", [*COMPUTED, "dispatch"])
def test_unstructured_noise_has_no_pattern(benches, name, size, relative):
    size *= 8 if name in ("gather", "w4a8") else 1.5

    def change(values):
        noise = np.random.default_rng(1).standard_normal(values.shape)
        return values + size * noise * (values if relative else values.std())

    assert spoiled(benches[name], change)["patterns"] == []


@pytest.mark.parametrize("count", [1, 5, 200])
@everywhere
def test_scattered_errors_have_no_pattern(benches, name, count):
    places = np.unravel_index(np.random.default_rng(2).permutation(83 * 72)[:count], (83, 72))
    output = spoiled(benches[name], garble(places))
    assert (output["wrong"], output["patterns"]) == (count, [])


@pytest.mark.parametrize(
    ("target", "file", "where"),
    [
        (
            "tfa/case_float_H_8_S0_200_S1_200+causal",
            "o_out.bin",
            "query row 199, head column 7 (the row sees keys 0–199, in 2 tiles)",
        ),
        (
            "matmul/matmul_reduce_scatter_M_60_N_35_K_8_PE_3",
            "aclshmem_output_1.bin",
            "rank 1, row 19, column 34 (16×16 tile (2, 2) of the whole result, in the rows of rank 1)",
        ),
        (
            "matmul/allgather_matmul_M_9_N_5_K_8_PE_2",
            "aclshmem_output_0.bin",
            "rank 0, row 17, column 4 (16×16 tile (1, 0) of the whole result, from row 8 of rank 1's A)",
        ),
        ("w4a8/w4a8_M_17_N_34_K_8_G_4", "output.dat", "token 16, column 33 (16×16 tile (1, 2))"),
        (
            "dispatch/shape_8_16_2_4_2",
            "ep_recv_count_1.bin",
            "rank 1, segment 3 (expert 3, source rank 1)",
        ),
    ],
)
def test_the_place_is_in_the_operators_terms(tmp_path, target, file, where):
    bench = Bench(target, tmp_path)
    bench.arrays[file][-1, -1] = 1000
    (output,) = (output for output in bench.check()["outputs"] if output["state"] != "right")
    assert (output["file"], output["wrong"], output["worst"]["where"]) == (file, 1, where)


def test_dispatch_names_expert_source_and_token_and_every_bad_tensor(tmp_path):
    bench = Bench("dispatch/shape_8_16_2_4_2", tmp_path)
    source, token, slot = bench.arrays["assist_info_1.bin"][9]
    expert = bench.golden[f"rank_{source}/expert_ids.bin"][:][token, slot]
    right = bench.arrays["expand_x_1.bin"][9, 3]
    bench.arrays["expand_x_1.bin"][9, 3] = 77
    bench.arrays["expert_token_nums_0.bin"] += 1
    del bench.arrays["assist_info_0.bin"]
    text = "\n".join(verdict_lines(bench.check(), "run"))
    assert (
        f"rank 1, row 9, column 3 (expert {expert}, source rank {source}, token {token}, slot {slot})" in text
    )
    assert f"actual 77, expected {right}, allowed ±0" in text
    assert "expand_x_1.bin: 1 of 512 elements is wrong" in text
    assert "expert_token_nums_0.bin: 2 of 2 elements are wrong" in text
    assert "assist_info_0.bin: missing" in text


def test_padding_is_no_part_of_a_region(tmp_path):
    bench = Bench("dispatch/shape_40_16_2_4_2+dtype-float16", tmp_path)
    used = bench.arrays["ep_recv_count_0.bin"][-1, 0]
    assert spoiled(bench, garble(np.s_[:used]))["patterns"] == []
    assert spoiled(bench, garble(np.s_[:used, 12:]))["patterns"] == ["only the last columns: columns 12–15"]
    last_rows = spoiled(bench, garble(np.s_[used - 2 : used]))["patterns"]
    assert last_rows == [f"only the last rows: rows {used - 2}–{used - 1}"]


def test_dispatchs_rows_in_another_order():
    verdict = emulated("dispatch/shape_16_32_3_6_3", "rows ordered by source rank before expert")
    for output in verdict["outputs"]:
        if output["file"].startswith(("expand_x", "assist_info")):
            assert output["patterns"][-1].startswith("right rows in the wrong order")


def test_a_capped_figure_says_so_and_the_largest_z_is_not_capped(benches):
    tests = spoiled(benches["tfa"], lambda values: values * 2)["tests"]
    assert all("capped at 5" in test["name"] for test in tests if re.search("RMS|bias", test["name"]))
    assert next(test["value"] for test in tests if test["name"] == "largest |z|") > 1000


@everywhere
def test_scattered_rows_and_columns_are_listed(benches, name):
    for place, axis, text in ((np.s_[[3, 40, 77]], 0, "3, 40, 77"), (np.s_[:, [1, 2, 3, 9]], 1, "1–3, 9")):
        assert spoiled(benches[name], garble(place))["patterns"][0] == f"only {AXES[name][axis]}s {text}"


def test_ticks_are_round_and_name_each_axis():
    assert ticks([83], 83) == {at: str(at) for at in range(0, 83, 10)}
    assert ticks([2, 4, 100], 800) == {100 * at: f"{at // 4}, {at % 4}, 0" for at in range(8)}
    assert ticks([1], 1) == {0: "0"}


def test_the_heat_map_is_red_where_the_errors_are(benches):
    bench = benches["tfa"]
    output = spoiled(bench, garble(np.s_[64:, :18]))
    picture = np.asarray(Image.open(bench.folder / output["heat_map"])).astype(int)
    plot = picture[44:364, 84:564]
    rows, columns = np.nonzero(plot[..., 0] > plot[..., 2] + 40)
    assert (rows.min(), rows.max()) == pytest.approx((320 * 64 / 83, 319), abs=1)
    assert (columns.min(), columns.max()) == pytest.approx((0, 119), abs=1)
    assert bench.check()["outputs"][0]["heat_map"] is None


def dumps_note(bench, spoils, **criteria):
    """With right dumps, but for `spoils`: pairs of a stem and the part of it that is wrong."""
    dumps = {f"{file.removesuffix('.bin')}_out.bin": bench.golden[file][:] for file in bench.golden}
    for stem, place in (*spoils, ("o", np.s_[5])):
        dumps[f"{stem}_out.bin"][place] += 3
    return bench.check(dumps, **criteria)["notes"]


@pytest.mark.parametrize(
    ("spoils", "stage"),
    [
        (
            [("qk", np.s_[5, 260]), ("p", np.s_[5, 260])],
            "scores, in tile 2 (qk_out.bin at query row 5, key 260",
        ),
        ([("qk", np.s_[5, 260]), ("p", np.s_[7, 130])], "p, in tile 1 (p_out.bin at query row 7, key 130"),
        (
            [("global_sum_part1", 5), ("o_part1", 5)],
            "sums, in tile 1 (global_sum_part1_out.bin at query row 5",
        ),
        ([("pv_tile_fifo0", 5), ("global_sum_part1", 5)], "pv, in tile 0"),
        (
            [("o_part1", np.s_[5, 9]), ("o_part2", 5)],
            "o, in tile 1 (o_part1_out.bin at query row 5, head column 9",
        ),
    ],
)
def test_dumps_name_the_first_wrong_stage(benches, spoils, stage):
    (note,) = dumps_note(benches["tfa"], spoils, dumps=True)
    assert note.startswith(f"dumps: first wrong stage: {stage}")


def test_dumps_see_a_small_error_in_large_scores(tmp_path):
    bench = Bench("tfa/case_float_H_512_S0_8_S1_200+inputs-peaked", tmp_path)
    (note,) = dumps_note(bench, [("qk", np.s_[5, 130]), ("p", np.s_[5, 130])], dumps=True)
    assert note.startswith("dumps: first wrong stage: scores, in tile 1")


def test_dumps_only_explain(benches, tmp_path):
    bench = benches["tfa"]
    assert dumps_note(bench, [("qk", 5)]) == []
    assert "dumps are within" in dumps_note(bench, [], dumps=True)[0]
    assert (
        bench.check({**bench.arrays, "qk_out.bin": np.ones((83, 300), "f4")}, dumps=True)["status"] == "PASS"
    )
    assert "wrote no" in bench.check({"o_out.bin": bench.arrays["o_out.bin"] * 2}, dumps=True)["notes"][0]
    lean = Bench(TARGETS["tfa"] + "+lean", tmp_path)
    assert "without +lean" in lean.check({"o_out.bin": lean.arrays["o_out.bin"] * 2}, dumps=True)["notes"][0]
