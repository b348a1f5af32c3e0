"""`intermediates` reaches the check through each door."""

import numpy as np
import pytest

from kernelgold.commands.cli import main
from kernelgold.config.load import ConfigSources, load_config
from kernelgold.pipeline.ledger import Ledger
from kernelgold.system.errors import Refusal
from kernelgold.testing import assert_kernel, assert_right, judge
from torch_support import require_torch

OPERATOR = """import kernelgold as kg


def product(a, b):
    return a @ b


FAMILY = kg.family_of(product, {"a": "n n", "b": "n n"}, {"c": "n n"})
"""
CASE = ("product", "product_n_32")


def product(a, b):
    return a @ b


def in_half(a, b):
    return a.astype(np.float16).astype(np.float32) @ b.astype(np.float16).astype(np.float32)


@pytest.fixture
def operands():
    return np.random.default_rng(0).standard_normal((2, 32, 32), np.float32)


@pytest.fixture
def config(tmp_path, monkeypatch):
    """Writes one with a kernel of that family, and loads it."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "product.py").write_text(OPERATOR)

    def load(keys, family="product"):
        kernels = f"{{{family}: {{k: {{command: [sh], {keys}}}}}}}"
        text = f"operators: [product.py]\ncases: {{product: [{CASE[1]}]}}\nkernels: {kernels}"
        (tmp_path / "config.yaml").write_text(text)
        return load_config(ConfigSources([tmp_path / "config.yaml"]))

    return load


@pytest.mark.parametrize("spelling", ["float16", "half", "FP16", np.float16, np.dtype("float16")])
def test_the_keyword_lets_a_mixed_precision_kernel_pass(operands, spelling):
    assert judge(in_half(*operands), product, *operands).status == "FAIL"
    assert_right(in_half(*operands), product, *operands, intermediates=spelling)


def test_it_takes_a_dtype_of_torch_and_no_other_format(operands):
    require_torch()
    import torch

    assert_kernel(in_half, product, *operands, intermediates=torch.float16)
    with pytest.raises(ValueError, match=r"'torch.float32';.*valid: float16, bfloat16"):
        judge(in_half(*operands), product, *operands, intermediates=torch.float32)


def test_a_change_of_the_kernel_key_makes_the_check_stale_under_its_own_name(config):
    keys = []
    for written in ("repeat: 1", "intermediates: bf16"):
        loaded = config(written)
        kernel = loaded.settings.kernel("product", "k")
        keys.append(Ledger(loaded.settings).check_key(loaded.cases[0], kernel))
    assert kernel.criteria.arithmetic.intermediates == "bfloat16"
    assert [name for name in keys[0] if keys[0][name] != keys[1][name]] == ["`intermediates`"]


def test_a_wrong_kernel_key_is_named(config):
    with pytest.raises(Refusal, match=r"k\.intermediates: unknown format of intermediates 'int8'"):
        config("intermediates: int8")
    with pytest.raises(Refusal, match=r"k\.intermediates: .* that of tfa is not: use `rounding`"):
        config("intermediates: float16", "tfa")


def test_the_flag_of_check_and_audit(config, tmp_path, capsys):
    config("repeat: 1")
    case, flag = (*CASE, "--configfile", "config.yaml"), ("--intermediates", "float16")
    assert main(["golden", *case, "--out", "."]) == 0
    in_half(*(np.fromfile(f"{name}.bin", np.float32).reshape(32, 32) for name in "ab")).tofile("c.bin")
    check = ["check", *case, "--golden", ".", "--output", "."]
    assert (main(check), main([*check, *flag]), main(["audit", *case, *flag])) == (1, 0, 0)
    assert main(["audit", "tfa", "case_float_H_4_S0_4_S1_4", *flag]) == 2
    assert "use `rounding`" in capsys.readouterr().err
