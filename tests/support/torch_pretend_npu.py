"""A torch_npu that computes on the CPU. Tests copy it to `torch_npu.py` on the path.

Its operators have the real signatures and refuse what the real ones are documented to refuse. Tensors on its
cards are a type of their own, so that one left on the host is an error here too.
"""

import fcntl
import json
import os
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
import torch.distributed as dist
from torch.utils._pytree import tree_leaves

from kernelgold.numerics.arithmetic import IEEE
from kernelgold.numerics.emulation import cast_of, keep_bits
from kernelgold.numerics.tensor_cores import TENSOR_CORES

__version__ = "2.13.0+pretend"
float8_e8m0fnu = 293
_CARDS = int(os.environ["PRETEND_NPU_CARDS"])
_HABITS = json.loads(os.environ.get("PRETEND_NPU_HABITS", "{}"))
_thread = threading.local()


def _record(event):
    with open(os.environ["PRETEND_NPU_LOG"], "a") as log:
        log.write(f"{event}\n")


def _require(condition, message):
    if not condition:
        raise RuntimeError(f"pretend NPU: {message}")


def _is_leased():
    folder = os.environ.get("KERNELGOLD_LOCK_DIR")
    if not folder or not (path := Path(folder, f"npu-{_thread.card}.lock")).exists():
        return False
    with path.open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


class OnCard(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        if name == "cpu":
            with torch._C.DisableTorchFunctionSubclass():
                return args[0].clone().as_subclass(torch.Tensor)
        _require(name != "numpy", "a tensor on a card has no numpy array")
        on_host = [x for x in tree_leaves((args, kwargs)) if type(x) is torch.Tensor and x.dim()]
        _require(not on_host or name == "copy_", f"{name} got tensors on the card and on the host")
        if name in ("matmul", "__matmul__"):
            _record(f"matmul {args[0].dtype} on {'leased' if _is_leased() else 'free'} card {_thread.card}")
        if _HABITS and name in (*_ARITHMETIC, "to"):
            return _with_habits(name, *args)
        return super().__torch_function__(function, types, args, kwargs)


_ARITHMETIC = {
    **dict.fromkeys(("mul", "__mul__"), np.multiply),
    **dict.fromkeys(("add", "__add__"), np.add),
    **dict.fromkeys(("div", "__truediv__"), np.divide),
    **dict.fromkeys(("matmul", "__matmul__"), np.matmul),
    "exp": np.exp,
    "rsqrt": lambda x: x**-0.5,
    "reciprocal": np.reciprocal,
}


@np.errstate(all="ignore")
def _with_habits(name, *args):
    """The operation in float64, and then rounded as the chip that PRETEND_NPU_HABITS describes would."""
    dtype = args[1] if name == "to" else args[0].dtype
    format = str(dtype).removeprefix("torch.")
    _require(format != _HABITS.get("lacks"), f"{format} is not supported")
    values = [x.cpu().double().numpy() for x in args if isinstance(x, torch.Tensor)]
    if "matmul" in name and "unit" in _HABITS:
        result = TENSOR_CORES[_HABITS["unit"]].product(*values, format)
    else:
        result = values[0] if name == "to" else keep_bits(_ARITHMETIC[name](*values), _HABITS.get(name, 53))
    arithmetic = IEEE.declaring(_HABITS.get("arithmetic", {}))
    result = cast_of(arithmetic)(result, format)
    if arithmetic.saturates:
        result = np.nan_to_num(result, posinf=torch.finfo(dtype).max, neginf=torch.finfo(dtype).min)
    return torch.from_numpy(result).to(dtype).as_subclass(OnCard)


def _to(tensor, target, *args, _real=torch.Tensor.to, **kwargs):
    if not (isinstance(target, torch.device) and target.type == "npu"):
        return _real(tensor, target, *args, **kwargs)
    _require(target.index == getattr(_thread, "card", None), "this thread has not selected that card")
    return tensor.clone().as_subclass(OnCard)


def _set_device(card):
    _require(0 <= card < _CARDS, f"no card {card}")
    _thread.card = card


npu = SimpleNamespace(
    is_available=lambda: _CARDS > 0,
    device_count=lambda: _CARDS,
    set_device=_set_device,
    get_device_name=lambda card: os.environ.get("PRETEND_NPU_NAME", "Ascend910B3"),
    synchronize=lambda: None,
)


def _hccl(store, rank, size, timeout):
    _record(f"rank {rank} joins on card {_thread.card}")
    return dist.ProcessGroupGloo(store, rank, size, timeout)


def _get_backend(group, device, _real=dist.ProcessGroup._get_backend):
    if device.type != "npu":
        return _real(group, device)
    return SimpleNamespace(get_hccl_comm_name=lambda rank: f"group of rank {rank}")


def _product(a, b):
    _require(a.dtype == b.dtype and a.dtype in (torch.float16, torch.bfloat16), "operands must be 16-bit")
    return (a.float() @ b.float()).to(a.dtype)


def _check_collective(a, hcom, sizes, world_size=None):
    _require(hcom == f"group of rank {dist.get_rank()}", "unknown communicator")
    _require(a.is_contiguous(), "the left operand is transposed")
    _require(dist.get_world_size() in sizes, "unsupported number of cards")
    if world_size is not None:
        _require(world_size == dist.get_world_size(), "world_size is not the group's")
        _require(256 <= a.shape[1] < 65535, "k is out of range")


def npu_mm_all_reduce_base(x1, x2, hcom):
    _check_collective(x1, hcom, (1, 2, 4, 8))
    dist.all_reduce(c := _product(x1, x2))
    return c


def npu_all_gather_base_mm(a, x2, hcom, world_size, *, gather_output=True):
    _check_collective(a, hcom, (2, 4, 8), world_size)
    dist.all_gather(parts := [torch.empty_like(a) for _ in range(world_size)], a)
    return _product(torch.cat(parts), x2), torch.cat(parts) if gather_output else a.new_empty(0)


def npu_mm_reduce_scatter_base(a, x2, hcom, world_size):
    _check_collective(a, hcom, (2, 4, 8), world_size)
    dist.all_reduce(c := _product(a, x2))
    return c.chunk(world_size)[dist.get_rank()].clone()


def npu_fusion_attention(q, k, v, head_num, layout, pse=None, padding_mask=None, atten_mask=None, scale=1.0):
    _require(layout == "BNSD" and q.dim() == 4 and q.shape[1] == head_num, "wrong layout")
    scores = q.float() @ k.float().mT * scale
    if atten_mask is not None:
        _require(atten_mask.dtype == torch.bool and atten_mask.shape == scores.shape[2:], "wrong mask")
        scores = scores.masked_fill(atten_mask, -torch.inf)
    top = scores.amax(dim=-1, keepdim=True)
    p = (scores - top).exp()
    total = p.sum(dim=-1, keepdim=True)
    return (p.to(q.dtype).float() @ v.float() / total).to(q.dtype), top, total, q.new_empty(0), 0, 0, 0


def npu_quant_matmul(x1, x2, scale, *, offset, pertoken_scale, output_dtype, group_sizes):
    (m, k), n = x1.shape, 8 * x2.shape[1]
    _require((x1.dtype, x2.dtype, scale.dtype) == (torch.int8, torch.int32, torch.int64), "wrong dtypes")
    _require(group_sizes == [0, 0, 256] and scale.shape == (k / 256, n), "only group 256 is supported")
    _require(pertoken_scale.shape == (m, 1) and offset.shape == (n,), "wrong shapes")
    w = torch.stack([x2 << (28 - 4 * nibble) >> 28 for nibble in range(8)], dim=-1).reshape(k, n)
    scaled = w * scale.int().view(torch.float32).repeat_interleave(256, dim=0)
    result = ((x1.float() - 8) @ scaled + offset) * pertoken_scale
    return result.to({5: torch.float16, 15: torch.bfloat16}[output_dtype])  # ScalarType's numbers


def npu_fused_infer_attention_score(
    q, k, v, *, num_heads=1, num_key_value_heads=0, scale=1.0, input_layout="", **more
):
    _require(input_layout in ("BSND", "BNSD") and more["softmax_lse_flag"], "wrong layout")
    q, lengths = q.transpose(1, 2) if input_layout == "BSND" else q, more.get("actual_seq_lengths_kv")
    _require(q.shape[1] == num_heads, "wrong number of heads")
    if "block_table" in more:
        _require(
            k.shape[1:] == (more["block_size"], num_key_value_heads * q.shape[3]) and lengths, "wrong cache"
        )
        k, v = (x[more["block_table"]].flatten(1, 2).unflatten(2, (num_key_value_heads, -1)) for x in (k, v))
    if "block_table" in more or input_layout == "BSND":
        k, v = k.transpose(1, 2), v.transpose(1, 2)
    k, v = (x.float().repeat_interleave(num_heads // num_key_value_heads, 1) for x in (k, v))
    unused = torch.arange(k.shape[2]) >= torch.tensor(lengths or [k.shape[2]])[:, None, None, None]
    scores = (q.float() @ k.mT * scale).masked_fill(unused, -torch.inf)
    if more.get("sparse_mode"):
        _require(more["sparse_mode"] == 3 and more["atten_mask"].shape == (2048, 2048), "wrong mask")
        scores = scores.masked_fill(
            torch.ones(scores.shape[2:]).triu(1 + k.shape[2] - q.shape[2]) > 0, -torch.inf
        )
    o = (scores.softmax(-1) @ v.masked_fill(unused.mT, 0)).to(q.dtype)
    return o.transpose(1, 2) if input_layout == "BSND" else o, scores.logsumexp(-1, keepdim=True)


def npu_grouped_matmul(xs, weights, *, group_list, split_item, group_type, group_list_type=0, **more):
    (x,), (w,) = xs, weights
    _require((split_item, group_type, group_list.dtype) == (2, 0, torch.int64), "wrong grouping")
    (scale,), (token,), (bias,) = (more.get(key, [None]) for key in ("scale", "per_token_scale", "bias"))
    if w.dtype == torch.int32:
        _require(scale.dtype == torch.int64 and token.shape == (len(x), 1), "wrong scales")
        w = torch.stack([w << (28 - 4 * nibble) >> 28 for nibble in range(8)], dim=-1).flatten(-2)
        x, w = x.double() - 8, w * scale.int().view(torch.float32).repeat_interleave(256, 1).double()
    elif w.dtype == torch.int8:
        _require(scale.dtype == torch.bfloat16 and token.dim() == 1, "wrong scales")
        w, token = w * scale.double()[:, None], token[:, None]
    elif scale is not None:
        _require(more["scale_dtype"] == more["per_token_scale_dtype"] == float8_e8m0fnu, "wrong scales")
        powers = [2.0 ** (own.view(torch.uint8).double() - 127) for own in (token, scale.transpose(2, 3))]
        x = x.double() * powers[0].flatten(1).repeat_interleave(32, 1)
        w, token = w.double() * powers[1].flatten(1, 2).repeat_interleave(32, 1), None
    ends = (group_list.cumsum(0) if group_list_type else group_list).tolist()
    y = torch.full((len(x), w.shape[2]), torch.nan, dtype=torch.float64)
    for expert, (first, end) in enumerate(zip([0, *ends], ends, strict=False)):
        y[first:end] = x[first:end].double() @ w[expert].double() + (0 if bias is None else bias[expert])
    return [(y if token is None else y * token).to({15: torch.bfloat16}[more["output_dtype"]])]


def _recorded(body):
    def call(*args, **kwargs):
        _record(body.__name__)
        return body(*args, **kwargs)

    return call


torch.utils.rename_privateuse1_backend("npu")
torch.Tensor.to = _to
dist.Backend.register_backend("hccl", _hccl, devices=["cpu"])
dist.ProcessGroup._get_backend = _get_backend
_library = torch.library.Library("npu", "DEF")
for _schema in Path(os.environ["PRETEND_NPU_SCHEMAS"]).read_text().splitlines():
    if (_name := _library.define(_schema)) in globals():
        _library.impl(_name, _recorded(globals()[_name]), "CPU")
