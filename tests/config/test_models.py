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
        (
            ("DeepseekV3Config", {}),
            "attention",
            DECODE | {"tp": 8},
            [
                "attention_B_4_Q_1_KV_64_H_16_G_16_D_192+head_size_v-128",
                f"attention_B_4_Q_1_KV_64_H_16_G_1_D_576+head_size_v-512+latent+scale-{192**-0.5}",
            ],
        ),
        (
            DEEPSEEK,
            "attention",
            DECODE | {"latent": False},
            ["attention_B_4_Q_1_KV_64_H_128_G_128_D_192+head_size_v-128"],
        ),
        (("Qwen2_5OmniConfig", {}), "attention", DECODE, ["attention_B_4_Q_1_KV_64_H_28_G_4_D_128"]),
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
        (DEEPSEEK, "tfa", {"s0": 1, "s1": 1}, "has latent attention (kv_lora_rank)"),
        (("MistralConfig", {}), "tfa", {"s0": 1, "s1": 1}, "has a sliding window"),
        (("GraniteConfig", {}), "tfa", {"s0": 1, "s1": 1}, "has a softmax scale of its own"),
        (
            ("MistralConfig", {}),
            "attention",
            DECODE | {"causal": False},
            "a sliding window, which needs causal",
        ),
        (("FalconConfig", {"alibi": True}), "attention", DECODE, "add `ignore_keys: [alibi]` to the entry"),
        (("BloomConfig", {}), "attention", DECODE, "has alibi: true"),
        (
            ("Llama4Config", {}),
            "attention",
            DECODE | {"s1": 8193},
            "has attention_chunk_size: 8192, so a query",
        ),
        (("GlmMoeDsaConfig", {}), "attention", DECODE | {"s1": 2049}, "has index_topk: 2048"),
        (("LlamaConfig", {"sliding_window": "8k"}), "attention", DECODE, 'a whole number above 0, not "8k"'),
        (("Mamba2Config", {}), "attention", DECODE, "has no layer with softmax attention"),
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


def test_an_unknown_key_is_refused_only_where_it_may_matter_and_can_be_ignored():
    config = {"hidden_size": 64, "num_attention_heads": 2, "num_experts": 6, "num_experts_per_tok": 2}
    for key, family, other in (("attn_novelty", 0, 1), ("moe_novelty", 1, 0)):
        entries = [("attention", DECODE), ("dispatch", {"bs": 1})]
        Path("config.json").write_text(json.dumps(config | {key: 3, f"{key}_off": False}))
        with pytest.raises(Refusal, match=f"has {key}: 3, which may change its") as refusal:
            names(None, entries[family][0], **entries[family][1])
        assert len(refusal.value.problems) == 1
        assert len(names(None, entries[family][0], **entries[family][1], ignore_keys=[key, "another"])) == 1
        assert len(names(None, entries[other][0], **entries[other][1])) == 1


@pytest.mark.parametrize(
    ("config", "ends"),
    [
        (
            {"model_type": "gemma3", "text_config": {"model_type": "gemma3_text", "sliding_window": 1024}},
            ["H_8_G_4_D_256+causal+window-1024", "H_8_G_4_D_256+causal"],
        ),
        (
            {
                "model_type": "gemma4_text",
                "num_attention_heads": 8,
                "num_key_value_heads": 4,
                "sliding_window": 9,
                "global_head_dim": 512,
                "attention_k_eq_v": True,
                "num_global_key_value_heads": 2,
            },
            ["H_8_G_4_D_256+causal+scale-1+window-9", "H_8_G_2_D_512+causal+scale-1"],
        ),
        (
            {"num_attention_heads": 2, "head_dim": 8, "sliding_window": 9, "use_sliding_window": False},
            ["H_2_G_2_D_8"],
        ),
    ],
)
def test_files_without_layer_types_give_each_kind_of_layer(config, ends):
    Path("config.json").write_text(json.dumps(config))
    assert names(None, "attention", **DECODE) == [f"attention_B_4_Q_1_KV_64_{end}" for end in ends]


def test_compressed_keys_are_said_to_be_left_out():
    assert names(("DeepseekV4Config", {}), "attention", **DECODE) == [
        "attention_B_4_Q_1_KV_64_H_64_G_1_D_512+causal+latent+sinks+window-128"
    ]
    (notice,) = load_config(ConfigSources([Path("config.yaml")])).notices
    assert "has compress_rates" in notice and "only the window" in notice


@pytest.mark.parametrize(
    "keys",
    [{"softmax_scale": 0.5}, {"logit_cap": 30}, {"scale_attn": False}, {"position": "relative_key_query"}],
)
def test_keys_of_models_with_their_own_code_are_not_passed_over(keys):
    Path("config.json").write_text(json.dumps({"hidden_size": 64, "num_attention_heads": 2} | keys))
    with pytest.raises(Refusal, match=f"has {next(iter(keys))}: "):
        names(None, "attention", **DECODE)


@pytest.mark.parametrize(
    ("model", "n"), [("BertConfig", 3072), ("RecurrentGemmaConfig", 7680), ("GemmaConfig", 49152)]
)
def test_a_dense_layer_has_a_gate_only_where_the_model_has(model, n):
    assert f"_N_{n}_" in names((model, {}), "w4a8", m=1, group=2)[0]
