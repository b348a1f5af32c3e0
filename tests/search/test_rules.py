"""The simplest rule that separates failures from passes."""

import pytest

from kernelgold.search.rules import separating_rule
from searching import case

SIZES = (1, 2, 3, 4, 7, 8, 9, 12, 16, 17, 24, 32, 33, 40, 64, 65, 97, 128, 129, 256, 257, 300, 512)
GRID = [
    case(r, w, dtype=d)
    for r in (0, 1, 2, 8, 17, 64)
    for w in SIZES
    for d in ("float32", "float16", "bfloat16")
]


@pytest.mark.parametrize(
    ("fails", "texts"),
    [
        (lambda c: c.width > 256, ["width > 256"]),
        (lambda c: c.width < 8, ["width < 8"]),
        (lambda c: c.rows == 0, ["rows is 0"]),
        (lambda c: c.width % 8 and c.dtype == "float16", ["width is no multiple of 8", "dtype is float16"]),
        (lambda c: c.width % 64 == 0, ["width is a multiple of 64"]),
        (lambda c: c.width % 32 == 1, ["width is 1 more than a multiple of 32"]),
        (lambda c: c.dtype != "float32", ["dtype is not float32"]),
        (lambda c: c.rows * c.width > 1024, ["rows × width > 1024"]),
        (lambda c: c.rows > c.width, ["rows > width"]),
        (lambda c: c.width & (c.width - 1), ["width is no power of two"]),
        (lambda c: c.width % (8 if c.dtype == "float32" else 16), ["width in bytes is no multiple of 32"]),
        (lambda c: 16 < c.width < 64 and c.rows > 2, ["rows > 2", "width > 16", "width < 64"]),
        (lambda c: True, []),
    ],
)
def test_it_is_the_fault_s_own_condition(fails, texts):
    rule = separating_rule([c for c in GRID if fails(c)], [c for c in GRID if not fails(c)])
    assert rule.texts == texts
    assert all(rule.holds(c) == bool(fails(c)) for c in GRID)


def test_scattered_failures_have_none():
    assert separating_rule(GRID[::7], [c for c in GRID if c not in GRID[::7]]) is None


def test_a_block_of_the_kernel_s_is_a_modulus():
    cases = [case(width=width) for width in (5, 11, 22, 44, 48, 55, 96, 100, 144)]
    failing, passing = ([c for c in cases if bool(c.width % 48) == is_off] for is_off in (True, False))
    assert separating_rule(failing, passing, [48]).texts == ["width is no multiple of 48"]
