"""Quantised formats and packed files, held against ml_dtypes and torch."""

import numpy as np
import pytest

from kernelgold import Folder, Tensor, abs_max, numpy_dtype, rounded, with_profile, zero_rows
from kernelgold.numerics.formats import QUANTISED, round_to
from kernelgold.numerics.tensor_cores import TENSOR_CORES
from kernelgold.numerics.tensors import Writer
from kernelgold.system.errors import Refusal


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"])
def test_rounding_is_that_of_ml_dtypes_at_every_tie_and_beside_it(name):
    numbers = np.arange(16 if "float4" in name else 256, dtype="u1").view(numpy_dtype(name)).astype("f4")
    numbers = np.unique(numbers[np.isfinite(numbers)])
    ties = (numbers[1:] + numbers[:-1]) / 2
    values = np.concatenate([numbers, ties, np.nextafter(ties, 1e9), np.nextafter(ties, -1e9)])
    assert (round_to(values, name) == values.astype(numpy_dtype(name)).astype("f4")).all()
    assert round_to(np.array([1e9]), name) == QUANTISED[name].largest == numbers[-1]


def test_an_mx_block_is_scaled_by_its_largest():
    values = np.concatenate([np.full(31, 0.26), [7.9], np.full(8, 0.26)])
    assert round_to(values, "mxfp4")[[0, 31, 32]].tolist() == [0.5, 6, 0.25]


@pytest.mark.parametrize(
    ("dtype", "values", "content"),
    [
        ("int4_x2", [[1, -2, 7, -8], [2.6, 99, -99, 0]], "e187 7308"),
        ("float4_e2m1fn_x2", [[0.5, -6, 1.5, 0], [4, 3, 99, -1]], "f103 56a7"),
    ],
)
def test_packed_files_have_the_first_element_in_the_low_half(tmp_path, dtype, values, content):
    tensor = Tensor("x.bin", dtype, {"row": 3, "column": 4})
    writer = Writer(tmp_path, [tensor])
    writer.append("x.bin", np.array(values))
    writer.append("x.bin", zero_rows(1, 4, dtype))
    writer.finish()
    assert (tmp_path / "x.bin").read_bytes() == bytes.fromhex(f"{content} 0000")
    file = Folder(tmp_path, [tensor])["x.bin"]
    assert file.window(1, 2)[:1].astype("f8").tolist() == round_to(np.array(values[1:]), dtype).tolist()


def test_a_packed_vector_is_read_from_any_element(tmp_path):
    (tmp_path / "x.bin").write_bytes(bytes.fromhex("214365"))
    assert Tensor("", "int4_x2", {"row": 6}).at(tmp_path / "x.bin")[1:4].astype(int).tolist() == [2, 3, 4]


def test_dtypes_that_cannot_be_are_refused():
    with pytest.raises(Refusal, match="last axis must be even"):
        Tensor("x.bin", "int4_x2", {"column": 3})
    with pytest.raises(Refusal, match="unknown dtype 'float8'"):
        numpy_dtype("float8")


def test_the_largest_size_has_the_error_of_its_contenders():
    x = rounded(np.array([[1.0, -4.0, 0.5, 0.1, 2.0]]), "float16")
    largest = abs_max(x, 2)
    assert largest.value.tolist() == [[4, 0.5, 2]]
    assert (largest.variance.total == x.variance.total[:, [1, 2, 4]]).all()


@pytest.mark.parametrize("width", [1, 7, 4096])
def test_outliers_overflow_a_float16_square(width):
    x = np.random.default_rng(0).standard_normal((3, width)).astype("f2")
    with np.errstate(over="ignore"):
        squares = np.square(with_profile(x, "outliers"))
    assert np.isinf(squares[:, -1]).all()
    assert np.isinf(squares).sum() == 3 * -(-width // 61)
    assert (with_profile(x, "positive") >= 0).all()


@pytest.mark.parametrize(("unit", "kept"), [("V100", 0), ("A100", 1), ("H100", 2)])
def test_a_tensor_core_keeps_its_extra_bits_and_no_more(unit, kept):
    """1 − 1 + a small product shows whether that product survived being aligned to the 1."""
    for below in range(4):
        a, b = np.array([[1, -1, 2.0**-12]]), np.array([[1], [1], [2.0 ** -(11 + below)]])
        assert TENSOR_CORES[unit].product(a, b, "float16")[0, 0] == (
            2.0 ** -(23 + below) if below <= kept else 0
        )


@pytest.mark.parametrize("sign", [1, -1])
def test_a_tensor_core_cuts_its_sum_toward_zero(sign):
    a, b = sign * np.array([[1, 1.5 * 2.0**-12]]), np.array([[1], [2.0**-12]])
    assert TENSOR_CORES["H100"].product(a, b, "float16")[0, 0] == sign
