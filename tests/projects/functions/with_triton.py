import triton
import triton.language as tl


@triton.jit
def kernel(x, y, width, stride, FAULT: tl.constexpr, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    read = columns < (BLOCK if FAULT == "reads_past" else width)
    written = columns < (BLOCK if FAULT == "writes_past" else width)
    values = tl.load(x + row * stride + columns, mask=read, other=0.0)
    last = tl.sum(values * (columns == width - 1))
    tl.store(y + row * width + columns, 2 * values + last, mask=written)
    if FAULT == "spoils":
        tl.store(x + row * stride, 0.0)
