"""A model's sizes, from its Hugging Face config.json."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelgold.system.errors import Refusal
from kernelgold.system.users_json import parse_json


@dataclass(frozen=True)
class Model:
    """Sizes are those of the whole model. Asking for one that it lacks is refused with the reason."""

    path: Path
    config: Mapping[str, Any]
    tp: int = 1  # the ranks that it is split over

    @staticmethod
    def read(path: Path) -> "Model":
        path = path / "config.json" if path.is_dir() else path
        try:
            config = parse_json(path.read_bytes(), path)
        except OSError as error:
            raise Refusal(f"{path}: {error.strerror}") from None
        if not isinstance(config, dict):
            raise Refusal(f"{path} is no model's config, which is a JSON object")
        text = config.get("text_config")  # of a model that also sees or hears
        return Model(path, config | text if isinstance(text, dict) else config)

    def _size(self, what: str, *keys: str) -> int:
        key = next((key for key in keys if self.config.get(key) is not None), None)
        if key is None:
            raise Refusal(f"{self.path} has no {what}: none of {', '.join(keys)} is set")
        if type(size := self.config[key]) is not int or size < 1:
            raise Refusal(f"{self.path}: {key} must be a whole number above 0, not {json.dumps(size)}")
        return size

    def share(self, size: int, what: str) -> int:
        """One rank's."""
        if size % self.tp:
            raise Refusal(f"tp ({self.tp}) must divide the {size} {what} of {self.path}")
        return size // self.tp

    @property
    def hidden(self) -> int:
        return self._size("hidden size", "hidden_size", "n_embd", "d_model")

    @property
    def heads(self) -> int:
        return self._size("attention heads", "num_attention_heads", "n_head", "num_heads")

    @property
    def kv_heads(self) -> int:
        if self.config.get("num_key_value_heads") is None:
            return 1 if self.config.get("multi_query") else self.heads
        return self._size("key heads", "num_key_value_heads")

    @property
    def head_size(self) -> int:
        if self.config.get("kv_lora_rank"):
            raise Refusal(
                f"{self.path} has latent attention (kv_lora_rank), whose keys are wider than its values"
            )
        if self.config.get("head_dim") or self.config.get("d_kv"):
            return self._size("head size", "head_dim", "d_kv")
        return self.hidden // self.heads

    @property
    def width(self) -> int:
        """Of a dense feed-forward layer."""
        return self._size("feed-forward width", "intermediate_size", "n_inner", "d_ff")

    @property
    def experts(self) -> int:
        return self._size("experts", "n_routed_experts", "num_experts", "num_local_experts")

    @property
    def expert_width(self) -> int:
        return self._size("experts' width", "moe_intermediate_size", "intermediate_size")

    @property
    def topk(self) -> int:
        return self._size("top-k", "num_experts_per_tok")

    @property
    def dtype(self) -> str:
        return str(self.config.get("dtype") or self.config.get("torch_dtype") or "")

    def require_plain_attention(self) -> None:
        config = self.config
        has = {
            "a sliding window": config.get("sliding_window") and config.get("use_sliding_window", True),
            "capped scores": config.get("attn_logit_softcapping"),
            "a softmax scale of its own": config.get("query_pre_attn_scalar", self.head_size)
            != self.head_size,
        }
        for what in (what for what, is_set in has.items() if is_set):
            raise Refusal(
                f"{self.path} has {what}, which this family lacks; give the sizes yourself to do without"
            )
