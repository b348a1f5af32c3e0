operators: [examples/swiglu.py, examples/gating.py]
cases:
  swiglu:
    - {tokens: 67, width: 1000, dtype: bfloat16, inputs: [normal, outliers]}
  gating:
    - {tokens: 131, experts: 64, topk: 8, dtype: [float32, bfloat16]}
kernels:
  swiglu:
    numpy: {function: "examples/swiglu.py:kernel", arrays: numpy}
  gating:
    numpy: {function: "examples/gating.py:kernel", arrays: numpy}
