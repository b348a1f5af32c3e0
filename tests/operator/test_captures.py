"""Cases whose inputs come from files."""

import re
from pathlib import Path

import numpy as np
import pytest
import yaml

import kernelgold as kg
from helpers import ROOT, case_of
from kernelgold.commands.audit.emulator import emulator_of
from kernelgold.config.load import ConfigSources, load_config
from kernelgold.operator.family import make_case
from kernelgold.operator.golden import write_golden
from kernelgold.operator.names import parse_case
from kernelgold.testing import capture
from torch_support import require_torch
from workspaces import Workspace

BFLOAT16 = kg.numpy_dtype("bfloat16")


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def whole(low, high, *shape):
    return np.random.default_rng(shape).integers(low, high, shape)


def qkv(**changes):
    return {"q": normal(20, 8), "k": normal(130, 8), "v": normal(130, 8)[::-1]} | changes


def case_from(family, path="dump.npz", **entry):
    config = {"captures": {"dump": path}, "cases": {family: [{"capture": "dump"} | entry]}}
    config["operators"] = [str(ROOT / "examples/rmsnorm/rmsnorm.py")]
    Path("config.yaml").write_text(yaml.safe_dump(config))
    (case,) = load_config(ConfigSources([Path("config.yaml")])).cases
    return case


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


MOE = {"x": normal(2, 5, 16, dtype=BFLOAT16), "expert_ids": whole(-1, 6, 2, 5, 3)}
HEADS = {
    "q": normal(2, 4, 9, 16),
    "k": normal(2, 2, 30, 16),
    "v": normal(2, 2, 30, 16)[::-1],
    "kv_len": np.array([30, 7]),
}
GROUPS = {"x": whole(-128, 128, 9, 256), "group_list": np.array([4, 4, 9]), "per_token_scale": normal(9)}
EACH_FAMILY = [
    (
        "attention",
        HEADS,
        {"layout": "bnsd", "page": 8},
        "attention_B_2_Q_9_KV_30_H_4_G_2_D_16+capture-dump+layout-bnsd+page-8",
    ),
    (
        "grouped_matmul",
        GROUPS | {"weight": whole(-8, 8, 3, 256, 16), "scale": normal(3, 1, 16)},
        {"quant": "w4a8"},
        "grouped_matmul_M_9_N_16_K_256_E_3+capture-dump+quant-w4a8",
    ),
    ("tfa", qkv(), {"causal": True}, "case_float_H_8_S0_20_S1_130+capture-dump+causal"),
    ("dispatch", MOE, {"experts": 6}, "shape_5_16_3_6_2+capture-dump+dtype-bfloat16"),
    (
        "combine",
        MOE | {"expert_scales": normal(2, 5, 3)},
        {"experts": 6},
        "shape_5_16_3_6_2+capture-dump+dtype-bfloat16",
    ),
    (
        "matmul",
        {"a": normal(2, 24, 40, dtype=BFLOAT16), "b": normal(2, 40, 32, dtype=BFLOAT16)},
        {"op": "allgather_matmul"},
        "allgather_matmul_M_24_N_32_K_40_PE_2+capture-dump+dtype-bfloat16",
    ),
    (
        "matmul",
        {"a": normal(3, 24, 40), "b": normal(32, 40)},
        {"op": "matmul_allreduce", "trans_b": True},
        "matmul_allreduce_M_24_N_32_K_40_PE_3+capture-dump+trans_b",
    ),
    (
        "w4a8",
        {
            "x": whole(-128, 128, 9, 96),
            "weight": whole(-8, 8, 96, 20),
            "scale": normal(3, 20),
            "token_scale": normal(9),
        },
        {},
        "w4a8_M_9_N_20_K_96_G_32+capture-dump",
    ),
    (
        "rmsnorm",
        {"x": normal(1, 7, 50, dtype=BFLOAT16), "weight": normal(50, dtype=BFLOAT16)},
        {},
        "rmsnorm_T_7_W_50+capture-dump+dtype-bfloat16",
    ),
]


@pytest.mark.parametrize(("family", "tensors", "entry", "name"), EACH_FAMILY)
def test_every_family_takes_its_sizes_from_a_capture_and_makes_its_goldens_anew(family, tensors, entry, name):
    np.savez("dump.npz", **tensors)
    case = case_from(family, **entry)
    assert case.name == name and parse_case(case.family, name) == case
    with emulator_of(case, {}, captures={"dump": "dump.npz"}) as emulator:
        assert (
            name.startswith(("rmsnorm", "allgather", "attention", "grouped"))
            or "the golden files" in emulator.right
        )
        assert [kernel for kernel in emulator.right if not emulator.run(kernel).passed] == []
        assert not emulator.run("all zeros").passed


@pytest.mark.parametrize("path", ["dump.safetensors", "dump.npz", "dump", "dump.pt"])
def test_every_format_gives_the_same_inputs(path):
    tensors = {"x": normal(7, 50, dtype=BFLOAT16), "weight": normal(50, dtype=BFLOAT16)}
    if path.endswith("safetensors"):
        capture(path, **tensors, eps=1e-5, bias=None)
    elif path.endswith("npz"):
        np.savez_compressed(path, **tensors)
    elif path.endswith("pt"):
        require_torch()
        import torch

        torch.save(
            {name: torch.from_numpy(x.astype("f4")).bfloat16() for name, x in tensors.items()}
            | {"eps": 1e-5},
            path,
        )
    else:
        Path(path).mkdir()
        for name, array in tensors.items():
            np.save(f"{path}/{name}.npy", array)
    case = case_from("rmsnorm", path)
    assert (case.dtype, case.eps) == ("bfloat16", 1e-5 if path.endswith(("safetensors", "pt")) else 1e-6)
    write_golden(case, Path("golden"), captures={"dump": path})
    assert Path("golden/x.bin").read_bytes() == tensors["x"].tobytes()


def test_float8_survives_safetensors():
    family = kg.family_of(lambda x: x, {"x": "n: e4m3"}, {"y": "n"}, name="own")
    capture("dump.safetensors", x=(x := normal(9, dtype=kg.numpy_dtype("float8_e4m3fn"))))
    write_golden(
        make_case(family, {"n": 9, "capture": "a"}), Path("golden"), captures={"a": "dump.safetensors"}
    )
    assert Path("golden/x.bin").read_bytes() == x.tobytes()


def with_one(value):
    (k := normal(130, 8))[3, 5] = value
    return k


@pytest.mark.parametrize(
    ("tensors", "entry", "phrase"),
    [
        (
            {"q": normal(2, 2), "key": normal(2, 2)},
            {},
            "dump.npz has no tensor k [key, head column]; it has q, key",
        ),
        (qkv(v=normal(130, 9)), {}, "v in dump.npz is [130, 9], and must be [key 130, head column 8]"),
        (qkv(q=normal(2, 20, 8)), {}, "q in dump.npz is [2, 20, 8], and must be [query row, head column]"),
        (qkv(), {"s0": 21}, "q in dump.npz is [20, 8], and must be [query row 21, head column 8]"),
        (qkv(k=with_one(np.nan)), {}, "k in dump.npz has a NaN: nan at [3, 5]"),
        (qkv(k=with_one(1e6)), {}, "k in dump.npz has a value that float16 cannot hold: 1000000.0 at [3, 5]"),
        (qkv(), {"capture": "dumb"}, "unknown capture 'dumb'; did you mean 'dump'?"),
        (qkv(), {"inputs": "flat"}, "inputs has no effect on a capture"),
        (qkv(q=np.array([None])), {}, "dump.npz cannot be read"),
    ],
)
def test_a_bad_capture_is_named(tensors, entry, phrase):
    np.savez("dump.npz", **tensors)
    with pytest.raises(kg.Refusal, match=re.escape(phrase)):
        write_golden(case_from("tfa", **entry), Path("golden"), captures={"dump": "dump.npz"})


@pytest.mark.parametrize("path", ["dump.safetensors", "dump.npz", "dump.bin", "dump.pt"])
def test_a_damaged_file_is_named(path):
    Path(path).write_bytes(b"half a file")
    with pytest.raises(kg.Refusal, match=path):
        case_from("tfa", path)


def test_a_pt_file_runs_no_code():
    require_torch()
    import torch

    class Maker:
        def __reduce__(self):
            return open, ("made", "w")

    torch.save({"q": Maker()}, "dump.pt")
    with pytest.raises(kg.Refusal, match="holds more than tensors"):
        case_from("tfa", "dump.pt")
    assert not Path("made").exists()


def test_a_real_field_has_one_spelling():
    family = case_of("rmsnorm/rmsnorm_T_1_W_1").family
    for written, name in {
        "1e-5": "+eps-1e-05",
        "0.000001": "",
        "-.50": "+eps--0.5",
        "2": "+eps-2",
        "1e20": "+eps-1e20",
    }.items():
        case = make_case(family, {"tokens": 1, "width": 1, "eps": written})
        assert case.name == f"rmsnorm_T_1_W_1{name}" and parse_case(family, case.name).eps == float(written)
    for written in ("nan", "1e999", "0,5", "tiny"):
        with pytest.raises(kg.Refusal, match="eps must be a number"):
            make_case(family, {"tokens": 1, "width": 1, "eps": written})


@pytest.mark.slow
def test_a_real_models_attention_passes_and_a_new_file_reruns_it(tmp_path, monkeypatch):
    require_torch()
    import torch
    from transformers import AutoModel, AutoTokenizer

    name, attend = "distilbert/distilgpt2", torch.nn.functional.scaled_dot_product_attention
    model, tokenizer = (
        AutoModel.from_pretrained(name, attn_implementation="sdpa"),
        AutoTokenizer.from_pretrained(name),
    )
    kernels = {
        "cpu": {"source": "kernels", "target": "tfa"},
        "torch": {"function": "kernelgold.baselines.tfa:run"},
    }
    config = {"captures": {"last": "dumps/last.safetensors"}, "cases": {"tfa": [{"capture": "last"}]}}
    workspace = Workspace(tmp_path / "workspace", config | {"kernels": {"tfa": kernels}})

    def saving(q, k, v, **options):
        capture(workspace / "dumps/last.safetensors", q=q[0, 3], k=k[0, 3], v=v[0, 3], causal=True)
        return attend(q, k, v, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", saving)
    case, goldens = "tfa/case_float_H_64_S0_200_S1_200+capture-last+causal", set()
    for page in ("README.md", "docs/config.md"):
        model(**tokenizer((ROOT / page).read_text(), return_tensors="pt", truncation=True, max_length=200))
        assert f"golden {case}" in workspace.snakemake().steps
        assert workspace.statuses() == {(case, "cpu"): "PASS", (case, "torch"): "PASS"}
        goldens.add((workspace / f"results/{case}/golden/o.bin").read_bytes())
    assert len(goldens) == 2 and workspace.snakemake().steps == set()
    workspace.call(f"results/{case}/runs/cpu/replay.sh", status=0)
    workspace.call("kernelgold", "golden", *case.split("/"), "--out", "data", status=0)
