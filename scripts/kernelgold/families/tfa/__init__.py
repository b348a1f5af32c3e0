"""Tiled flash attention, one head.

The golden files, with H the head size and t a tile:

- q.bin [s0, H], k.bin [H, s1], kt.bin [s1, H], v.bin [s1, H], vt.bin [H, s1]: the inputs, in float16
- o.bin [s0, H]: the result. This and the rest are float32, but for p.bin
- qk.bin [s0, s1]: the scores, unscaled and unmasked
- p.bin, p_fp32.bin [s0, s1]: exp of the scaled scores less their running maximum
- pv_tile_fifo<t>.bin, pv.bin [s0, H]: a tile's p·v, and their plain sum
- o_part<t>.bin [s0, H]: the running result; only the last is divided by the sum
- global_sum_part<t>.bin, exp_max_part<t>.bin [s0]: the running sum, and the factor that rescales it

generated_cases.h has `#define TFA_FOR_EACH_CASE(MACRO) MACRO(s0, head_size, s1, cube_s0, 128, tile_s1,
qk_preload, causal)`.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from kernelgold import (
    Capture,
    Case,
    Family,
    Field,
    Folder,
    Host,
    Model,
    Output,
    Rows,
    Tensor,
    Value,
    Work,
    lazy,
    paired,
)
from kernelgold.families.tfa.golden import (
    PER_TILE,
    WHOLE,
    captured_tensors,
    from_capture,
    generate,
    tensors,
    visible_keys,
)


def _outputs(case: Case) -> Iterator[Output]:
    tensor = Tensor("o_out.bin", "float32", {"query row": case.s0, "head column": case.head_size}, name="o")
    yield Output(tensor, reference="o", golden="o.bin")


def _tuning(case: Case) -> dict[str, Value]:
    return {"cube_s0": case.s0 if case.s0 % 128 else 128, "qk_preload": 4}


def _generated_cases(case: Case, tuning: Mapping[str, Value]) -> dict[str, str]:
    sizes = (case.s0, case.head_size, case.s1, tuning["cube_s0"], 128, case.tile_s1, tuning["qk_preload"])
    arguments = ", ".join([*map(str, sizes), str(case.causal).lower()])
    return {"generated_cases.h": f"#pragma once\n#define TFA_FOR_EACH_CASE(MACRO) MACRO({arguments})\n"}


def _work(case: Case) -> Work:
    return Work(4 * case.head_size * int(visible_keys(case, slice(0, case.s0)).sum()), "flop")


def _locate(case: Case, golden: Folder, output: Output, index: tuple[int, ...]) -> str:
    keys = int(visible_keys(case, slice(index[0], index[0] + 1))[0])
    tiles = -(-keys // case.tile_s1)
    seen = f"keys 0–{keys - 1}, in {tiles} tile{'s' * (tiles > 1)}" if keys > 1 else "only key 0"
    return f"the row sees {seen if keys else 'no key'}"


def _vendor_rule(case: Case, golden: Folder, output: Output, actual: Rows) -> bool:
    off = zeros = 0
    for got, wanted in paired(actual, golden["o.bin"]):
        error = np.abs(got - wanted)
        off += int((~((error <= 1e-3) | (error <= 1e-3 * np.abs(wanted)))).sum())
        zeros += int(((np.abs(got) <= 1e-6) & (np.abs(wanted) > 1e-6)).sum())
    return off <= 0.001 * output.tensor.size and zeros <= 1000


def _vendor_limits(case: Case, tuning: Mapping[str, Value]) -> Iterator[str]:
    if case.s1 % case.tile_s1:
        yield f"only s1 that is a multiple of tile_s1 ({case.tile_s1}), not {case.s1}"
    if case.align != "top_left":
        yield "only a mask that is aligned top_left"
    cube_s0, step = tuning["cube_s0"], 2 * case.tile_s1 // 128
    if not isinstance(cube_s0, int) or cube_s0 < 1 or cube_s0 % step or case.s0 % cube_s0:
        yield f"only cube_s0 that divides s0 and is a multiple of 2 × tile_s1 / 128 ({step}), not {cube_s0}"


def _from_model(model: Model, given: Mapping[str, Value]) -> Iterator[dict[str, int]]:
    model.require_plain_attention()
    model.require_all_keys_seen(int(given.get("s1", 0)))
    yield from ({"head_size": layer.head_size} for layer in model.layers)


FAMILY = Family(
    name="tfa",
    pattern="case_float_H_{head_size}_S0_{s0}_S1_{s1}",
    fields=(
        Field("head_size"),
        Field("s0"),
        Field("s1"),
        Field("tile_s1", 128, multiple_of=128),
        Field("causal", False),
        Field("align", "top_left", ("top_left", "bottom_right"), needs=("causal", True)),
        Field("lean", False),
        Field("seed", 7, minimum=0),
        Field("inputs", "normal", ("normal", "flat", "peaked", "positive", "outliers")),
    ),
    tensors=tensors,
    file_kinds=[*(f"{stem}.bin" for stem in WHOLE), *(f"{stem}#.bin" for stem in PER_TILE)],
    generate=generate,
    capture=Capture(tensors=captured_tensors, generate=from_capture),
    outputs=_outputs,
    reference=lazy(f"{__name__}.reference", "reference"),
    rounding={"scores": "float32", "p": "float16", "accumulate": "float32", "output": "float32"},
    host=Host(
        arguments=lambda launch: [f"--npu={launch.cards[0]}", f"--case={launch.case.stem}"],
        usage="--npu=card --case=name",
        data="{stem}",
        output="{stem}",
        tuning=_tuning,
        build_files=_generated_cases,
    ),
    from_model=_from_model,
    work=_work,
    locate=_locate,
    vendor_rule=_vendor_rule,
    vendor_limits=_vendor_limits,
    catalogue=lazy(f"{__name__}.catalogue", "catalogue"),
    probes=("inputs",),
    read_dumps=lazy(f"{__name__}.dumps", "first_wrong_stage"),
    smaller_on_disk=lambda case: case.replace(lean=True),
)
