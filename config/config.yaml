# For each family: mappings of fields (a list of values sweeps), case names, or case sheets.
cases:
  dispatch:
    - {bs: 8, h: 16, topk: 2, experts: 4, pes: 2, dtype: [int32, float16, bfloat16]}
    - {bs: 33, h: 257, topk: 3, expert_per_pe: 2, pes: 8, dtype: bfloat16}
    - {bs: 16, h: 64, topk: 4, experts: 6, pes: 3, dtype: float16, routing: [hot, dropped]}
    - {bs: 16, h: 64, topk: 4, experts: 6, pes: 3, dtype: int8, load: idle}
  combine:
    - {bs: 8, h: 16, topk: 2, experts: 4, pes: 2, dtype: [int32, float16]}
    - {bs: 33, h: 257, topk: 3, experts: 8, pes: 4, dtype: bfloat16, routing: skewed, inputs: outliers}
    - {bs: 16, h: 64, topk: 4, experts: 6, pes: 3, dtype: float16, load: ragged, expert_compute: affine}
  matmul:
    - {op: matmul_allreduce, m: 128, n: 256, k: 512, pes: 2}
    - {op: matmul_allreduce, m: 67, n: 131, k: 1027, pes: 8, dtype: bfloat16, inputs: exact}
    - {op: allgather_matmul, m: 64, n: 128, k: 256, pes: 4, dtype: bfloat16, bf16_bytes: 2}
    - {op: matmul_reduce_scatter, m: 128, n: 128, k: 2048, pes: 4, inputs: one_rank}
    - {op: matmul_reduce_scatter_padding, m: 99, n: 77, k: 301, pes: 3, trans_b: true, inputs: distinct_b}
    - {op: allgather_matmul_with_gather_result, m: 48, n: 96, k: 160, pes: 2, dtype: bfloat16}
    - {op: allgather_matmul_padding, m: 37, n: 53, k: 211, pes: 5, trans_a: true}
  w4a8:
    - {m: 32, n: 256, k: 1024, group: 256, layout: [row_major, zn]}
    - {m: 17, n: 70, k: 330, group: 66, inputs: [exact, extreme]}
  tfa:
    - {head_size: 128, s0: [128, 512], s1: [1024, 2048, 8192]}
    - case_float_H_128_S0_512_S1_1024+causal+tile_s1-256
    - {head_size: 72, s0: 333, s1: 301, causal: true, align: bottom_right, inputs: flat}
    - {head_size: 64, s0: 100, s1: 700, inputs: peaked}
  attention:
    - {batch: 2, s0: 200, s1: 200, heads: 8, kv_heads: 2, head_size: 64, causal: true}
    - {batch: 8, s0: 1, s1: 700, heads: 8, kv_heads: 2, head_size: 128, page: 16, lengths: ragged, padding: nan}
    - {batch: 12, s0: 70, s1: 150, heads: 4, kv_heads: 2, head_size: 40, dtype: float16, causal: true,
       lengths: edges, layout: tnd, lse: true, inputs: flat}
  grouped_matmul:
    - {m: 200, n: 136, k: 512, experts: 8, quant: [none, w8a8], groups: empty, inputs: outliers}

# For each family: every kernel runs on every case, against one golden. These run on the CPU.
# To run PyTorch beside them, install the extra `torch` and uncomment its lines.
kernels:
  dispatch:
    cpu: {source: kernels, target: dispatch}
    # torch: {function: "kernelgold.baselines.dispatch:run"}
  combine:
    cpu: {source: kernels, target: combine}
    # torch: {function: "kernelgold.baselines.combine:run"}
  matmul:
    cpu: {source: kernels, target: matmul}
    # torch: {function: "kernelgold.baselines.matmul:run"}
  w4a8:
    cpu: {source: kernels, target: w4a8}
    # torch: {function: "kernelgold.baselines.w4a8:run"}
  tfa:
    cpu: {source: kernels, target: tfa}
    # torch: {function: "kernelgold.baselines.tfa:run"}
  attention:
    cpu: {source: kernels, target: attention}
    # torch: {function: "kernelgold.baselines.attention:run"}
  grouped_matmul:
    cpu: {source: kernels, target: grouped_matmul, only: {quant: [none, w8a8]}}
    # torch: {function: "kernelgold.baselines.grouped_matmul:run"}
