"""A stand-in for npu-smi, with each generation's table."""

import os

_RULE = "+" + "=" * 60 + "+\n"
_PROCESSES = "| NPU     Chip | Process id | Process name |\n| 0       0    | 4711       | python       |\n"


def table(model, boards, health=(), load=()):
    """`health` and `load` are by chip."""
    health, load, text = dict(health), dict(load), ""
    second = {"A3": "Chip  Phy-ID", "310P": "Chip    Device", "910B": "Chip", "950": "|"}[model]
    for position, board in enumerate(boards):
        for own in range(2 if model in ("A3", "310P") else 1):
            chip = {"A3": 2 * board + own, "310P": 2 * position + own}.get(model, board)
            name = {"A3": "Ascend910", "310P": "310P3", "910B": "910B3", "950": "| Ascend950PR"}[model]
            numbers = {"910B": "0", "950": "     |"}.get(model, f"{own}     {chip}")
            text += f"| {board}     {name}   | {health.get(chip, 'OK')}  | 91.5   40   0 / 0 |\n"
            text += (
                f"| {numbers}   | 0000:C{own}:00.0 | {load.get(chip, 0)}    0 / 0   3100 / 65536 |\n{_RULE}"
            )
    head = "| npu-smi 25.2.1   Version: 25.2.1 |\n| NPU   Name | Health | Power(W) |\n"
    return f"{head}| {second} | Bus-Id | AICore(%) |\n" + _RULE + text + _PROCESSES


def pretend_npu_smi(folder, text):
    """It prints the file `table` beside it. Returns the PATH that has it."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "table").write_text(text)
    (folder / "npu-smi").write_text(f'#!/bin/sh\nexec cat "{folder}/table"\n')
    (folder / "npu-smi").chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"
