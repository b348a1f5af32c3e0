"""window, softcap, scale, sinks, head_size_v, latent and pool."""

import json
import re

import numpy as np
import pytest

from helpers import FAMILIES, case_of, make_golden, patterns_of, verdict_of
from hosted import verdict_when_hosted
from kernelgold import Attention, Refusal, numpy_dtype
from kernelgold.commands.audit.emulator import emulator_of
from kernelgold.commands.cli import main
from kernelgold.config.kernel import Kernel
from kernelgold.config.limits import read_limits
from kernelgold.config.load import ConfigSources, load_config
from kernelgold.search.space import Space
from kernelgold.search.start import ordinary_case
from kernelgold.testing import capture
from serving_cases import attention
from torch_support import require_torch

PREFILL = {"batch": 3, "lengths": "ragged", "causal": True}
DECODE = {"batch": 1, "s0": 1, "s1": 5000, "head_size": 128, "page": 128, "causal": True}
LATENT = {"kv_heads": 1, "head_size": 576, "head_size_v": 512, "latent": True, "scale": 0.1352}
ALL = {"window": 50, "softcap": 30, "scale": 0.1, "sinks": True, "head_size_v": 24, "lse": True}
FAULTS = [
    ({"window": 64}, "the window is one key too wide", "its window is one key too wide"),
    ({"window": 64}, "the window is one key too narrow", "its window is one key too narrow"),
    ({"softcap": 50}, "the cap is left out", "its scores are not capped"),
    ({"scale": 144**-0.5}, "scale is not used", "its scale is 1/√head_size, and not 0.08333"),
    ({"head_size_v": 24}, "the scale is that of head_size_v", "its scale is 1/√head_size_v"),
    (LATENT, "the scale is that of head_size_v", "its scale is 1/√head_size_v, and not 0.1352"),
    ({"sinks": True}, "the sink is left out", "its sink is left out"),
    (
        {"sinks": True},
        "the sink is taken by the key head's number",
        r"head [123]: it has the sink of head [01]",
    ),
    (
        {"sinks": True, "lse": True},
        "the sink is left out of the log-sum-exp",
        "the sink is left out of the log",
    ),
]


def fails_saying(target, fault, says):
    with emulator_of(case_of(target), {}) as emulator:
        verdict = verdict_of(emulator, fault)
    assert verdict["status"] == "FAIL"
    assert re.search(says, " | ".join(patterns_of(verdict))), patterns_of(verdict)


@pytest.mark.parametrize("shape", [PREFILL, DECODE], ids=["prefill", "decode"])
@pytest.mark.parametrize(("options", "fault", "says"), FAULTS)
def test_each_fault_fails_with_its_cause_named(shape, options, fault, says):
    fails_saying(attention(**shape | options), fault, says)


@pytest.mark.parametrize(("options", "fault", "says"), [*FAULTS[:3], *FAULTS[6:]])
def test_the_options_still_matter_when_all_are_on(options, fault, says):
    fails_saying(attention(**PREFILL | ALL, layout="bnsd", page=16), fault, says)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("options", "fault", "says"), FAULTS[:2])
def test_one_key_of_a_long_window_shows_in_a_single_row(options, fault, says, seed):
    fails_saying(attention(**DECODE, window=4096, heads=1, kv_heads=1, seed=seed), fault, says)


@pytest.mark.parametrize(
    "options", [{"softcap": 50}, {"softcap": 30, "heads": 1, "kv_heads": 1}, ALL, DECODE | ALL]
)
def test_a_mask_that_comes_before_the_cap_is_found(options):
    fails_saying(attention(**PREFILL | options), "the mask comes before the cap", "it masks before it caps")


def test_a_wrong_page_is_found_under_all_options():
    fails_saying(attention(**PREFILL | ALL | {"window": 139}, page=16), "one wrong page", "in place of page")


def test_a_page_offset_that_overflows_is_named_and_the_pool_takes_no_disk(tmp_path):
    target = attention(**DECODE | LATENT | {"s1": 300, "batch": 2}, pool=30_000)
    fails_saying(target, "a page's offset overflows 32 bits", "the offset of a page overflows 32 bits")
    make_golden(case_of(target), tmp_path)
    stat = (tmp_path / "k.bin").stat()
    assert stat.st_size > 2**32 and stat.st_blocks * 512 < 2**22


@pytest.mark.parametrize("fault", ["the scores scaled by 1.01", "the output scaled by 1.005"])
@pytest.mark.parametrize("options", [{"sinks": True}, {"softcap": 50}, {"window": 30}, LATENT])
def test_another_fault_is_not_taken_for_one_of_these(options, fault):
    with emulator_of(case_of(attention(**PREFILL | options)), {}) as emulator:
        verdict = verdict_of(emulator, fault)
    assert verdict["status"] == "FAIL" and not re.search(r"head \d+: it", " ".join(patterns_of(verdict)))


@pytest.mark.parametrize(
    ("fields", "says"),
    [
        ({"latent": True, "head_size_v": 64}, "head_size_v (64) must be at most head_size (32)"),
        ({"pool": 99}, "pool counts pages, so it needs page"),
        ({"pool": 3, "page": 16}, "pool (3) must be from 109"),
        ({"softcap": -1}, "softcap must be at least 0"),
    ],
)
def test_options_that_do_not_fit_are_refused(fields, says):
    with pytest.raises(Refusal, match=re.escape(says)):
        attention(**fields)


def test_a_kernel_may_say_that_an_empty_rows_log_sum_exp_is_plus_infinity():
    with emulator_of(case_of(attention(lengths="edges", causal=True, lse=True)), {}) as emulator:
        usual = next(iter(emulator.right.values()))()
        plus = usual | {"lse.bin": np.where(np.isinf(usual["lse.bin"]), np.inf, usual["lse.bin"])}
        assert verdict_of(emulator, plus, empty_lse="+inf")["status"] == "PASS"
        for results, declared, says in (
            (plus, "-inf", "unless the kernel says `empty_lse: +inf`"),
            (usual, "+inf", "plus infinity"),
        ):
            verdict = verdict_of(emulator, results, empty_lse=declared)
            assert verdict["status"] == "FAIL" and says in " ".join(patterns_of(verdict))
        plus["lse.bin"][np.isfinite(usual["lse.bin"])] = np.inf
        assert verdict_of(emulator, plus, empty_lse="+inf")["status"] == "FAIL"
    assert Kernel.declared(FAMILIES["attention"], "mine", {"empty_lse": "+inf"}).criteria.empty_lse == "+inf"


def test_an_option_that_is_off_leaves_a_default_and_a_tuning_key_alone(tmp_path):
    require_torch()
    seen = []

    def kernel(o, head_size_v, scale=None, window=-1, softcap=None, sinks=None):
        seen.append((head_size_v, scale, window, softcap, sinks is None))

    runs = [({}, {}), ({}, {"window": 9}), ({"scale": 2, "sinks": True, "head_size_v": 8}, {})]
    for index, (options, tuning) in enumerate(runs):
        verdict_when_hosted(
            attention(batch=1, **options), kernel, tmp_path / str(index), tuning=tuning, guards=[]
        )
    assert seen == [(32, None, -1, None, True), (32, None, 9, None, True), (8, 2.0, -1, None, False)]


def test_only_speaks_of_the_case_where_a_tuning_key_has_an_options_name(tmp_path):
    (file := tmp_path / "config.yaml").write_text(
        "kernels: {attention: {mine: {command: ['true'], tuning: {window: 8}, only: {window: 0}}}}\n"
        f"cases: {{attention: [{attention().partition('/')[2]}]}}"
    )
    (case,) = load_config(ConfigSources([file])).cases
    kernel = Kernel.declared(case.family, "mine", {"tuning": {"window": 8}, "only": {"window": 0}})
    assert kernel.why_unsupported(case) is None and kernel.values_for(case)["window"] == 8
    assert "only window 0, not 5" in kernel.why_unsupported(windowed := case.replace(window=5, causal=True))
    assert "would hide the case's" in Kernel("mine", tuning={"window": 8}).why_unsupported(windowed)


def test_a_search_turns_on_what_an_option_needs():
    def space(**asked):
        family = FAMILIES["attention"]
        return Space(family, Kernel("mine"), read_limits(family, asked, {}))

    assert ordinary_case(space(window=2)).name.endswith("+causal+window-2")
    assert "+" not in ordinary_case(space(window=0)).name
    with pytest.raises(Refusal, match="window has no effect without causal"):
        space(window={"max": 9}, causal=False)


def test_one_command_tries_each_listed_window_and_says_how_to_repeat_a_failure(tmp_path, capsys):
    (tmp_path / "mine.py").write_text(
        "def run(v, o, window):\n    o[:] = 0 if window else v[:, :1, :1]\n"  # right for one key
    )
    words = [
        "test",
        f"{tmp_path}/mine.py:run",
        "--against",
        "attention",
        "--set",
        "arrays=numpy",
        "--trials",
        "12",
    ]
    fields = "window=0,8 causal=false,true batch=1 s0=1 s1=1 heads=1 kv_heads=1 head_size=8 inputs=normal"
    assert main([*words, *(word for field in fields.split() for word in ("--field", field))]) == 1
    assert re.search("again .* --field causal=True --field window=8", capsys.readouterr().out)


def test_a_model_leaves_a_captures_options_and_checks_its_length(tmp_path):
    def name(model, **values):
        capture(
            tmp_path / "one.safetensors", **dict.fromkeys("qkv", np.ones((1, 5, 2, 16), np.float16)), **values
        )
        (tmp_path / "config.json").write_text(
            json.dumps({"hidden_size": 32, "num_attention_heads": 2} | model)
        )
        (file := tmp_path / "config.yaml").write_text(
            f"captures: {{one: {tmp_path}/one.safetensors}}\n"
            f"cases: {{attention: [{{capture: one, model: {tmp_path}}}]}}"
        )
        return load_config(ConfigSources([file])).cases[0].name

    assert name({}, causal=True, scale=0.5, window=-1).endswith("+causal+dtype-float16+scale-0.5")
    with pytest.raises(Refusal, match="window has no effect without causal"):
        name({}, window=3)
    with pytest.raises(Refusal, match="attention_chunk_size: 4, so a query sees only some of 5 keys"):
        name({"attention_chunk_size": 4})


def test_a_capture_brings_its_sinks_and_the_size_of_its_values(tmp_path):
    q, k, v = (np.ones((1, 5, 2, size), np.float16) for size in (16, 16, 8))
    capture(tmp_path / "one.safetensors", q=q, k=k, v=v, sinks=np.ones(2, np.float32), scale=0.5)
    (file := tmp_path / "config.yaml").write_text(
        f"captures: {{one: {tmp_path}/one.safetensors}}\ncases: {{attention: [{{capture: one}}]}}"
    )
    (case,) = load_config(ConfigSources([file])).cases
    assert case.name.endswith("_D_16+capture-one+dtype-float16+head_size_v-8+scale-0.5+sinks")


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize(("size", "is_single"), [(1, True), (40, False)])
def test_a_large_reference_takes_float32_only_where_that_changes_nothing(dtype, size, is_single):
    q, k, v = np.random.default_rng(0).standard_normal((3, 600, 64)).astype(numpy_dtype(dtype))
    rounding, seen = {"scores": "float32", "p": dtype, "accumulate": "float32"}, np.arange(600)
    own = Attention(k, v, dtype, rounding, scale=size / 8)
    assert own._is_single_enough(q.astype(float), 599) == is_single
    for large, small in zip(own.of(q, seen), own.of(q[-50:], seen[-50:]), strict=True):
        sigma = np.sqrt(small.variance.total)
        assert (np.abs(large.value[-50:] - small.value) <= 0.03 * sigma).all()
        assert np.allclose(np.sqrt(large.variance.total[-50:]), sigma, rtol=0.01, atol=0)
