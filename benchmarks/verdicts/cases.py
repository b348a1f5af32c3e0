"""What the benchmark judges, by the row of its table."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from benchmarks import operators
from kernelgold import Case, Family
from kernelgold.families import Families
from kernelgold.numerics.arithmetic import DEVICE_DEFAULTS, IEEE, Arithmetic
from kernelgold.operator.names import parse_case

NPU, CUDA = DEVICE_DEFAULTS["npu"], DEVICE_DEFAULTS["cuda"]
FLUSHED = IEEE.declaring({"subnormals": "flushed"})


@dataclass(frozen=True)
class Entry:
    """A case, and what its kernels declare."""

    target: str
    arithmetic: Arithmetic = IEEE
    rounding: Mapping[str, str] = field(default_factory=dict)

    def case(self, seed: int) -> Case:
        family, name = self.target.split("/")
        return parse_case(_family(family), name).replace(seed=seed)


def _family(name: str) -> Family:
    if name not in _EXAMPLES:
        return operators.FAMILIES.get(name) or Families()[name]
    from benchmarks.operators import llm  # the other rows do without torch

    return llm.FAMILIES[name]


def _examples(name: str, sizes: str) -> Iterator[Entry]:
    for dtype in ("bfloat16", "float16"):
        mixed = replace(IEEE, intermediates=dtype) if name == "gated_delta" else IEEE
        # torch's products of bfloat16 flush on some processors.
        mixed = FLUSHED if (name, dtype) == ("attention_backward", "bfloat16") else mixed
        yield Entry(f"{name}/{name}_{sizes}+dtype-{dtype}", mixed)
    yield Entry(f"{name}/{name}_{sizes}")


def _plain(family: str, *names: str) -> list[Entry]:
    return [Entry(f"{family}/{name}") for name in names]


_EXAMPLES = {
    "attention_backward": "batch_1_heads_2_tokens_67_size_32",
    "cross_entropy": "rows_37_vocab_1000",
    "w8a8_linear": "tokens_37_k_200_n_96",
    "fp8_matmul": "tokens_37_k_blocks_3_n_blocks_2",
    "moe": "tokens_67_hidden_64_experts_8_inner_48",
    "gated_delta": "batch_1_heads_4_tokens_40_size_32",
}
_MOE = ("shape_32_128_8_16_4+dtype-float16", "shape_13_67_3_6_3+dtype-bfloat16", "shape_8_16_2_4_2")
GROUPS = {
    "tfa": _plain(
        "tfa",
        "case_float_H_128_S0_128_S1_1024",
        "case_float_H_128_S0_128_S1_8192",
        "case_float_H_64_S0_384_S1_512+causal+tile_s1-256",
        "case_float_H_72_S0_131_S1_1009",
        "case_float_H_40_S0_331_S1_257+align-bottom_right+causal",
    ),
    "matmul": _plain(
        "matmul",
        "matmul_allreduce_M_128_N_128_K_1024_PE_2",
        "matmul_allreduce_M_67_N_131_K_509_PE_8+dtype-bfloat16",
        "matmul_reduce_scatter_M_64_N_128_K_4096_PE_4+trans_b",
        "matmul_reduce_scatter_padding_M_111_N_53_K_257_PE_3+bf16_bytes-2+dtype-bfloat16",
        "allgather_matmul_M_64_N_96_K_2048_PE_2+dtype-bfloat16",
        "allgather_matmul_with_gather_result_M_37_N_101_K_131_PE_3+trans_a",
    ),
    "w4a8": _plain(
        "w4a8",
        "w4a8_M_64_N_256_K_1024_G_256",
        "w4a8_M_32_N_128_K_4096_G_64+layout-zn",
        "w4a8_M_37_N_106_K_1554_G_222",
        "w4a8_M_16_N_256_K_512_G_256",
    ),
    "combine": _plain("combine", *_MOE),
    "dispatch": _plain("dispatch", *_MOE),
    "attention": _plain(
        "attention",
        "attention_B_2_Q_64_KV_256_H_4_G_2_D_64+causal+lse",
        "attention_B_8_Q_1_KV_600_H_8_G_2_D_128+dtype-float16+lengths-ragged+page-16",
        "attention_B_6_Q_40_KV_150_H_4_G_2_D_32+causal+layout-tnd+lengths-edges+lse",
    ),
    "grouped_matmul": _plain(
        "grouped_matmul",
        *(
            f"grouped_matmul_M_96_N_128_K_512_E_8+groups-skewed{q}"
            for q in ("", "+quant-w8a8", "+quant-w4a8", "+quant-mxfp8")
        ),
    ),
    "Ascend's arithmetic": [
        Entry(target, NPU)
        for target in (
            "tfa/case_float_H_128_S0_128_S1_1024",
            "tfa/case_float_H_64_S0_64_S1_4096+align-bottom_right+causal",
            "matmul/matmul_allreduce_M_128_N_128_K_256_PE_2",
            "matmul/matmul_reduce_scatter_M_128_N_128_K_64_PE_8",
            "w4a8/w4a8_M_64_N_256_K_1024_G_256",
            "combine/shape_32_128_8_16_4+dtype-float16",
            "rmsnorm/rmsnorm_T_128_W_1024",
            "rmsnorm/rmsnorm_T_256_W_4096+dtype-bfloat16",
        )
    ],
    "tensor cores": [
        Entry("matmul/allgather_matmul_M_48_N_48_K_8192_PE_1", CUDA),
        Entry("matmul/allgather_matmul_M_64_N_64_K_16_PE_1", CUDA, {"output": "float32"}),
        Entry("matmul/allgather_matmul_M_48_N_48_K_2048_PE_1+dtype-bfloat16", CUDA, {"output": "float32"}),
        Entry("tfa/case_float_H_32_S0_48_S1_4096", CUDA),
    ],
    "coarser declarations": [
        Entry("matmul/allgather_matmul_M_96_N_96_K_2048_PE_1", rounding={"partials": "float16"}),
        Entry("tfa/case_float_H_64_S0_128_S1_1024", rounding={"p": "bfloat16", "output": "bfloat16"}),
    ],
    "norm and softmax": [
        *_plain("rmsnorm", "rmsnorm_T_67_W_1000", "rmsnorm_T_64_W_4096+dtype-bfloat16"),
        Entry("softmax/softmax_R_64_W_1000+spread-20", FLUSHED),
        Entry("softmax/softmax_R_128_W_512+dtype-bfloat16", FLUSHED),
        Entry("softmax/softmax_R_64_W_1000", FLUSHED.declaring({"exp": 2048})),
    ],
    "quantised": [
        *_plain("quantiser", *(f"quantiser_T_67_W_500_{to}" for to in operators.quantiser.FORMATS)),
        Entry("quantiser/quantiser_T_64_W_512_int8", rounding={"product": "bfloat16"}),
        Entry("quantiser/quantiser_T_256_W_1024_mxfp8", rounding={"product": "bfloat16"}),
    ],
    "top-k": _plain("gating", "gating_T_256_E_256_K_8", "gating_T_131_E_60_K_4"),
    "batch and heads": _plain("heads", "heads_B_2_T_100_H_8_W_32", "heads_B_3_T_40_H_5_W_64"),
    "plain references": [
        Entry(f"plain_{name}/plain_{name}_{sizes}{dtype}")
        for name, sizes in {
            **dict.fromkeys(
                ("softmax", "layer_norm", "rms_norm", "gelu", "silu", "cumsum"), "rows_67_width_1000"
            ),
            "rope": "tokens_67_heads_8_half_64",
            "matmul": "m_96_k_1024_n_160",
        }.items()
        for dtype in ("", "+dtype-float16", "+dtype-bfloat16")
    ],
    "examples": [entry for name, sizes in _EXAMPLES.items() for entry in _examples(name, sizes)],
    # Too few elements for a statistical test.
    "tiny shapes": [
        *_plain("tfa", "case_float_H_1_S0_1_S1_1", "case_float_H_3_S0_2_S1_131"),
        *_plain("matmul", "matmul_allreduce_M_1_N_1_K_1_PE_1", "matmul_allreduce_M_2_N_3_K_131_PE_3"),
        *_plain("w4a8", "w4a8_M_1_N_2_K_2_G_2", "w4a8_M_3_N_2_K_128_G_32"),
        *_plain("combine", "shape_1_1_1_1_1+dtype-float16", "shape_1_3_2_2_2+dtype-bfloat16"),
    ],
}
