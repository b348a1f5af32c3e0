# DeepSeek's decode on a pool of more than 2³¹ elements, where a page's offset overflows 32 bits.
# The pool is a hole on disk, but the kernel's process holds it: it needs about 9 GB of memory.
cases:
  attention:
    - {batch: 4, s0: 1, s1: 1024, heads: 16, kv_heads: 1, head_size: 576, head_size_v: 512, latent: true,
       page: 128, pool: 30000}
kernels:
  attention:
    cpu: {source: kernels, target: attention, guards: {second_call: false}}
