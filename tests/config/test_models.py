"""Cases from a model's config.json, as the transformers library writes it."""

import json
import re
from pathlib import Path

import pytest
import transformers
import yaml

from kernelgold import Refusal
from kernelgold.config.load import ConfigSources, load_config

LLAMA = ("LlamaConfig", {"num_key_value_heads": 8, "intermediate_size": 14336, "dtype": "float16"})
QWEN = ("Qwen3MoeConfig", {"head_dim": 128, "dtype": "bfloat16"})
DEEPSEEK = ("DeepseekV3Config", {"dtype": "bfloat16"})
DECODE = {"batch": 4, "s0": 1, "s1": 64}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def names(model, family, **entry):
    if model:
        getattr(transformers, model[0])(**model[1]).save_pretrained(".")
    Path("config.yaml").write_text(yaml.safe_dump({"cases": {family: [{"model": "config.json"} | entry]}}))
    return [case.name for case in load_config(ConfigSources([Path("config.yaml")])).cases]


@pytest.mark.parametrize(
    ("model", "family", "entry", "cases"),
    [
        (
            LLAMA,
            "attention",
            DECODE | {"tp": [4, 16]},
            [f"attention_B_4_Q_1_KV_64_{h}_D_128+dtype-float16" for h in ("H_8_G_2", "H_2_G_1")],
        ),
        (
            QWEN,
            "attention",
            DECODE | {"s1": [64, 128]},
            [f"attention_B_4_Q_1_KV_{s1}_H_32_G_4_D_128" for s1 in (64, 128)],
        ),
        (
            LLAMA,
            "attention",
            DECODE | {"heads": 16, "dtype": "bf16"},
            ["attention_B_4_Q_1_KV_64_H_16_G_8_D_128"],
        ),
        (LLAMA, "tfa", {"s0": 8, "s1": 8}, ["case_float_H_128_S0_8_S1_8"]),
        (QWEN, "dispatch", {"tp": 4, "bs": 8}, ["shape_8_2048_8_128_4+dtype-bfloat16"]),
        (DEEPSEEK, "combine", {"tp": 8, "bs": 8}, ["shape_8_7168_8_256_8+dtype-bfloat16"]),
        (
            DEEPSEEK,
            "grouped_matmul",
            {"tp": 16, "m": 9},
            ["grouped_matmul_M_9_N_4096_K_7168_E_16", "grouped_matmul_M_9_N_7168_K_2048_E_16"],
        ),
        (
            QWEN,
            "grouped_matmul",
            {"m": 9},
            ["grouped_matmul_M_9_N_1536_K_2048_E_128", "grouped_matmul_M_9_N_2048_K_768_E_128"],
        ),
        (
            LLAMA,
            "matmul",
            {"tp": 4, "m": 8, "op": ["matmul_allreduce", "allgather_matmul"]},
            ["matmul_allreduce_M_8_N_4096_K_3584_PE_4", "allgather_matmul_M_8_N_7168_K_4096_PE_4"],
        ),
        (LLAMA, "w4a8", {"m": 8, "group": 256, "tp": 2}, ["w4a8_M_8_N_14336_K_4096_G_256"]),
    ],
)
def test_a_model_fills_the_sizes_and_the_entry_the_rest(model, family, entry, cases):
    assert names(model, family, **entry) == cases


def test_the_keys_of_older_files():
    config = {"hidden_size": 64, "num_experts": 6, "num_experts_per_tok": 2, "torch_dtype": "float16"}
    Path("config.json").write_text(json.dumps({"text_config": config}))
    assert names(None, "dispatch", bs=1, tp=2) == ["shape_1_64_2_6_2+dtype-float16"]


@pytest.mark.parametrize(
    ("model", "family", "entry", "phrase"),
    [
        (DEEPSEEK, "attention", DECODE, "has latent attention (kv_lora_rank)"),
        (("MistralConfig", {}), "attention", DECODE, "has a sliding window"),
        (LLAMA, "dispatch", {"bs": 8}, "config.json has no experts"),
        (LLAMA, "attention", DECODE | {"tp": 3}, "tp (3) must divide the 8 key heads"),
        (LLAMA, "attention", DECODE | {"tp": "many"}, "tp must be a whole number"),
        (QWEN, "grouped_matmul", {}, "m is missing"),
        (None, "attention", DECODE, "config.json: No such file"),
    ],
)
def test_a_model_that_a_family_cannot_describe_is_refused_with_the_reason(model, family, entry, phrase):
    with pytest.raises(Refusal, match=re.escape(phrase)):
        names(model, family, **entry)
