"""attention, grouped_matmul, and the options of dispatch and combine that LLM serving needs."""

import ast
import re
import runpy

import numpy as np
import pytest

import kernelgold
import kernelgold.emulation
from helpers import ROOT, case_of, make_golden, patterns_of, verdict_of
from hosted import verdict_when_hosted
from kernelgold.commands.audit.emulator import emulator_of
from kernelgold.families import Families
from kernelgold.numerics.arithmetic import DEVICE_DEFAULTS
from serving_cases import ATTENTION, GROUPED, WITH_OPTIONS, attention, grouped
from torch_support import require_torch


def passes(target, kernel, folder, **keys):
    verdict = verdict_when_hosted(target, kernel, folder, **keys)
    assert verdict["status"] == "PASS", verdict


def by_torch(q, k, v, q_len, kv_len, o, layout, causal, block_table=None):
    """scaled_dot_product_attention gives no log-sum-exp."""
    import torch

    def part(x, index, lengths):
        if layout == "tnd":
            return x[lengths[:index].sum() :][: lengths[index]].transpose(0, 1)
        return (x[index] if layout == "bnsd" else x[index].transpose(0, 1))[:, : lengths[index]]

    for index, (rows, keys) in enumerate(zip(q_len.tolist(), kv_len.tolist(), strict=True)):
        if block_table is None:
            cache = [part(x, index, kv_len) for x in (k, v)]
        else:
            cache = [x[block_table[index]].flatten(0, 1)[:keys].transpose(0, 1) for x in (k, v)]
        mask = torch.ones(rows, keys, dtype=torch.bool).tril(keys - rows) if causal else None
        operands = (x[None] for x in (part(q, index, q_len), *cache))
        result = torch.nn.functional.scaled_dot_product_attention(*operands, mask, enable_gqa=True)
        part(o, index, q_len)[:] = result[0]


@pytest.mark.parametrize("target", ATTENTION)
def test_torchs_attention_passes_every_option_that_it_can_take(target, tmp_path):
    require_torch()
    passes(target.replace("+lse", ""), by_torch, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("target", [target for target in ATTENTION if "+page-" in target])
def test_a_paged_triton_kernel_passes_under_the_interpreter(target, tmp_path, monkeypatch):
    require_torch()
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    passes(target, runpy.run_path(str(ROOT / "tests/projects/functions/paged_attention.py"))["run"], tmp_path)


@pytest.mark.parametrize("target", [*ATTENTION, *WITH_OPTIONS, *GROUPED])
def test_the_torch_baselines_pass(target, tmp_path, monkeypatch):
    require_torch()
    monkeypatch.setenv("KERNELGOLD_OUTPUT", str(tmp_path))
    passes(target, runpy.run_module(f"kernelgold.baselines.{target.split('/')[0]}")["run"], tmp_path)


@pytest.mark.parametrize("target", [*ATTENTION[1::2], *WITH_OPTIONS, *GROUPED])
def test_emulated_right_kernels_pass(target):
    with emulator_of(
        case_of(target), {}, DEVICE_DEFAULTS["npu" if "+causal" in target else "cpu"]
    ) as emulator:
        assert [name for name in emulator.right if not emulator.run(name).passed] == []


RAGGED = {"batch": 4, "lengths": "ragged", "causal": True}
EDGES = {"lengths": "edges", "causal": True, "lse": True}


@pytest.mark.parametrize(
    ("target", "fault", "says"),
    [
        (
            attention(batch=2),
            "the wrong key head for a query head",
            r"only heads 1, 2.*head [12]: it read key head \d in place of",
        ),
        (
            attention(**RAGGED),
            "the mask hides one key too many",
            r"sequence \d, query \d+, head \d: it sees one key too few",
        ),
        (
            attention(**RAGGED, layout="bnsd"),
            "the mask shows one key too many",
            "sequence .*: it sees one key too many",
        ),
        (
            attention(**RAGGED, layout="tnd"),
            "the mask is aligned top left",
            "sequence .* aligned to the top left corner",
        ),
        (attention(**RAGGED), "a key past the length", "sequence .*: it sees one key past its length"),
        (
            attention(**RAGGED, page=16, padding="nan"),
            "a key past the length",
            "sequence .* is NaN, as the unused keys",
        ),
        (
            attention(**RAGGED, page=16),
            "one wrong page",
            r"only sequence \d.*: it read page \d+ in place of page \d+, its block 0",
        ),
        (
            attention(**RAGGED, page=16, layout="tnd"),
            "one wrong page",
            r"only sequence \d; tokens.*: it read page",
        ),
        (attention(batch=2, page=16), "block_table is not used", "and not those in block_table"),
        (
            attention(**EDGES),
            "a row that sees no key is divided by zero",
            "sequence .* sees no key, so it must be zero",
        ),
        (attention(**EDGES, layout="tnd"), "it stops at an empty sequence", "only sequences"),
        (attention(**EDGES), "the log-sum-exp is to base 2", "the logarithm is to base 2, not e"),
        (grouped(), "a group's boundary one row late", "only expert 1; token 9.*got the weights of expert 0"),
        (
            grouped(groups="empty"),
            "an empty group's weights go to the next",
            r"belongs to expert \d, and got the weights of",
        ),
        *(
            (
                grouped(quant=quant, groups="skewed"),
                "another expert's scale",
                r"only expert (\d).*got the scales of expert",
            )
            for quant in ("w8a8", "w4a8", "mxfp8")
        ),
        (grouped(quant="w8a8"), "token scales counted from each group's start", "only experts 1–6"),
    ],
)
def test_each_fault_from_the_field_fails_and_is_located(target, fault, says):
    with emulator_of(case_of(target), {}) as emulator:
        verdict = verdict_of(emulator, fault)
    assert verdict["status"] == "FAIL"
    assert re.search(says, " | ".join(patterns_of(verdict))), patterns_of(verdict)
    where = next(output["worst"]["where"] for output in verdict["outputs"] if output["state"] == "wrong")
    assert re.search(r"\(sequence \d+ has|\(expert \d", where)


@pytest.mark.parametrize(
    "fault", ["the scores scaled by 1.01", "the output scaled by 1.005", "scores in bfloat16"]
)
def test_another_fault_is_not_taken_for_one_of_those(fault):
    with emulator_of(case_of(attention(**RAGGED, page=16)), {}) as emulator:
        verdict = verdict_of(emulator, fault)
    assert verdict["status"] == "FAIL" and not any(
        ": it " in pattern and "sequence" in pattern for pattern in patterns_of(verdict)
    )


def test_edges_and_padding_are_what_the_manual_says(tmp_path):
    golden = make_golden(case_of(attention(lengths="edges", page=16, padding="nan")), tmp_path)
    q_len, kv_len, table = (golden[f"{stem}.bin"][:] for stem in ("q_len", "kv_len", "block_table"))
    assert (
        {0, 1, 15, 17, 127, 129, 140} <= set(kv_len)
        and 0 in q_len
        and ((q_len > kv_len) & (kv_len > 0)).any()
    )
    assert len(set(table.ravel())) == table.size and (np.diff(table.ravel()) != 1).mean() > 0.9
    for file in ("k.bin", "v.bin"):
        is_nan = np.isnan(golden[file][:].astype(np.float32))
        assert (~is_nan).sum() == kv_len.sum() * 2 * 32
        assert not any(
            is_nan[pages].reshape(-1, 64)[:length].any() for pages, length in zip(table, kv_len, strict=True)
        )


@pytest.mark.parametrize(
    ("target", "fault", "without"),
    [
        ("dispatch/shape_9_8_2_6_3+load-ragged", "the token count is not used", "+load-ragged"),
        ("dispatch/shape_9_8_2_6_3+dtype-int8+load-idle", "a row's scale is taken by its slot", ""),
        (
            "combine/shape_9_8_3_6_3+expert_compute-affine",
            "every slot fetches the first one's row",
            "+expert_compute-affine",
        ),
        (
            "combine/shape_9_8_3_6_3+dtype-float16+expert_compute-affine+load-idle",
            "every slot fetches the first one's row",
            "+expert_compute-affine",
        ),
    ],
)
def test_the_new_options_of_dispatch_and_combine_show_their_faults(target, fault, without):
    with emulator_of(case_of(target), {}) as emulator:
        assert all(emulator.run(name).passed for name in emulator.right) and not emulator.run(fault).passed
        if "idle" in target:
            counts = [int(emulator.golden.tensors[f"rank_{rank}/token_count.bin"][:][0]) for rank in range(3)]
            assert min(counts) == 0 and max(counts) == 9
    if without:
        with emulator_of(case_of(target.replace(without, "")), {}) as emulator:
            assert emulator.run(fault).passed


def test_the_families_use_only_the_public_api():
    public = {
        "kernelgold": {*kernelgold.__all__, "emulation"},
        "kernelgold.emulation": set(kernelgold.emulation.__all__),
    }
    private = []
    for file in (ROOT / "scripts/kernelgold/families").glob("*/*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and re.match(
                r"kernelgold(?!\.families\.|\.families$)", node.module
            ):
                private += [
                    (file, alias.name)
                    for alias in node.names
                    if alias.name not in public.get(node.module, ())
                ]
            if isinstance(node, ast.Import):
                private += [
                    (file, alias.name) for alias in node.names if alias.name.startswith("kernelgold.")
                ]
    assert private == []
    assert all(getattr(kernelgold, name) for name in kernelgold.__all__)


def test_a_users_family_keeps_a_name_that_the_first_release_left_free(tmp_path):
    own = "import kernelgold as kg\nF = kg.family_of(lambda x: x, {'x': 'n'}, {'y': 'n'}, name='attention')"
    (tmp_path / "own.py").write_text(own)
    families = Families([str(tmp_path / "own.py")])
    assert families["attention"].pattern == "attention_n_{n}" and list(families).count("attention") == 1
