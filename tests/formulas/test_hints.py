"""What a failure against a plain reference is put down to."""

import re

import pytest

from kernelgold.testing import assert_right, judge


def patterns(actual, reference, *arguments):
    with pytest.raises(AssertionError, match="FAIL") as failure:
        assert_right(actual, reference, *arguments)
    return " | ".join(re.findall("pattern +(.*)", str(failure.value)))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("cap", [10, 30, 50])
def test_a_soft_cap_that_is_left_out_is_named_and_the_hardware_is_not_blamed(torch, cap, dtype):
    def attention(q, k, v, cap=cap):
        scores = q.float() @ k.float().mT / 8
        return ((cap * (scores / cap).tanh() if cap else scores).softmax(-1) @ v.float()).to(q.dtype)

    q, k, v = torch.randn(3, 2, 128, 64).to(getattr(torch, dtype))
    found = patterns(attention(q, k, v, 0), attention, q, k, v)
    assert found == "tanh, as in a soft cap, is left out: this is the right output without it"


def norm(x, weight, normed_as=None, scale_as=None):
    scale = (x.float().square().mean(-1, keepdim=True) + 1e-6).rsqrt()
    normed = x.float() * (scale.to(scale_as) if scale_as else scale)
    return ((normed.to(normed_as) if normed_as else normed).float() * weight).to(x.dtype)


@pytest.mark.parametrize(
    ("dtype", "place", "format", "expression"),
    [
        ("bfloat16", "normed_as", "bfloat16", "`x.float() * (scale"),
        ("float16", "normed_as", "float16", "`x.float() * (scale"),
        ("float32", "normed_as", "float16", "`x.float() * (scale"),
        ("float16", "scale_as", "bfloat16", "1e-6).rsqrt()`"),
    ],
)
def test_one_more_rounding_is_named_by_its_expression(torch, dtype, place, format, expression):
    x, weight = (torch.randn(shape).to(getattr(torch, dtype)) for shape in ((64, 512), 512))
    found = patterns(norm(x, weight, **{place: getattr(torch, format)}), norm, x, weight)
    assert re.search(
        rf"{re.escape(expression)}.* \(test_hints.py:\d+\) rounded to {format} explains", found
    ), found
    assert found.endswith("a bug in the kernel is the other explanation")


def test_so_are_inputs_that_the_kernel_narrows(torch):
    a, b = torch.randn(2, 128, 128)
    found = patterns(a.bfloat16().float() @ b.bfloat16().float(), torch.matmul, a, b)
    assert {*re.findall(r"the input (\d) rounded to bfloat16", found)} == {"0", "1"}, found
    found = patterns((a.half().float() @ b).numpy(), lambda a, b: a @ b, a.numpy(), b.numpy())
    assert "has: the input 0 rounded to float16 explains it" in found


@pytest.mark.parametrize("is_normalised_first", [True, False])
def test_and_attention_s_rounded_p(torch, is_normalised_first):
    def attention(q, k, v):
        scores = q.float() @ k.float().mT / 8
        return scores.softmax(-1) @ v.float()

    q, k, v = torch.randn(3, 2, 256, 64).bfloat16()
    p = (q.float() @ k.float().mT / 8 - 5).exp()
    p = p / p.sum(-1, keepdim=True) if is_normalised_first else p
    found = patterns(p.bfloat16().float() @ v.float() / p.sum(-1, keepdim=True), attention, q, k, v)
    assert re.search(r"`scores.softmax\(-1\)` \S+ rounded to bfloat16", found), found


@pytest.mark.parametrize(
    "faulty",
    [
        lambda x, w: x.float() * (x.float().square().mean(-1, keepdim=True) + 3e-3).rsqrt() * w,
        lambda x, w: x.float() * (x.float()[:, :-1].square().mean(-1, keepdim=True) + 1e-6).rsqrt() * w,
        lambda x, w: (
            (x.float() - x.float().mean(-1, keepdim=True) / 30)
            * x.float().square().mean(-1, keepdim=True).rsqrt()
            * w
        ),
        lambda x, w: norm(x.float(), w) + 1e-3 * x.roll(1, 1),
    ],
    ids=["ε", "a lost column", "a stray mean", "a neighbour's share"],
)
def test_a_small_bug_is_not_put_down_to_a_rounding(torch, faulty):
    x, weight = torch.randn(64, 512).half(), torch.randn(512).half()
    assert "rounded to" not in patterns(faulty(x, weight).half(), norm, x, weight)


def test_a_rounding_within_one_of_torch_s_operators_is_named(torch):
    linear, rms_norm = torch.nn.functional.linear, torch.nn.functional.rms_norm
    a, b, c = (torch.randn(shape).half() for shape in ((64, 256), (64, 256), 64))
    found = patterns((a.float() @ b.float().T).half() + c, lambda *words: linear(*words), a, b, c)
    assert re.search(r"what precedes the weight or bias in `linear.* to float16 explains", found), found
    x, weight = a.bfloat16(), b[0].bfloat16()
    found = patterns(norm(x, weight, torch.bfloat16), lambda x, w: rms_norm(x, [256], w, 1e-6), x, weight)
    assert re.search(r" in `rms_norm.* to bfloat16 explains", found), found


def test_a_lost_tail_or_a_wrong_large_integer_is_not_put_down_to_a_rounding(torch):
    x, large = 2 * torch.randn(64, 128), torch.randint(2**60, 2**61, (16, 16))
    assert "rounded" not in patterns(1 - x.erf(), torch.erfc, x)
    assert "rounded" not in patterns(large * 3 + 2, lambda x: x * 3 + 1, large)


def test_a_function_that_is_computed_as_a_difference_is_named_with_its_declaration(torch):
    x, softplus = 6 * torch.randn(64, 128), torch.nn.functional.softplus
    found = patterns((1 + x.exp()).log(), softplus, x)
    assert "`arithmetic: {log: {absolute: 6.00e-07}}` would accept it; a bug" in found, found
    assert_right((1 + x.exp()).log(), softplus, x, arithmetic={"log": {"absolute": 6e-7}})


def test_a_mixed_precision_kernel_gets_a_hint_and_passes_once_it_is_declared(torch):
    def latent_attention(q, cache, keys, values):
        scores = q.float() @ (cache.float() @ keys.float()).mT / 8
        return scores.softmax(-1) @ (cache.float() @ values.float())

    q, cache = torch.randn(4, 32, 64).bfloat16(), torch.randn(256, 128).bfloat16()
    arguments = q, cache, *(torch.randn(2, 4, 128, 64) / 11).bfloat16()
    absorbed = (
        ((q @ arguments[2].mT).float() @ cache.float().T / 8).softmax(-1).bfloat16() @ cache @ arguments[3]
    )
    hint = r"`intermediates: bfloat16` would accept it, and an error of scale of (\S+)% would still fail"
    resolves = float(re.search(hint, str(judge(absorbed, latent_attention, *arguments)))[1]) / 100
    verdict = assert_right(absorbed, latent_attention, *arguments, intermediates="bfloat16")
    assert verdict.resolution == pytest.approx(resolves, rel=0.1) and "intermediates: bfloat16" in str(
        verdict
    )
    assert not judge(absorbed * 1.01, latent_attention, *arguments, intermediates="bfloat16").passed
    assert "intermediates" not in str(judge(absorbed * 1.02, latent_attention, *arguments))
