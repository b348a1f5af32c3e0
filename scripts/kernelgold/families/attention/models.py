"""The cases that a model stands for: one for each kind of layer, and two for latent attention."""

import math
from collections.abc import Iterator, Mapping

from kernelgold import Model, Refusal, Value


def _forms(layer: Model) -> Iterator[dict[str, Value]]:
    """With more ranks than key heads, each rank has a copy of one."""
    whole = layer.heads if layer.latent_rank else layer.kv_heads
    sizes = {"kv_heads": 1 if layer.tp % whole == 0 else layer.share(whole, "key heads")}
    sizes |= {"head_size": layer.key_size, "head_size_v": layer.value_size}
    yield {**sizes, "latent": layer.values_are_keys}
    if rank := layer.latent_rank:  # decode, with the projections of keys and values absorbed
        yield {"kv_heads": 1, "head_size": rank + layer.rope_size, "head_size_v": rank, "latent": True}


def from_model(model: Model, given: Mapping[str, Value]) -> Iterator[dict[str, Value]]:
    model.require_known("attention")
    model.require_all_keys_seen(int(given.get("s1", 0)))
    has_window = any(layer.window for layer in model.layers)
    if has_window and not given.get("causal", True) and given.get("window") != 0:
        raise Refusal(
            f"{model.path} has a sliding window, which needs causal; give `window: 0` to do without"
        )
    for layer in model.layers:
        for form in _forms(layer):
            if layer.latent_rank and given.get("latent", form["latent"]) != form["latent"]:
                continue
            size = int(form["head_size"])
            fields = form | {
                "heads": model.share(layer.heads, "heads"),
                "head_size_v": 0 if form["head_size_v"] == size else form["head_size_v"],
                "scale": 0.0 if math.isclose(layer.scale, size**-0.5) else layer.scale,
                "causal": has_window,
                "window": layer.window,
                "softcap": layer.softcap,
                "sinks": layer.has_sinks,
            }
            yield {name: value for name, value in fields.items() if value}  # a capture may have the others
