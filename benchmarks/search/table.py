"""The faulty kernels and the right ones, with the words of their commands."""

from collections.abc import Callable
from typing import Any

from benchmarks.search import in_numpy, references, right
from benchmarks.search.entry import Entry
from benchmarks.search.faults import (
    arrays,
    attention,
    backward,
    crashes,
    elementwise,
    indexing,
    matmul,
    norms,
    softmax,
    state,
    sums,
)

_TENSORS = {
    "softmax": ("x=rows width",),
    "rms_norm": ("x=rows width", "weight=width"),
    "layer_norm": ("x=rows width", "weight=width", "bias=width"),
    "row_sum": ("x=rows width",),
    "cumsum": ("x=rows width",),
    "add": ("a=rows width", "b=rows width"),
    "swiglu": ("gate=rows width", "up=rows width"),
    "matmul": ("a=m k", "b=k n"),
    "attention": ("q=kv_heads*group queries dim", "k=kv_heads keys dim", "v=kv_heads keys dim"),
    "causal_attention": ("q=queries dim", "k=keys dim", "v=keys dim"),
    "embedding": ("table=vocab width", "ids=rows: int64 in [0, vocab)"),
    "cross_entropy": ("logits=rows vocab", "labels=rows: int64 in [0, vocab) or -100"),
    "top_values": ("x=rows width",),
}
_LAYOUTS = ("--set", "layouts=all")
_NUMPY = ("--set", "arrays=numpy")
_GRADIENTS = "--gradients"


def _entry(operator: str, kernel: Callable[..., Any], *options: str, **smallest: int) -> Entry:
    reference = getattr(in_numpy if _NUMPY[1] in options else references, operator)
    return Entry(kernel, reference, (*_TENSORS[operator], *options), smallest)


FAULTS = (
    _entry("softmax", softmax.softmax_pads_with_zeros, rows=1, width=3),
    _entry("softmax", softmax.softmax_normalises_each_buffer, rows=1, width=12289),
    _entry("softmax", softmax.softmax_max_starts_at_zero),
    _entry("softmax", softmax.softmax_subtracts_no_max),
    _entry("softmax", softmax.softmax_merges_a_masked_block),
    _entry("softmax", softmax.softmax_clamps_its_grid, rows=65536, width=1),
    _entry("softmax", softmax.softmax_ignores_the_row_stride, *_LAYOUTS, rows=2),
    _entry("softmax", softmax.softmax_exceeds_shared_memory, rows=1, width=25345),
    _entry("softmax", backward.softmax_backward_sums_one_block, _GRADIENTS, rows=1, width=769),
    _entry("rms_norm", norms.rms_norm_squares_overflow),
    _entry("rms_norm", norms.rms_norm_prescales_without_eps),
    _entry("rms_norm", norms.rms_norm_drops_spare_rows, rows=41, width=1),
    _entry("rms_norm", norms.rms_norm_loads_one_weight_tile, rows=1, width=2561),
    _entry("rms_norm", state.rms_norm_keeps_a_packed_weight, rows=1, width=896),
    _entry("rms_norm", backward.rms_norm_backward_has_few_partials, _GRADIENTS, rows=133, width=1),
    _entry("layer_norm", norms.layer_norm_counts_the_padding, rows=1, width=2),
    _entry("layer_norm", norms.layer_norm_averages_the_means, rows=1, width=641),
    _entry("layer_norm", norms.layer_norm_guesses_the_axis, rows=2, width=2),
    _entry("row_sum", sums.row_sum_has_an_empty_tail, rows=1, width=192),
    _entry("row_sum", sums.row_sum_counts_in_16_bits, rows=1, width=65536),
    _entry("row_sum", sums.row_sum_overlaps_the_last_core, rows=49, width=1),
    _entry("row_sum", sums.row_sum_carries_in_the_dtype),
    _entry("row_sum", sums.row_sum_starts_from_the_first, "--field", "width=0..64", rows=1, width=0),
    _entry("row_sum", crashes.row_sum_waits_for_an_idle_core, "--set", "timeout=3", rows=91, width=1),
    _entry("row_sum", arrays.row_sum_folds_odd_widths, *_NUMPY, rows=1, width=73),
    _entry("cumsum", sums.cumsum_carries_one_block, rows=1, width=321),
    _entry("cumsum", sums.cumsum_dispatches_too_wide, rows=1, width=1001),
    _entry("cumsum", arrays.cumsum_has_16_bit_offsets, *_NUMPY, rows=1, width=32769),
    _entry("add", elementwise.add_stores_whole_32_bytes, rows=1, width=1),
    _entry("add", elementwise.add_stores_whole_row_tiles, rows=301, width=1),
    _entry("add", elementwise.add_repeats_in_8_bits),
    _entry("add", elementwise.add_rounds_the_address_down, *_LAYOUTS, rows=1, width=1),
    _entry("add", elementwise.add_launches_an_empty_grid, "--field", "rows=0..64", rows=0, width=1),
    _entry("add", state.add_keeps_its_first_grid),
    _entry("add", arrays.add_skips_the_last_tile, *_NUMPY, rows=353, width=1),
    _entry("swiglu", elementwise.swiglu_divides_infinities),
    _entry("swiglu", elementwise.swiglu_takes_bfloat16_as_float16),
    _entry("swiglu", elementwise.swiglu_borrows_its_input),
    _entry("swiglu", crashes.swiglu_aborts_on_an_unaligned_row, rows=2, width=2001),
    _entry("swiglu", backward.swiglu_backward_divides_by_the_gate, _GRADIENTS),
    _entry("matmul", matmul.matmul_drops_the_split_remainder, m=1, k=1401, n=1),
    _entry("matmul", matmul.matmul_has_a_square_grid, m=1, k=1, n=17),
    _entry("matmul", matmul.matmul_guesses_a_transpose, m=1, k=2, n=2),
    _entry("matmul", matmul.matmul_reads_b_by_rows, *_LAYOUTS, m=1, k=2, n=2),
    _entry("matmul", matmul.matmul_misorders_the_last_group, m=193, k=1, n=25),
    _entry("matmul", matmul.matmul_has_a_vector_path, m=1, k=41, n=1),
    _entry("matmul", state.matmul_plans_without_k),
    _entry("matmul", state.matmul_tunes_into_the_output, m=1, k=449, n=1),
    _entry("attention", attention.attention_cycles_the_heads, kv_heads=2, group=2, queries=1, keys=1, dim=1),
    _entry("attention", attention.attention_shifts_for_the_group, kv_heads=2, group=3, queries=1, keys=1),
    _entry("attention", attention.attention_scales_by_the_padded_size, queries=1, keys=2, dim=65),
    _entry("attention", attention.attention_forgets_to_rescale),
    _entry("causal_attention", attention.causal_mask_is_aligned_to_the_end, queries=1, keys=2, dim=1),
    _entry("causal_attention", attention.causal_mask_is_finite),
    _entry("embedding", indexing.embedding_loses_the_last_id, vocab=751, width=1),
    _entry("embedding", indexing.embedding_has_16_bit_ids, vocab=32769, width=1),
    _entry("embedding", backward.embedding_backward_overwrites, _GRADIENTS, rows=57, vocab=1, width=1),
    _entry("cross_entropy", indexing.cross_entropy_wraps_the_ignored, vocab=100),
    _entry("cross_entropy", indexing.cross_entropy_adds_the_logs, vocab=6001),
    _entry("cross_entropy", indexing.cross_entropy_logs_a_probability),
    _entry("top_values", indexing.top_values_skips_ties),
    _entry("top_values", indexing.top_values_start_at_zero),
    _entry("top_values", indexing.top_values_keeps_two_of_a_block),
)

RIGHT = (
    *(_entry(operator, getattr(right, operator), *_LAYOUTS) for operator in _TENSORS),
    *(
        _entry(operator, getattr(right, operator), _GRADIENTS)
        for operator in ("softmax", "rms_norm", "swiglu", "embedding")
    ),
    _entry("row_sum", in_numpy.numpy_row_sum, *_NUMPY),
    _entry("cumsum", in_numpy.numpy_cumsum, *_NUMPY),
    _entry("add", in_numpy.numpy_add, *_NUMPY),
)
