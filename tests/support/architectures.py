"""What the modules of transformers really do, seen by building a model and calling it."""

import sys
from dataclasses import dataclass

import torch
import transformers
from transformers.masking_utils import eager_mask

_calls = []


@dataclass
class Call:
    """Of one layer's attention."""

    module: torch.nn.Module
    shapes: dict
    mask: torch.Tensor
    keywords: dict

    @property
    def fields(self):
        given = self.keywords.get
        return self.shapes | {
            "scale": round(given("scaling") or self.shapes["head_size"] ** -0.5, 9),
            "window": given("sliding_window") or 0,
            "softcap": given("softcap") or 0,
            "sinks": given("s_aux") is not None,
        }

    def eager(self, q, k, v):
        """[sequence, head, position, column] in, and [sequence, position, head, column] out."""
        function = sys.modules[type(self.module).__module__].eager_attention_forward
        mask = self.mask[..., -q.shape[2] :, :].clamp(min=torch.finfo(q.dtype).min).to(q.dtype)
        return function(self.module, q, k, v, mask, **self.keywords)[0]


def _record(module, q, k, v, attention_mask=None, **keywords):
    shapes = {"heads": q.shape[1], "kv_heads": k.shape[1], "head_size": q.shape[3], "head_size_v": v.shape[3]}
    _calls.append(Call(module, shapes, attention_mask, keywords))
    return q.new_zeros(q.shape[0], q.shape[2], q.shape[1], v.shape[3]), None


transformers.AttentionInterface.register("recorded", _record)
transformers.AttentionMaskInterface.register("recorded", eager_mask)


def built(config, device="meta"):
    with torch.device(device):
        dtype = torch.bfloat16 if device == "meta" else torch.float32
        return transformers.AutoModelForCausalLM.from_config(
            config, attn_implementation="recorded", dtype=dtype
        ).eval()


def attention_calls(model, tokens=4):
    _calls.clear()
    with torch.device(model.device), torch.no_grad():
        model(input_ids=torch.zeros(1, tokens, dtype=torch.long), use_cache=True)
    return list(_calls)


def expert_weights(model):
    """The count of experts, and the two sides of their matrices in either order."""
    weights = (weight.shape for name, weight in model.named_parameters() if ".experts." in name)
    return {(shape[0], *sorted(shape[1:])) for shape in weights if len(shape) == 3}
