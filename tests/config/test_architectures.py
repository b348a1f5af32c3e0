"""Our reading of a config against what the modules of transformers do with it."""

from pathlib import Path

import pytest
import yaml

from hosted import verdict_when_hosted
from kernelgold.config.load import ConfigSources, load_config
from torch_support import require_torch

YARN = {"rope_type": "yarn", "factor": 40.0, "mscale": 1.0, "mscale_all_dim": 1.0, "rope_theta": 1e4}
TINY = {
    "vocab_size": 16,
    "hidden_size": 64,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "pad_token_id": 0,
}
TINY |= {"num_attention_heads": 4, "num_key_value_heads": 2, "bos_token_id": 1, "eos_token_id": 2}
FEW_EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 1}
GEMMA_4 = {"enable_moe_block": True, "num_experts": 16, "top_k_experts": 3, "moe_intermediate_size": 96}


def as_it_comes(*names):
    return {name: {} for name in names}


ARCHITECTURES = {
    **as_it_comes("llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe", "qwen3_next", "phi3"),
    **as_it_comes("gemma", "gemma3_text", "gemma3n_text", "gpt_oss", "granitemoe_swa", "cohere2"),
    **as_it_comes("olmo3", "exaone4", "glm4_moe", "glm_moe_dsa", "deepseek_v32", "deepseek_v4"),
    **as_it_comes("minicpm3", "kimi_linear", "mimo_v2_flash", "ernie4_5_moe"),
    **as_it_comes("gpt2", "gpt_bigcode", "phi", "zamba2", "falcon"),
    "falcon, grouped": {
        "new_decoder_architecture": True,
        "num_kv_heads": 8,
        "num_attention_heads": 64,
        "hidden_size": 4096,
    },
    "llama4_text": {"interleave_moe_layer_step": 2},
    "gemma2": {"query_pre_attn_scalar": 144},
    "gemma4_text": GEMMA_4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 2},
    "granite": {"attention_multiplier": 0.0078125},
    "qwen2, windowed": {"use_sliding_window": True, "max_window_layers": 3},
    "deepseek_v3": {"rope_parameters": YARN},
    "nemotron_h": {"moe_latent_size": 1024},
}


def cases_of(config, folder, family, **entry):
    config.save_pretrained(folder)
    (file := Path(folder, "config.yaml")).write_text(
        yaml.safe_dump({"cases": {family: [{"model": str(folder)} | entry]}})
    )
    return load_config(ConfigSources([file])).cases


def fields_of(case):
    own = {
        name: case.values[name] for name in ("heads", "kv_heads", "head_size", "window", "softcap", "sinks")
    }
    scale = round(case.scale or case.head_size**-0.5, 9)
    return own | {"head_size_v": case.head_size_v or case.head_size, "scale": scale}


def distinct(records):
    return {frozenset(record.items()) for record in records}


def config_of(name, **keys):
    require_torch()
    import transformers

    return transformers.AutoConfig.for_model(name.partition(",")[0], **keys)


@pytest.mark.slow
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_cases_have_the_sizes_and_options_that_the_modules_use(name, tmp_path):
    config = config_of(name, **ARCHITECTURES[name])
    from architectures import attention_calls, built, expert_weights

    model = built(config)
    cases = cases_of(config, tmp_path, "attention", batch=1, s0=4, s1=4)
    is_absorbed = bool(getattr(config, "kv_lora_rank", 0))
    ours = distinct(fields_of(case) for case in cases if not (is_absorbed and case.latent))
    assert ours == distinct(call.fields for call in attention_calls(model))
    if weights := expert_weights(model):
        cases = cases_of(config, tmp_path, "grouped_matmul", m=1)
        assert {(case.experts, *sorted((case.k, case.n))) for case in cases} == weights
        (case,) = cases_of(config, tmp_path, "dispatch", bs=1)
        routed = {own.top_k for own in model.modules() if hasattr(own, "top_k")}
        assert {case.topk} == (routed or {config.top_k_experts})  # Gemma 4's router reads it at each call
        assert (case.h, case.dtype) == (cases[0].k, "bfloat16")
    if name in ("llama", "llama4_text", "phi", "falcon", "gemma2", "deepseek_v3"):
        (case,) = cases_of(config, tmp_path, "w4a8", m=1, group=2)
        widths = {
            own.out_features
            for key, own in model.named_modules()
            if key.endswith(("up_proj", "fc1", "_4h")) and hasattr(own, "out_features")
        }
        is_gated = any(key.endswith("gate_proj") for key, _ in model.named_modules())
        assert case.n == (1 + is_gated) * max(widths)


def test_jetmoe_has_a_head_size_of_its_own(tmp_path):
    keys = {key: size for key, size in TINY.items() if key != "num_attention_heads"}
    config = config_of("jetmoe", **keys, kv_channels=24, num_local_experts=4, num_experts_per_tok=2)
    from architectures import attention_calls, built

    (case,) = cases_of(config, tmp_path, "attention", batch=1, s0=4, s1=4)
    repeated = {"kv_heads": case.heads}  # it copies its key heads before the call
    assert distinct([fields_of(case) | repeated]) == distinct(
        call.fields for call in attention_calls(built(config, "cpu"))
    )


LATENT = {
    "kv_lora_rank": 40,
    "q_lora_rank": 16,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 24,
    "v_head_dim": 16,
}
TINY_MODELS = {
    "mistral": {"sliding_window": 19, "head_dim": 32},
    "gemma2": {"sliding_window": 19, "head_dim": 32, "query_pre_attn_scalar": 36},
    "gpt_oss": {"sliding_window": 19, "head_dim": 32, **FEW_EXPERTS},
    "deepseek_v3": LATENT | {"num_key_value_heads": 4, "rope_parameters": YARN, "first_k_dense_replace": 2},
}


def eager_kernel(call, dtype):
    """It is told no option: the mask and the keywords are those that the model made."""
    import torch

    def run(q, k, o, v=None, sinks=None):
        v = k[..., : o.shape[-1]] if v is None else v
        call.module.num_key_value_groups = q.shape[1] // k.shape[1]
        if sinks is not None:
            call.module.sinks.data = sinks.to(dtype)
        with torch.no_grad():
            o[:] = call.eager(*(x.to(dtype) for x in (q, k, v))).transpose(1, 2)

    return run


@pytest.mark.parametrize("queries", [1, 70])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", TINY_MODELS)
def test_eager_attention_passes_the_cases_of_its_config(name, dtype, queries, tmp_path):
    config = config_of(name, **TINY | TINY_MODELS[name])
    import torch

    from architectures import attention_calls, built

    calls = attention_calls(built(config, "cpu"), tokens=70)
    entry = {"batch": 2, "s0": queries, "s1": 70, "layout": "bnsd", "causal": True}
    cases = cases_of(config, tmp_path, "attention", **entry)
    assert len(cases) == (1 if name == "mistral" else 2)
    for index, call in enumerate(calls):
        for case in cases:
            kernel, folder = eager_kernel(call, getattr(torch, dtype)), tmp_path / f"{index}-{case.name}"
            verdict = verdict_when_hosted(str(case), kernel, folder, rounding={"scores": dtype})
            assert verdict["status"] == ("PASS" if case.window == call.fields["window"] else "FAIL"), verdict
