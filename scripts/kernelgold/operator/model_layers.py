"""The kinds of attention layer in a model, each as the config of a model with only such layers."""

from collections.abc import Iterator, Mapping
from typing import Any

from kernelgold.operator.model_keys import PATTERNS, SINKS, WINDOW
from kernelgold.system.errors import Refusal

Config = Mapping[str, Any]
_FULL, _SLIDING = "full_attention", "sliding_attention"
_WITHOUT_WINDOW = (
    _FULL,
    "attention",
    "hybrid",
    "chunked_attention",
    "indexed_attention",
    "deepseek_sparse_attention",
)
_WITH_WINDOW = (_SLIDING, "hybrid_sliding", "compressed_sparse_attention", "heavily_compressed_attention")
_WITHOUT_SOFTMAX = ("linear_attention", "mamba", "conv", "recurrent", "mlp", "moe")


def _kinds(config: Config) -> list[Any]:
    """Older files have no list, and then one layer stands for each kind."""
    if listed := config.get("layer_types") or config.get("layers_block_type"):
        return list(listed)
    if not any(map(config.get, WINDOW)) or not config.get("use_sliding_window", True):
        return [_FULL]
    if config.get("use_sliding_window") and (full := config.get("max_window_layers")):
        return [_FULL, _SLIDING] if full < config.get("num_hidden_layers", full + 1) else [_FULL]
    return [_SLIDING, _FULL] if any(map(config.get, PATTERNS)) else [_SLIDING]


def _of_kind(config: Config, kind: str) -> Config:
    if kind in _WITH_WINDOW and config.get("model_type") == "mimo_v2_flash":
        return {SINKS: True, "num_key_value_heads": 2 * config["num_key_value_heads"]}
    if kind in _WITH_WINDOW:
        return {}
    own = {"head_dim": config.get("global_head_dim")}
    if config.get("attention_k_eq_v"):
        own["num_key_value_heads"] = config.get("num_global_key_value_heads")
    return dict.fromkeys(WINDOW) | {key: size for key, size in own.items() if size}


def layer_configs(config: Config) -> Iterator[Config]:
    by_layer = {int(index): own for index, own in (config.get("per_layer_config") or {}).items()}
    heads = config.get("num_attention_heads_per_layer")
    for index, kind in enumerate(_kinds(config)):
        if kind not in (*_WITHOUT_WINDOW, *_WITH_WINDOW, *_WITHOUT_SOFTMAX):
            raise Refusal(f"layer_types has '{kind}', which kernelgold does not know")
        if kind not in _WITHOUT_SOFTMAX:
            own = {"num_attention_heads": heads[index]} if heads else {}
            yield {**config, **_of_kind(config, kind), **own, **by_layer.get(index, {}), "layer_type": kind}
