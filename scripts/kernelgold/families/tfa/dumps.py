"""Find the first stage of a failing attention kernel whose dump leaves the golden."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from kernelgold import Case, Folder, row_blocks
from kernelgold.emulation import format_of
from kernelgold.families.tfa.golden import tile_count, visible_keys

# Each stage's golden stems, in the order in which a kernel works on a tile.
_STAGES = {
    "scores": ("qk",),
    "p": ("p_fp32", "p"),
    "sums": ("exp_max_part{}", "global_sum_part{}"),
    "pv": ("pv_tile_fifo{}",),
    "o": ("o_part{}",),
}


def _wrong_tiles(
    case: Case, golden: Folder, dump: Path, stem: str, tolerance: float
) -> Iterator[tuple[int, str]]:
    """For each block of rows, the first tile in which the dump is off by more than `tolerance` of its row."""
    wanted_file = golden[f"{stem}.bin"].matrix()
    side_by_side = stem in ("qk", "p", "p_fp32")
    for rows in row_blocks(*wanted_file.shape[:2]):
        wanted, got = (
            file[rows].astype(np.float32) for file in (wanted_file, replace(wanted_file, path=dump))
        )
        size = np.abs(wanted).max(axis=1, keepdims=True)
        wrong = ~(np.abs(got - wanted) <= tolerance * size + 1e-6)
        if stem == "qk":
            wrong &= np.arange(case.s1) < visible_keys(case, rows)[:, None]
        if wrong.any():
            column = int(wrong.any(axis=0).argmax())
            row = int(wrong[:, column].argmax())
            axis = (
                f", key {column}" if side_by_side else f", head column {column}" if wrong.shape[1] > 1 else ""
            )
            values = f"{got[row, column]:.6g}, expected {wanted[row, column]:.6g}"
            yield (
                column // case.tile_s1 * side_by_side,
                f"{dump.name} at query row {rows.start + row}{axis}: {values}",
            )


def first_wrong_stage(case: Case, golden: Folder, output: Path, rounding: Mapping[str, str]) -> str:
    if case.lean:
        return "a lean case has no golden files to compare dumps with; run it without +lean"
    tolerance = 4 * max(format_of(name).unit for name in (*rounding.values(), "float16"))
    # exp magnifies an error of the scores, which would otherwise be laid at p's door.
    of_scores = max(4 * format_of(rounding["scores"]).unit, 2.0**-16)
    found: list[tuple[int, int, str, str]] = []
    compared = 0
    for order, (stage, stems) in enumerate(_STAGES.items()):
        allowed = of_scores if stage == "scores" else tolerance
        for pattern in stems:
            for tile in range(tile_count(case) if "{}" in pattern else 1):
                stem = pattern.format(tile)
                dump, wanted = output / f"{stem}_out.bin", golden[f"{stem}.bin"].path
                if dump.is_file() and dump.stat().st_size == wanted.stat().st_size:
                    compared += 1
                    for inner, detail in _wrong_tiles(case, golden, dump, stem, allowed):
                        found.append((tile + inner, order, stage, detail))
    if not compared:
        return "the program wrote no <stem>_out.bin with the size of a golden <stem>.bin"
    if not found:
        within = f"all {compared} dumps are within {tolerance:.1%} of the golden"
        return f"{within}: the fault is smaller, or comes after them"
    tile, _, stage, detail = min(found, key=lambda finding: finding[:2])
    return f"first wrong stage: {stage}, in tile {tile} ({detail})"
