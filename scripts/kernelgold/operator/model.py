"""A model's sizes, from its Hugging Face config.json."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kernelgold.operator import model_keys as keys
from kernelgold.operator.model_layers import layer_configs
from kernelgold.system.errors import Refusal
from kernelgold.system.users_json import parse_json

_WRAPPERS = ("thinker_config", "text_config", "llm_config", "language_config")  # of one that sees or hears


@dataclass(frozen=True)
class Model:
    """Sizes are those of the whole model. Asking for one that it lacks is refused with the reason."""

    path: Path
    config: Mapping[str, Any]
    tp: int = 1  # the ranks that it is split over
    notices: list[str] = field(default_factory=list, compare=False)  # are shown when the config is read

    @staticmethod
    def read(path: Path) -> "Model":
        path = path / "config.json" if path.is_dir() else path
        try:
            config = parse_json(path.read_bytes(), path)
        except OSError as error:
            raise Refusal(f"{path}: {error.strerror}") from None
        if not isinstance(config, dict):
            raise Refusal(f"{path} is no model's config, which is a JSON object")
        for wrapper in _WRAPPERS:
            if isinstance(inner := config.get(wrapper), dict):
                config |= {key: value for key, value in inner.items() if value or "dtype" not in key}
        return Model(path, keys.implied_by(config.get("model_type")) | config)

    def without(self, *ignored: str) -> "Model":
        """As if it lacked these keys."""
        return replace(self, config={key: own for key, own in self.config.items() if key not in ignored})

    def _first(self, *names: str) -> str | None:
        return next((key for key in names if self.config.get(key) is not None), None)

    def size(self, what: str, *names: str) -> int:
        """The value of the first of these keys that is set."""
        if (key := self._first(*names)) is None:
            raise Refusal(f"{self.path} has no {what}: none of {', '.join(names)} is set")
        if isinstance(size := self.config[key], list) and size and size.count(size[0]) == len(size):
            size = size[0]  # the same for each layer
        if type(size) is not int or size < 1:
            raise Refusal(f"{self.path}: {key} must be a whole number above 0, not {json.dumps(size)}")
        return size

    def _real(self, key: str, config: Mapping[str, Any] | None = None) -> float:
        """0 if it is not set."""
        number = (self.config if config is None else config).get(key) or 0
        if type(number) not in (int, float) or not 0 <= number < math.inf:
            raise Refusal(f"{self.path}: {key} must be a number above 0, not {json.dumps(number)}")
        return float(number)

    def share(self, size: int, what: str) -> int:
        """One rank's."""
        if size % self.tp:
            raise Refusal(f"tp ({self.tp}) must divide the {size} {what} of {self.path}")
        return size // self.tp

    def refusal(self, key: str, problem: str) -> Refusal:
        """With the way to override it."""
        value = json.dumps(self.config[key])
        return Refusal(
            f"{self.path} has {key}: {value if len(value) < 40 else '…'}, {problem}. "
            f"To test without it, add `{keys.IGNORED}: [{key}]` to the entry"
        )

    def require_known(self, part: str) -> None:
        """`part` is "attention", "experts" or "dense layers"."""
        problem = f"which may change its {part} in a way that kernelgold does not know"
        if unknown := keys.unknown_keys(
            self.config, part, keys.implied_by(self.config.get("model_type")).get(keys.IGNORED, ())
        ):
            raise Refusal(*(self.refusal(key, problem).problems[0] for key in unknown))

    @property
    def hidden(self) -> int:
        return self.size("hidden size", *keys.HIDDEN)

    @property
    def dtype(self) -> str:
        return str(self.config.get("dtype") or self.config.get("torch_dtype") or "")

    @property
    def width(self) -> int:
        """Of a dense feed-forward layer."""
        own = ["shared_intermediate_size"] if self.config.get("model_type") == "granitemoehybrid" else []
        return self.size("feed-forward width", *own, *keys.WIDTH) // (
            2 if self.config.get(keys.HOLDS_GATE) else 1
        )

    @property
    def projections(self) -> int:
        """Into a feed-forward layer or an expert: gate and up, or up alone."""
        activation = str(self.config.get(self._first(*keys.ACTIVATION) or ""))
        is_gemma = "gemma" in str(self.config.get("model_type"))
        is_gated = is_gemma or not re.match("gelu|relu|xielu", activation)
        return 2 if self.config.get(keys.GATED, is_gated) else 1

    @property
    def experts(self) -> int:
        return self.size("experts", *keys.EXPERTS)

    @property
    def expert_hidden(self) -> int:
        """The width of the tokens that experts take and give."""
        return self.size("hidden size", "moe_latent_size") if self._first("moe_latent_size") else self.hidden

    @property
    def expert_width(self) -> int:
        return self.size("experts' width", *keys.EXPERT_WIDTH)

    @property
    def topk(self) -> int:
        return self.size("top-k", *keys.TOPK)

    @property
    def layers(self) -> list["Model"]:
        """One for each kind of attention layer. Ask these for the sizes and options below."""
        try:
            configs = {repr(config): config for config in layer_configs(self.config)}
        except Refusal as refusal:
            raise Refusal(f"{self.path}: {refusal.problems[0]}") from None
        except (LookupError, TypeError, ValueError, AttributeError):
            raise Refusal(f"{self.path}: its keys for each layer do not fit its layer_types") from None
        if not configs:
            raise Refusal(f"{self.path} has no layer with softmax attention")
        return [replace(self, config=config) for config in configs.values()]

    @property
    def heads(self) -> int:
        return self.size("attention heads", *keys.HEADS)

    @property
    def kv_heads(self) -> int:
        config = self.config
        if config.get("multi_query") and not (
            self._first(keys.KV_HEADS[0]) or config.get("new_decoder_architecture")
        ):
            return 1
        is_grouped = self._first(*keys.KV_HEADS) and config.get("multi_query_attention", True)
        return self.size("key heads", *keys.KV_HEADS) if is_grouped else self.heads

    @property
    def latent_rank(self) -> int:
        """0 without latent attention."""
        return self.size("latent rank", "kv_lora_rank") if self.config.get("kv_lora_rank") else 0

    @property
    def rope_size(self) -> int:
        """The columns of a latent key that carry its position."""
        return self.size("", "qk_rope_head_dim") if self.config.get("qk_rope_head_dim") else 0

    @property
    def key_size(self) -> int:
        if self.latent_rank:
            return self.size("head size", "qk_nope_head_dim") + self.rope_size
        is_given = any(map(self.config.get, keys.HEAD_SIZE))
        return self.size("head size", *keys.HEAD_SIZE) if is_given else self._by_heads()

    def _by_heads(self) -> int:
        if self.hidden < self.heads:
            raise Refusal(f"{self.path} has more heads ({self.heads}) than its hidden size ({self.hidden})")
        return self.hidden // self.heads

    @property
    def value_size(self) -> int:
        if self.config.get("v_head_dim"):
            return self.size("", "v_head_dim")
        return self._by_heads() if self.latent_rank else self.key_size

    @property
    def head_size(self) -> int:
        """Of keys and values alike."""
        if self.latent_rank:
            raise Refusal(
                f"{self.path} has latent attention (kv_lora_rank), whose keys are wider than its values"
            )
        return self.key_size

    @property
    def window(self) -> int:
        return self.size("window", *keys.WINDOW) if any(map(self.config.get, keys.WINDOW)) else 0

    @property
    def softcap(self) -> float:
        return self._real("attn_logit_softcapping")

    @property
    def scale(self) -> float:
        if self.config.get("scale_attn_weights") is False:
            return 1.0
        halves = 2 if self.config.get("model_type") in ("zamba", "zamba2") else 1
        size = self._real("query_pre_attn_scalar") or self.key_size / halves
        return self._real("attention_multiplier") or float(size**-0.5 * self._yarn_gain() ** 2)

    def _yarn_gain(self) -> float:
        """Latent attention has it in its scale, and other models in their rotation."""
        rope = self.config.get("rope_scaling") or self.config.get("rope_parameters")
        if not (self.latent_rank and isinstance(rope, dict)):
            return 1
        rope = rope.get(self.config.get("layer_type")) or rope
        if rope.get("rope_type", rope.get("type", "default")) == "default":
            return 1
        return 0.1 * self._real("mscale_all_dim", rope) * math.log(max(1, self._real("factor", rope))) + 1

    @property
    def has_sinks(self) -> bool:
        return bool(self.config.get(keys.SINKS))

    @property
    def values_are_keys(self) -> bool:
        return bool(self.config.get(keys.SHARES_KEYS))

    def require_all_keys_seen(self, length: int) -> None:
        """A query of a sequence of that length must see all the keys of its window."""
        if key := next(filter(self.config.get, keys.COMPRESSION), None):
            self.notices.append(
                f"{self.path} has {key}: its layers also attend to compressed keys, and its cases cover "
                "only the window. See examples/llm/sparse_attention.py"
            )
            return
        for key in filter(self.config.get, keys.MOST_KEYS):
            if length > self.size(key, key):
                raise self.refusal(
                    key, f"so a query sees only some of {length} keys, which this family lacks"
                )

    def require_plain_attention(self) -> None:
        self.require_known("attention")
        for layer in self.layers:
            has = {
                "a sliding window": layer.window,
                "capped scores": layer.softcap,
                "a softmax scale of its own": not math.isclose(layer.scale, layer.head_size**-0.5),
                "sinks": layer.has_sinks,
                "values of another size than its keys": layer.value_size != layer.head_size,
            }
            for what in (what for what, is_set in has.items() if is_set):
                raise Refusal(
                    f"{self.path} has {what}, which this family lacks; give the sizes yourself to do without"
                )
