"""What a verdict costs, beside a float64 reference with `assert_close`. Each row runs in a new process."""

import os
import resource
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from multiprocessing import get_context
from typing import Any

import psutil

from benchmarks.kernels import Row
from kernelgold.system.blocks import keep_to_one_thread
from kernelgold.testing import judge

Shapes = Sequence[tuple[int, ...]]
LARGE = (2048, 4096)


def gelu(x: Any) -> Any:
    import torch

    return torch.nn.functional.gelu(x)


def softmax(x: Any) -> Any:
    return x.softmax(-1)


def layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    import torch

    return torch.nn.functional.layer_norm(x, x.shape[-1:], weight, bias)


def matmul(a: Any, b: Any) -> Any:
    return a @ b


def attention(q: Any, k: Any, v: Any) -> Any:
    return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v


def recurrence(decay: Any, x: Any) -> Any:
    import torch

    states = [torch.zeros_like(x[:, 0]).float()]
    for step in range(x.shape[1]):
        states.append(states[-1] * decay[:, step].float().sigmoid() + x[:, step].float())
    return torch.stack(states[1:], 1).to(x.dtype)


def _least(work: Callable[[], object], rounds: int, clock: Callable[[], float]) -> float:
    times = []
    for _ in range(rounds):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


def _costs(
    function: Callable[..., Any], shapes: Shapes, fault: str, dtype: str, rounds: int, is_on_all_cores: bool
) -> tuple[float, float, float]:
    """The seconds of the verdict and of the baseline, and the verdict's megabytes beyond the tensors."""
    if not is_on_all_cores:
        keep_to_one_thread()
    import torch

    torch.manual_seed(0)
    inputs = [torch.randn(shape, dtype=getattr(torch, dtype)) for shape in shapes]
    y = function(*inputs)
    if fault == "one element":
        y.view(-1)[-77] += 1
    elif fault:
        y *= 1 + torch.randn_like(y) / 64
    judge(softmax(small := torch.ones(2, 2)), softmax, small)  # the imports
    clock = time.perf_counter if is_on_all_cores else time.process_time
    before, statuses = psutil.Process(os.getpid()).memory_info().rss, set()
    ours = _least(lambda: statuses.add(judge(y, function, *inputs).status), rounds, clock)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    assert statuses == {"FAIL" if fault else "PASS"}, statuses

    def baseline() -> None:
        torch.testing.assert_close(y, function(*(x.double() for x in inputs)).to(y.dtype), rtol=1, atol=1e9)

    return ours, _least(baseline, max(3, rounds), clock), (peak - before) / 1e6


def costs(
    function: Callable[..., Any],
    shapes: Shapes,
    fault: str = "",
    dtype: str = "bfloat16",
    rounds: int = 1,
    is_on_all_cores: bool = False,
) -> tuple[float, float, float]:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_costs, function, shapes, fault, dtype, rounds, is_on_all_cores).result()


def _ratio(work: str, seconds: float, other: float, what: str, most: float) -> Row:
    measured = f"{seconds:.2f} s, {seconds / other:.1f}× {what} ({other:.2f} s)"
    return work, measured, f"{most:g}×", seconds <= most * other


def measure() -> Iterator[Row]:
    if not find_spec("torch"):
        return
    norm, steps = [LARGE, LARGE[1:], LARGE[1:]], [(4, 256, 256)] * 2
    passing: dict[Callable[..., Any], float] = {}
    listed: list[tuple[Callable[..., Any], Shapes, int]] = [
        (gelu, [LARGE], 5),
        (softmax, [LARGE], 5),
        (layer_norm, norm, 5),
        (matmul, [(2048, 2048)] * 2, 5),
        (attention, [(8, 1024, 64)] * 3, 15),
    ]
    for function, shapes, most in listed:
        passing[function], baseline, _ = costs(function, shapes, rounds=2)
        yield _ratio(f"{function.__name__}, {shapes[0]}", passing[function], baseline, "the baseline", most)
    single, baseline, _ = costs(softmax, [LARGE], dtype="float32")
    yield _ratio("softmax in float32", single, baseline, "the baseline", 5)
    together = costs(softmax, [LARGE], dtype="float32", is_on_all_cores=True)[0]
    yield _ratio("the same on all cores, by the clock", together, single, "one thread", 1)
    tiny = costs(softmax, [(4, 16)], rounds=50)[0]
    yield "softmax, (4, 16)", f"{1000 * tiny:.1f} ms", "5 ms", tiny <= 0.005
    passing[recurrence] = costs(recurrence, steps)[0]
    faults: list[tuple[Callable[..., Any], Shapes, str]] = [
        (layer_norm, norm, "one element"),
        (layer_norm, norm, "noise"),
        (recurrence, steps, "noise"),
    ]
    for function, shapes, fault in faults:
        failing = costs(function, shapes, fault)[0]
        yield _ratio(f"a FAIL of {function.__name__}: {fault}", failing, passing[function], "its PASS", 2)
    (small, *_), (large, _, megabytes) = (costs(layer_norm, [(4, n, 4096), *norm[1:]]) for n in (205, 2050))
    yield _ratio("layer_norm, 34 million elements", large, small, "a tenth of them", 12)
    yield "its memory beyond the tensors", f"{megabytes:.0f} MB", "500 MB", megabytes <= 500
