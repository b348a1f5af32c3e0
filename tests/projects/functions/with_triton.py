import triton
import triton.language as tl


@triton.jit
def kernel(x, y, width, stride, FAULT: tl.constexpr, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    inside = columns < width
    values = tl.load(x + row * stride + columns, mask=inside | (FAULT == "reads_past"), other=0.0)
    last = tl.sum(values * (columns == width - 1))
    tl.store(y + row * width + columns, 2 * values + last, mask=inside | (FAULT == "writes_past"))
    if FAULT == "spoils":
        tl.store(x + row * stride, 0.0)
