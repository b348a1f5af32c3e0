"""Discrete steps in a reference: either choice at a near-tie, one choice throughout, sharp elsewhere."""

import numpy as np
import pytest

from kernelgold.testing import judge

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("undiagnosed")]


def statuses(outputs, reference, *arguments, **keywords):
    return [judge(output, reference, *arguments, **keywords).status for output in outputs]


def right_and_wrong(right, wrong, reference, *arguments, **keywords):
    found = statuses([*right, *wrong], reference, *arguments, **keywords)
    assert found == ["PASS"] * len(right) + ["FAIL"] * len(wrong)


def nudged(y, by):
    """With one element off by that share of the usual size."""
    wrong = y.clone()
    wrong.view(-1)[y.numel() // 3] += by * y.float().std()
    return wrong


def quantised(x, by_reciprocal=False, rounds=None):
    scale = x.float().abs().amax(-1, keepdim=True) / 127
    real = x.float() * (1 / scale) if by_reciprocal else x.float() / scale
    return (rounds(real) if rounds else real.round()).clamp(-127, 127).char(), scale


def linear(x, weight, **how):
    q, scale = quantised(x, **how)
    return (q.float() @ weight.float() * scale).to(x.dtype)


@pytest.mark.parametrize("weights", ["randn", "rand"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_quantiser_may_take_its_ties_either_way(torch, dtype, weights):
    x, weight = torch.randn(96, 512).bfloat16().to(getattr(torch, dtype)), getattr(torch, weights)(512, 128)
    down = lambda real: (real - 0.5).ceil()  # noqa: E731
    right = [linear(x, weight, **how) for how in ({}, {"by_reciprocal": True}, {"rounds": down})]
    assert not right[0].equal(right[1]) and not right[0].equal(right[2])
    unquantised, low = (
        (x.float() @ weight).to(x.dtype),
        linear(x, weight, rounds=lambda r: (r - 0.02).round()),
    )
    wrong = [right[1] * 1.01, unquantised, low, nudged(right[1], 0.05 if dtype == "bfloat16" else 1e-4)]
    right_and_wrong(right, wrong, linear, x, weight)


def test_thousands_of_ties_are_followed_and_the_check_stays_sharp(torch):
    x, weight = torch.randn(1024, 256).mul(20).round().clamp(-126, 126) / 2, torch.randn(256, 128)
    x[:, 4:] = x[:, 4:].round()
    x[:, 3] = 127
    x = x * 0.3
    real = x / (x.abs().amax(-1, keepdim=True) / 127)
    y = linear(x, weight, rounds=lambda _: (real + 0.01 * torch.randn_like(real).sign()).round())
    verdict = judge(y, linear, x, weight)
    assert verdict.passed and verdict.resolution < 1e-5 and "follows the kernel's choices" in str(verdict)
    assert not judge(nudged(y, 1e-4), linear, x, weight).passed


def test_all_outputs_must_keep_to_one_choice(torch):
    def reference(x, weight, **how):
        return quantised(x, **how)[0], linear(x, weight, **how)

    x, weight = torch.randn(64, 512).bfloat16().float(), torch.randn(512, 96)
    one, other = reference(x, weight), reference(x, weight, by_reciprocal=True)
    half_each = torch.cat([one[1][:, :48], other[1][:, 48:]], 1)
    wrong = [(one[0], other[1]), (other[0], one[1]), (one[0], half_each)]
    right_and_wrong([one, other], wrong, reference, x, weight)
    right_and_wrong([], [half_each], linear, x, weight)


def test_a_quantiser_in_16_bits_has_too_many_ties_to_follow_and_they_count_as_noise(torch):
    def coarse(x, weight, divide=torch.div):
        scale = x.abs().amax(-1, keepdim=True) / 127
        return divide(x, scale).round().float() @ weight * scale

    x, weight = torch.randn(64, 1024).bfloat16(), torch.randn(1024, 64)
    other = coarse(x, weight, lambda x, scale: x * (1 / scale))
    right_and_wrong([coarse(x, weight), other], [other * 1.01, nudged(other, 0.3)], coarse, x, weight)
    assert "near-ties of round count as noise" in str(judge(other, coarse, x, weight))


def test_two_quantisers_in_a_row(torch):
    def mlp(x, up, down, **how):
        return linear(torch.nn.functional.gelu(linear(x, up, **how)), down, **how)

    x, up, down = torch.randn(48, 256).bfloat16().float(), torch.randn(256, 256) / 16, torch.randn(256, 128)
    y = mlp(x, up, down, by_reciprocal=True)
    right_and_wrong([mlp(x, up, down), y], [y * 1.01], mlp, x, up, down)


@pytest.mark.parametrize("format", ["float8_e4m3fn", "float8_e5m2"])
def test_a_cast_of_computed_values_to_eight_bits_must_be_made(torch, format):
    def product(a, b, cast=lambda x, scale: (x / scale).to(getattr(torch, format)).float()):
        scales = [x.abs().amax(-1, keepdim=True) / 448 for x in (a, b)]
        return cast(a, scales[0]) @ cast(b, scales[1]).T * scales[0] * scales[1].T

    a, b = torch.randn(2, 64, 128).bfloat16().float()
    other = product(a, b, lambda x, scale: (x * (1 / scale)).to(getattr(torch, format)).float())
    right_and_wrong([product(a, b), other], [other * 1.001, a @ b.T], product, a, b)


def moe(x, router, experts, pick=lambda p: p.topk(2)):
    weights, chosen = pick((x @ router).float().softmax(-1))
    y = x.new_zeros(x.shape).float()
    for expert, matrix in enumerate(experts):
        tokens, slot = (chosen == expert).nonzero(as_tuple=True)
        if len(tokens):
            y.index_add_(0, tokens, (x[tokens].float() @ matrix) * weights[tokens, slot, None])
    return y


def test_a_router_s_choice_is_found_from_the_layer_s_output(torch):
    x, router, experts = (
        torch.randn(1024, 64).bfloat16(),
        (torch.randn(64, 8) / 8).bfloat16(),
        torch.randn(8, 64, 64),
    )
    exact, own = moe(x.float(), router.float(), experts), moe(x, router, experts)
    differs = (exact - own).abs().amax(-1) > 1
    assert differs.any()

    def third_for_one(p):
        weights, chosen = p.topk(3)
        token = (weights[:, 1] / weights[:, 2]).argsort()[256]
        weights[token, 1], chosen[token, 1] = weights[token, 2], chosen[token, 2]
        return weights[:, :2], chosen[:, :2]

    between = torch.where(differs[:, None], (exact + own) / 2, own)
    right_and_wrong([exact, own], [between, moe(x, router, experts, third_for_one)], moe, x, router, experts)


def test_indices_and_weights_must_agree(torch):
    def gate(scores, bias):
        chosen = (scores.sigmoid() + bias).topk(2).indices
        return chosen, scores.gather(1, chosen)

    scores, bias = torch.randn(8, 16) - 9, torch.zeros(16)
    scores[:, :3], bias[2] = torch.tensor([5, 1, 0.0]), torch.tensor(1.0).sigmoid() - 0.5
    first, second = (torch.tensor([[0, last]] * 8) for last in (1, 2))
    right = [(own, scores.gather(1, own)) for own in (first, second)]
    right_and_wrong(right, [(first, right[1][1]), (first.flip(1), right[0][1].flip(1))], gate, scores, bias)


def test_equal_values_may_come_in_any_order_unless_the_sort_is_stable(torch):
    ids = torch.randint(8, (4, 200))
    stable, backward = ids.argsort(stable=True), 199 - ids.flip(1).argsort(stable=True)
    right_and_wrong([stable, backward], [stable.roll(1, 1)], lambda ids: ids.argsort(), ids)
    right_and_wrong([stable], [backward], lambda ids: ids.argsort(stable=True), ids)
    right_and_wrong([], [torch.cat([stable[:, :1], stable[:, :-1]], 1)], lambda ids: ids.argsort(), ids)
    last = 199 - ids.flip(1).argmax(1)
    right_and_wrong([last, ids.argmax(1)], [ids.argmin(1)], lambda x: x.argmax(1), ids.float())
    large = 2**60 + torch.arange(6).view(1, 6)
    right_and_wrong([torch.tensor([5])], [torch.tensor([4])], lambda x: x.argmax(1), large)


def test_an_unsorted_topk_may_come_in_any_order(torch):
    x, reference = torch.randn(32, 64), lambda x: x.exp().topk(4, sorted=False)
    values, at = x.exp().topk(4)
    wrong = [(values, at.flip(1)), tuple(own[:, 1:] for own in x.exp().topk(5))]
    right_and_wrong([(values, at), (values.flip(1), at.flip(1))], wrong, reference, x)


STEPS = {
    "floor": lambda x: (x * 3.3).floor() * 0.5,
    "a cast": lambda x: (x * 3.3).int(),
    "fake quantisation": lambda x: (x / 0.03).round() * 0.03,
    "remainder": lambda x: (x * 3.3) % 0.75,
    "a mask": lambda x: x.masked_fill(x.exp() < 1.3, 0),
    "a count": lambda x: (x * 3.3 > 1).sum(-1),
    "sign": lambda x: (x * 3.3 - 1).sign(),
    "argmax": lambda x: (x * 3.3).argmax(-1),
    "the first of a sort": lambda x: (x * 0.3).sort(descending=True).indices[:, :3],
}


@pytest.mark.parametrize("name", STEPS)
def test_each_kind_of_step_in_16_bits(torch, name):
    x, step = torch.randn(48, 40).bfloat16(), STEPS[name]
    y = step(x)
    right_and_wrong([y, step(x.double()).to(y.dtype)], [step(x * 1.2 + 0.1 * x.roll(1, 1))], step, x)


def test_and_in_numpy():
    def layer(x, weight, divide=np.divide):
        scale = np.abs(x).max(1, keepdims=True) / 127
        y = np.round(divide(x, scale)).astype(np.int8).astype(np.int32) @ weight * scale
        return y.astype(np.float32), np.argsort(-y, axis=1)[:, :2]

    random = np.random.default_rng(0)
    x = random.integers(-50, 51, (64, 64)).astype(np.float32) * np.float32(0.37)
    weight = random.integers(-9, 9, (64, 96), np.int32)
    one, other = layer(x, weight), layer(x, weight, lambda x, scale: x * (1 / scale))
    assert not np.array_equal(one[0], other[0])
    right_and_wrong(
        [one, other], [(other[0], other[1][:, ::-1]), (other[0] * 1.001, other[1])], layer, x, weight
    )


def test_python_may_branch_on_a_near_tie_and_not_on_a_clear_case(torch):
    def branching(x, limit):
        return x * 2 if x.square().sum() > limit else x * 3

    x = torch.randn(32, 32)
    total = x.double().square().sum().float()
    right_and_wrong([x * 2, x * 3], [x * 2.5], branching, x, total)
    right_and_wrong([x * 2], [x * 3], branching, x, total * 0.999)


def test_a_shape_may_hang_on_a_near_tie(torch):
    x, reference = torch.randn(4000).bfloat16(), lambda x: x[x * 0.3 > 0.2]
    own, exact = reference(x), reference(x.double()).bfloat16()
    assert own.shape != exact.shape
    right_and_wrong([own, exact], [x[x > 0.7]], reference, x)


def test_choices_that_cannot_be_followed_give_no_pass(torch):
    def permuted(rows, ids):
        return rows[ids.argsort()]

    rows, ids = torch.randn(2048, 8), torch.randint(2, (2048,))
    shuffled = rows[(ids + torch.rand(2048) / 2).argsort()]
    assert statuses([shuffled, torch.randn(2048, 8)], permuted, rows, ids) == ["INCONCLUSIVE"] * 2


KINKS = {
    "relu": lambda x: x.relu(),
    "a clamp": lambda x: x.clamp(0, 1),
    "where": lambda x: x.where(x > 0, 0.01 * x),
    "a mask": lambda x: x * (x > 0),
    "masked_fill": lambda x: x.masked_fill(x < 0, 0),
}


@pytest.mark.parametrize("name", KINKS)
def test_a_kernel_may_be_on_the_other_side_of_a_kink(torch, name):
    def reference(a, b):
        return KINKS[name](a * 0.3 + b * 0.7 + a * b)

    a, b = torch.randn(2, 256, 256).bfloat16()
    y = reference(a, b)
    right_and_wrong(
        [y, reference(a.float(), b.float()).bfloat16()], [y * 1.01, y.clamp(min=0.01)], reference, a, b
    )


def test_a_choice_that_later_ones_hang_on(torch):
    def grouped(logits):
        scores = logits.float().sigmoid()
        groups = scores.view(64, 8, -1).amax(-1).topk(3, sorted=False).indices
        is_open = torch.zeros(64, 8).scatter_(1, groups, 1).repeat_interleave(8, 1)
        return (scores * is_open).topk(4, sorted=False).indices

    x = (torch.randn(64, 64) * 4).round() / 4
    other = 63 - grouped(x.flip(1))
    right_and_wrong([other], [x.topk(4).indices], grouped, x)


def test_an_order_may_be_given_as_its_inverse(torch):
    def permuted(rows, ids):
        return rows[order := ids.argsort()], order.argsort()

    rows, ids = torch.randn(128, 8), torch.randint(4, (128,))
    other = permuted(rows, ids + torch.rand(128) / 2)
    right_and_wrong([other], [(other[0], permuted(rows, ids)[1])], permuted, rows, ids)


def test_the_largest_of_a_scaled_row_is_no_overflow(torch):
    def product(x, weight):
        return (x / (x.abs().amax(-1, keepdim=True) / 448)).to(torch.float8_e4m3fn).float() @ weight

    x, weight = torch.randn(2, 64, 64)
    rows = (product(x, weight).index_fill(0, torch.tensor([row]), torch.nan) for row in range(8))
    right_and_wrong([product(x, weight)], list(rows), product, x, weight)
