"""Which keys of a model's config we understand, and what an architecture's code implies without a key."""

import re
from collections.abc import Collection, Mapping
from typing import Any

# The keys of each size. The first that is set counts.
HIDDEN = ("hidden_size", "n_embd", "d_model", "n_embed")
HEADS = ("num_attention_heads", "n_head", "num_heads", "n_heads", "attention_heads")
KV_HEADS = ("num_key_value_heads", "num_kv_heads", "n_head_kv", "multi_query_group_num", "num_query_groups")
HEAD_SIZE = ("head_dim", "d_kv", "attention_head_dim", "kv_channels")
WINDOW = ("sliding_window", "attention_window_size")
WIDTH = (
    "intermediate_size_mlp",
    "dense_intermediate_size",
    "intermediate_size",
    "n_inner",
    "d_ff",
    "ffn_hidden_size",
    "ffn_dim",
    "mlp_intermediate_size",
)
EXPERTS = ("n_routed_experts", "num_experts", "num_local_experts", "moe_num_experts")
EXPERT_WIDTH = ("moe_intermediate_size", "expert_ffn_hidden_size", "intermediate_size", "ffn_hidden_size")
TOPK = (
    "num_experts_per_tok",
    "top_k_experts",
    "moe_k",
    "moe_topk",
    "moe_top_k",
    "num_experts_per_token",
    "experts_per_token",
)
ACTIVATION = ("mlp_hidden_act", "hidden_act", "hidden_activation", "activation_function", "dense_act_fn")
# Each says that only some layers have the window.
PATTERNS = ("sliding_window_pattern", "_sliding_window_pattern", "global_attn_every_n_layers")
# Beyond so many keys, a query no longer sees all of them.
MOST_KEYS = ("attention_chunk_size", "index_topk", "indexer_budget")
COMPRESSION = ("compress_rates", "compress_ratios")
# Keys of our own, for what only the code says.
SINKS, SHARES_KEYS, IGNORED = "has_sinks", "values_are_keys", "ignore_keys"
GATED, HOLDS_GATE = "is_gated_act", "width_holds_gate"

_GEMMA = {"head_dim": 256, "query_pre_attn_scalar": 256, "num_attention_heads": 8, "num_key_value_heads": 4}
_IMPLIED: dict[str, dict[str, Any]] = {
    "gemma2|vaultgemma": _GEMMA
    | {
        "sliding_window": 4096,
        PATTERNS[0]: 2,
        "attn_logit_softcapping": 50.0,
        IGNORED: ["sliding_window_size"],
    },
    "gemma3(_text)?": _GEMMA | {"sliding_window": 4096, PATTERNS[0]: 6},
    "gemma(3n|4).*": {"attention_multiplier": 1.0, "head_dim": 256, PATTERNS[0]: 6},
    "cohere2": {PATTERNS[0]: 4},
    "gpt_oss": {SINKS: True, PATTERNS[0]: 2},
    "granite(moe)?_swa|flint|hy_v4": {SINKS: True},
    "deepseek_v4": {SINKS: True, SHARES_KEYS: True},
    "bloom": {"alibi": True, GATED: False},
    "mamba2": {"layer_types": ["mamba"]},
    "llama4.*": {IGNORED: ["attn_scale", "attn_temperature_tuning"]},  # they scale q before the kernel
    "bitnet|modernbert.*|grok.*": {GATED: True},
    "recurrent_gemma|moshi": {GATED: True, HOLDS_GATE: True},
    "ergo|falcon": {GATED: False},
}

_OF_ATTENTION = (
    *(*HEADS, *KV_HEADS, *HEAD_SIZE, *WINDOW, *PATTERNS, *MOST_KEYS, *COMPRESSION, SINKS),
    *("multi_query", "multi_query_attention", "num_attention_heads_per_layer", "v_head_dim"),
    *("use_sliding_window", "max_window_layers", "attention_k_eq_v"),
    *("global_head_dim", "num_global_key_value_heads", "attn_logit_softcapping"),
    *("query_pre_attn_scalar", "attention_multiplier", "scale_attn_weights"),
    *("kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "qk_head_dim"),
)
_OF_WIDTHS = (*WIDTH, *EXPERT_WIDTH)
# For each part: what looks as if it shaped it, what we read, and what is known to act outside the kernel.
_PARTS = {
    "attention": (
        r"attn|attention|alibi|window|slid|sink|soft_?cap|query_(pre|scal|key)|^index|sparse_config|compress|^local_|chunk_(size|len)"
        r"|blocksparse|softmax|logit_cap|log_scaling|relative|(^|_)(heads?|kv|qk|swa|mup|rel|gqa)(_|$)",
        _OF_ATTENTION,
        r"^(linear|mlp|moe|gate|full_attn|resampler|conv)_|^chunk_size|^(final|output)_logit|lm_head"
        r"|^logits?_(scal|soft_cap|mup)"
        r"|attn_layer_|kv_(shared|source)_layers|_attention_(interval|every_n_layers|gate)$|^parallel_attn$"
        r"|attn_(output_gate|type_list)|^attention_(in|out|value)_(multiplier|scale)$|^attention_hidden_size$"
        r"|^index(er)?_(n_heads|kv_heads|head_dim|types|compress_ratio|topk_freq|topk_pattern)$|ngram|sinkhorn"
        r"|cross_att|flash_att|implementation|fp32|upcast|_fusion$|^num_ln_|^apply_query_key_layer_scaling$|expert|_init$",
    ),
    "experts": (
        r"expert|(^|_)moe(_|$)|top_?k",
        (*EXPERTS, *_OF_WIDTHS, *TOPK, "moe_latent_size"),
        r"shared?_|router|routed_scal|group|layer|^(norm_)?topk_(prob|method)$|selection|renormalize|combine"
        r"|swiglu_limit|^index|^top_k$|^(enable_moe_block|is_moe)$|aux_free|dtype|capacity|implementation|gate",
    ),
    "dense layers": (
        r"intermediate|(^|_)(ffn?|mlp)(_|$)",
        _OF_WIDTHS,
        r"expert|moe|shared|layer|_act|multipliers$|softcap|_factor$",
    ),
}
_ELSEWHERE = re.compile(
    r"drop|norm(_|s?$)|_eps|_token_|vision|image|audio|video|visual|mamba|projector|loss|^output_|^mtp_|rope"
    r"|(attention|attn|qkv|out|mlp|expert|head)_bias$"
)


def implied_by(model_type: object) -> dict[str, Any]:
    """The keys that a config of this architecture may leave out."""
    return next((keys for types, keys in _IMPLIED.items() if re.fullmatch(types, str(model_type))), {})


def _is_on(key: str, value: object) -> bool:
    """The value "vision" says that it is for images alone. `scale_attn: false` drops the usual scale."""
    return not value if key == "scale_attn" else bool(value) and value not in ("vision", "default")


def unknown_keys(config: Mapping[str, Any], part: str, ignored: Collection[str]) -> list[str]:
    """Those that are set and look as if they shaped that part of the model."""
    suspect, read, harmless = _PARTS[part]
    return [
        key
        for key, value in config.items()
        if key not in (*read, *ignored) and _is_on(key, value)
        if re.search(suspect, key) or (part == "attention" and re.match("(?i)alibi|relative_key", str(value)))
        if not (re.search(harmless, key) or _ELSEWHERE.search(key))
    ]
