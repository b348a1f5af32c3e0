"""Right kernels that nobody here wrote: torch's operators and onnxruntime's, on the CPU."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torch.nn import functional

from benchmarks.operators import quantiser
from benchmarks.operators.kernels import Kernel
from kernelgold import Array, Case, Folder
from kernelgold.families.attention.layout import Sequences
from kernelgold.families.grouped_matmul.golden import group_ends
from kernelgold.families.grouped_matmul.reference import Operands
from kernelgold.families.matmul.ops import differs_by_rank, gathers, keeps_gathered, scatters
from kernelgold.families.matmul.reference import operands
from kernelgold.families.tfa.golden import visible_keys

Kernels = Iterator[tuple[str, Kernel]]


def _tensor(array: Array, dtype: str | None = None) -> Any:
    return torch.from_numpy(array.astype(np.float32)).to(getattr(torch, dtype or array.dtype.name))


def _array(tensor: Any) -> Array:
    return np.asarray(tensor.double().numpy())


def _onnx(operator: str, inputs: list[Array], outputs: int = 1, **attributes: Any) -> list[Array]:
    """One operator of opset 23, in a model of its own."""
    fed = {f"in_{index}": np.ascontiguousarray(array) for index, array in enumerate(inputs)}
    names, helper = [f"out_{index}" for index in range(outputs)], onnx.helper
    graph = helper.make_graph(
        [helper.make_node(operator, list(fed), names, **attributes)],
        operator,
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for n, a in fed.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in names],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return list(session.run(None, fed))


def _single(golden: Folder, *stems: str) -> list[Array]:
    return [golden[f"{stem}.bin"][:].astype(np.float32) for stem in stems]


def _tfa(case: Case, golden: Folder, rounding: Mapping[str, str]) -> Kernels:
    q, k, v = (x[None, None] for x in _single(golden, "q", "kt", "v"))
    mask = np.arange(case.s1) < visible_keys(case, slice(0, case.s0))[:, None]

    def attention() -> dict[str, Array]:
        o = functional.scaled_dot_product_attention(
            _tensor(q), _tensor(k), _tensor(v), torch.from_numpy(mask)
        )
        return {"o_out.bin": _array(o)[0, 0]}

    yield "torch's scaled_dot_product_attention", attention
    if not case.causal:
        yield "onnxruntime's Attention", lambda: {"o_out.bin": _onnx("Attention", [q, k, v])[0][0, 0]}


def _matmul(case: Case, golden: Folder, rounding: Mapping[str, str]) -> Kernels:
    a, b = ([rows[:].astype(np.float32) for rows in side] for side in operands(case, golden))
    kept = "float32" if rounding["output"] == "float32" else case.dtype

    def run(multiply: Callable[[Array, Array], Any]) -> dict[str, Array]:
        if gathers(case):
            results = [multiply(np.vstack(a), own) for own in b[: None if differs_by_rank(case) else 1]]
            results *= case.pes // len(results)
        else:
            total = sum(map(multiply, a, b))
            results = list(total.chunk(case.pes)) if scatters(case) else [total] * case.pes  # type: ignore[union-attr]
        files = {f"aclshmem_output_{rank}.bin": _array(result) for rank, result in enumerate(results)}
        gathered = (f"aclshmem_gather_a_{rank}.bin" for rank in range(case.pes) if keeps_gathered(case))
        return files | dict.fromkeys(gathered, np.vstack(a))

    yield "torch's matmul", partial(run, lambda x, y: _tensor(x, kept) @ _tensor(y, kept))
    yield "onnxruntime's MatMul", partial(run, lambda x, y: _tensor(_onnx("MatMul", [x, y])[0], kept))


def _rmsnorm(case: Case, golden: Folder, rounding: Mapping[str, str]) -> Kernels:
    x, weight = _single(golden, "x", "weight")
    in_dtype = (_tensor(x, case.dtype), (case.width,), _tensor(weight, case.dtype), 1e-6)
    yield "torch's rms_norm", lambda: {"y.bin": _array(functional.rms_norm(*in_dtype))}
    yield (
        "onnxruntime's RMSNormalization",
        lambda: {"y.bin": _onnx("RMSNormalization", [x, weight], epsilon=1e-6)[0]},
    )


def _softmax(case: Case, golden: Folder, rounding: Mapping[str, str]) -> Kernels:
    (x,) = _single(golden, "x")
    yield "torch's softmax", lambda: {"y.bin": _array(torch.softmax(_tensor(x, case.dtype), -1))}
    yield "onnxruntime's Softmax", lambda: {"y.bin": _onnx("Softmax", [x])[0]}


def _gating(case: Case, golden: Folder, rounding: Mapping[str, str]) -> Kernels:
    def by_torch() -> dict[str, Array]:
        values, ids = torch.topk(_tensor(golden["logits.bin"][:]), case.k)
        return {"ids.bin": ids.numpy(), "weights.bin": _array(torch.softmax(values.float(), -1))}

    def by_onnxruntime() -> dict[str, Array]:
        values, ids = _onnx("TopK", [*_single(golden, "logits"), np.array([case.k])], outputs=2)
        return {"ids.bin": ids, "weights.bin": _onnx("Softmax", [values])[0]}

    yield "torch's topk", by_torch
    if case.inputs != "outliers":  # its softmax loses subnormals, which this case does not declare
        yield "onnxruntime's TopK", by_onnxruntime


def _quantiser(case: Case, golden: Folder, rounding: Mapping[str, str]) -> Kernels:
    if case.to not in ("int8", "e4m3", "e5m2"):
        return
    x, gain = map(_tensor, _single(golden, "x", "gain"))
    y = (x * gain).to(getattr(torch, rounding["product"])).float()
    dtype, top = quantiser.FORMATS[case.to]
    scale = y.abs().amax(1, keepdim=True) / top
    divisor = torch.where(scale > 0, scale, 1)

    def by_torch() -> dict[str, Array]:
        q = (y / divisor).round() if dtype == "int8" else y / divisor
        return {"q.bin": _array(q.to(getattr(torch, dtype)).float()), "scale.bin": _array(scale)}

    def by_onnxruntime() -> dict[str, Array]:
        inputs = [y.numpy(), divisor.numpy()[:, 0], np.zeros(case.tokens, np.int8)]
        return {"q.bin": _onnx("QuantizeLinear", inputs, axis=0)[0], "scale.bin": _array(scale)}

    yield "torch's cast", by_torch
    if dtype == "int8":
        yield "onnxruntime's QuantizeLinear", by_onnxruntime


def _heads(case: Case, golden: Folder, rounding: Mapping[str, str]) -> Kernels:
    q, k, v = (x.swapaxes(1, 2) for x in _single(golden, "q", "k", "v"))

    def by_torch() -> dict[str, Array]:
        o = functional.scaled_dot_product_attention(*(_tensor(x, "float16") for x in (q, k, v)))
        return {"o.bin": _array(o).swapaxes(1, 2)}

    yield "torch's scaled_dot_product_attention", by_torch
    yield "onnxruntime's Attention", lambda: {"o.bin": _onnx("Attention", [q, k, v])[0].swapaxes(1, 2)}


def _attention(case: Case, golden: Folder, rounding: Mapping[str, str]) -> Kernels:
    def by_torch() -> dict[str, Array]:
        """For bsnd and tnd."""
        sequences, results = Sequences(case, golden), []
        for index in range(case.batch):
            q, k, v = (
                _tensor(x).transpose(0, 1)[None] for x in (sequences.queries(index), *sequences.cache(index))
            )
            mask = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool).tril(
                k.shape[2] - q.shape[2] * case.causal
            )
            o = functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)
            scores = (
                q.float()
                @ k.float().repeat_interleave(case.heads // case.kv_heads, 1).mT
                / case.head_size**0.5
            )
            both = torch.cat(
                [o.float(), scores.masked_fill(~mask, -torch.inf).logsumexp(-1, keepdim=True)], -1
            )
            padding = (case.s0 - q.shape[2]) * (case.layout == "bsnd")
            results.append(_array(functional.pad(both, (0, 0, 0, padding))[0].transpose(0, 1)))
        whole = np.stack(results) if case.layout == "bsnd" else np.concatenate(results)
        return {"o.bin": whole[..., :-1], "lse.bin": whole[..., -1]}

    yield "torch's scaled_dot_product_attention", by_torch


def _grouped_matmul(case: Case, golden: Folder, rounding: Mapping[str, str]) -> Kernels:
    def by_torch() -> dict[str, Array]:
        operands, edges = Operands(case, golden), [0, *group_ends(case, golden)]
        x, y = _tensor(operands.real_tokens(slice(0, case.m)), "bfloat16"), np.zeros((case.m, case.n))
        for expert, rows in enumerate(map(slice, edges, edges[1:])):
            y[rows] = _array(x[rows] @ _tensor(operands.real_weight(expert, expert), "bfloat16"))
        return {"y.bin": y}

    if case.quant in ("none", "mxfp8"):  # whose real operands bfloat16 holds
        yield "torch's matmul", by_torch


_BY_FAMILY = {
    kernels.__name__.strip("_"): kernels
    for kernels in (
        _tfa,
        _matmul,
        _rmsnorm,
        _softmax,
        _gating,
        _quantiser,
        _heads,
        _attention,
        _grouped_matmul,
    )
}


def foreign_kernels(case: Case, golden: Folder, rounding: Mapping[str, str]) -> dict[str, Kernel]:
    torch.set_num_threads(1)
    kernels = _BY_FAMILY.get(case.family.name)
    return dict(kernels(case, golden, rounding)) if kernels else {}
