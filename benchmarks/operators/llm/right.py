"""Right kernels that share no code with the examples."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def fused_attention(q: Tensor, k: Tensor, v: Tensor, grad_o: Tensor) -> tuple[Tensor, ...]:
    leaves = [x.clone().requires_grad_() for x in (q, k, v)]
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
        o = functional.scaled_dot_product_attention(*leaves, is_causal=True)
    return o, *torch.autograd.grad(o, leaves, grad_o)


def causal_lm_loss(logits: Tensor, labels: Tensor, grad_loss: Tensor) -> tuple[Tensor, ...]:
    from transformers.loss.loss_utils import ForCausalLMLoss

    leaf = logits.clone().requires_grad_()
    loss = ForCausalLMLoss(leaf, None, logits.shape[1], shift_labels=labels)
    return loss, *torch.autograd.grad(loss, leaf, grad_loss[0])


def loss_by_logsumexp(logits: Tensor, labels: Tensor, grad_loss: Tensor) -> tuple[Tensor, ...]:
    leaf, kept = logits.clone().requires_grad_(), labels >= 0
    rows = leaf[kept].float()
    loss = (rows.logsumexp(1) - rows.gather(1, labels[kept, None])[:, 0]).mean()
    return loss, *torch.autograd.grad(loss, leaf, grad_loss[0])


def int_mm(x: Tensor, weight: Tensor, weight_scale: Tensor, bias: Tensor) -> Tensor:
    largest = torch.linalg.vector_norm(x.float(), torch.inf, 1, keepdim=True)
    sums = torch._int_mm((x.float() * (127 / largest)).round().to(torch.int8), weight.T.contiguous())
    return torch.addcmul(bias.float(), sums * weight_scale, largest / 127).to(x.dtype)


def scaled_mm(x: Tensor, weight: Tensor, weight_scale: Tensor) -> Tensor:
    y, one = torch.zeros(len(x), len(weight_scale), 128), torch.ones(())
    for block in reversed(range(weight_scale.shape[1])):
        a, b = (operand[:, 128 * block : 128 * (block + 1)].contiguous() for operand in (x.float(), weight))
        factor = 448 / torch.linalg.vector_norm(a, torch.inf, 1, keepdim=True)
        sums = torch._scaled_mm((a * factor).to(b.dtype), b.T, one, one, out_dtype=torch.float32)
        y += (sums / factor).view(y.shape) * weight_scale[:, block, None]
    return y.flatten(1).to(x.dtype)


def mixtral(x: Tensor, router: Tensor, gate_up: Tensor, down: Tensor, topk: int) -> Tensor:
    from transformers.models.mixtral.modeling_mixtral import MixtralConfig, MixtralSparseMoeBlock

    sizes = dict(zip(("num_local_experts", "hidden_size", "intermediate_size"), down.shape, strict=True))
    layer = MixtralSparseMoeBlock(
        MixtralConfig(**sizes, num_experts_per_tok=topk, experts_implementation="eager")
    )
    weights = {"gate.weight": router, "experts.gate_up_proj": gate_up, "experts.down_proj": down}
    layer.load_state_dict(weights, assign=True)
    return layer.eval()(x[None])


def dense_moe(x: Tensor, router: Tensor, gate_up: Tensor, down: Tensor, topk: int) -> Tensor:
    """Of equal logits it takes the last."""
    logits = functional.linear(x, router).float()
    unchosen = logits.argsort(dim=1, stable=True)[:, :-topk]
    gate, up = torch.einsum("th,eih->tei", x, gate_up).float().chunk(2, -1)
    inner = functional.silu(gate) * up * logits.scatter(1, unchosen, -torch.inf).softmax(1)[..., None]
    return torch.einsum("tei,ehi->th", inner.to(x.dtype), down)


def qwen3_next(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor) -> tuple[Tensor, Tensor]:
    from transformers.models.qwen3_next.modeling_qwen3_next import torch_chunk_gated_delta_rule

    o, state = torch_chunk_gated_delta_rule(
        *(x.transpose(1, 2) for x in (q, k, v, g, beta)),
        output_final_state=True,
        use_qk_l2norm_in_kernel=True,
    )
    return o.transpose(1, 2), state


OTHERS: dict[str, dict[str, Callable[..., Any]]] = {
    "attention_backward": {"torch's flash attention": fused_attention},
    "cross_entropy": {"transformers' loss": causal_lm_loss, "torch's logsumexp": loss_by_logsumexp},
    "w8a8_linear": {"torch's _int_mm, after a reciprocal": int_mm},
    "fp8_matmul": {"torch's _scaled_mm, after a reciprocal": scaled_mm},
    "moe": {"transformers' Mixtral": mixtral, "every expert on every token": dense_moe},
    "gated_delta": {"transformers' Qwen3-Next": qwen3_next},
}
