# These need torch.
operators:
  - examples/llm/attention_backward.py
  - examples/llm/cross_entropy.py
  - examples/llm/w8a8_linear.py
  - examples/llm/fp8_matmul.py
  - examples/llm/moe.py
  - examples/llm/gated_delta.py
  - examples/llm/sparse_attention.py
cases:
  attention_backward:
    - {batch: 1, heads: 2, tokens: 67, size: 32, dtype: bfloat16}
  cross_entropy:
    - {rows: 37, vocab: 1000, dtype: bfloat16}
  w8a8_linear:
    - {tokens: 37, k: 200, n: 96, dtype: bfloat16}
  fp8_matmul:
    - {tokens: 37, k_blocks: 3, n_blocks: 2, dtype: bfloat16}
  moe:
    - {tokens: 67, hidden: 64, inner: 48, experts: 8, dtype: bfloat16}
  gated_delta:
    - {batch: 1, heads: 4, tokens: 40, size: 32, dtype: bfloat16}
  sparse_attention:
    - {tokens: 37, heads: 4, size: 64, keys: 60, topk: 40, dtype: bfloat16}
kernels:
  attention_backward:
    flash: {function: "examples/llm/attention_backward.py:kernel"}
  cross_entropy:
    fused: {function: "examples/llm/cross_entropy.py:kernel"}
  w8a8_linear:
    tiled: {function: "examples/llm/w8a8_linear.py:kernel"}
  fp8_matmul:
    blocked: {function: "examples/llm/fp8_matmul.py:kernel"}
  moe:
    grouped: {function: "examples/llm/moe.py:kernel"}
  gated_delta:
    chunked: {function: "examples/llm/gated_delta.py:kernel", intermediates: bfloat16}
  sparse_attention:
    tiled: {function: "examples/llm/sparse_attention.py:kernel"}
