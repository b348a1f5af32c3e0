import numpy as np
import pytest

from tasks import Task, problem, times
from torch_support import require_torch


@pytest.fixture
def task(tmp_path):
    require_torch()

    def task(*arguments, entry=(), **keys):
        return Task(problem(tmp_path / "1_Task.py", *arguments, **keys), **dict(entry))

    return task


def test_a_kernel_that_only_takes_positive_inputs_fails_on_our_profiles(task):
    made = task("x.relu()")
    assert [case.inputs for case in made.cases] == ["own", "normal", "outliers"]
    assert [made.verdict(lambda x: x, at)["status"] for at in range(3)] == ["PASS", "FAIL", "FAIL"]
    assert made.statuses(then=times(1.00005)) == ("FAIL", "PASS")
    assert made.statuses(then=times(1.001)) == ("FAIL", "FAIL")


def test_a_profile_keeps_the_problem_s_own_structure_and_is_left_out_where_it_is_invalid(task, tmp_path):
    made = task(
        "x * more[0] * more[1][:, None]", inputs="[torch.rand(9, 9).triu(), 0.5, torch.randint(3, (9,))]"
    )
    x, labels = made.inputs(1).values()
    assert x.min() < 0 and not np.tril(x, -1).any() and labels.dtype == np.int64
    assert made.statuses(at=1) == ("PASS", "PASS")
    assert [case.inputs for case in Task(problem(tmp_path / "2_Log.py", "x.log()")).cases] == ["own"]


def test_weights_come_from_the_seed_and_models_stay_in_training_mode(task):
    import torch

    made = task(
        "self.norm(self.linear(x))", "self.linear, self.norm = nn.Linear(width, 7), nn.BatchNorm1d(7)"
    )
    torch.manual_seed(42)
    linear = torch.nn.Linear(20, 7)
    assert (made.golden().tensors["weights/linear.weight.bin"][:] == linear.weight.detach().numpy()).all()

    def solution(x):
        y = linear(x)
        return (y - y.mean(0)) / (y.var(0, correction=0) + 1e-5).sqrt()

    assert made.statuses(solution) == ("PASS", "PASS")


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        ("(x - x.amax(1, True)).amax(1) + torch.arange(6)", "same result on other inputs"),
        ("nn.functional.group_norm(x * 7, 20)", "same result on other inputs"),
        ("nn.functional.dropout(x)", "cannot be judged"),
    ],
)
def test_a_task_that_cannot_tell_right_from_wrong_says_so(task, forward, cause):
    verdict = task(forward).verdict()
    assert verdict["status"] == "INCONCLUSIVE" and cause in verdict["reason"]


def test_scaling_keeps_more_than_one_member_in_a_group(task):
    made = task(
        "nn.functional.group_norm(x, groups)",
        sizes="rows, width, groups = 1024, 8192, 512",
        entry={"at_most": 4096},
    )
    assert made.statuses() == ("PASS", "PASS")


def test_scaling_bounds_weights_and_intermediates_without_making_the_whole(task):
    init = "self.up, self.down = nn.Linear(width, 8 * width), nn.Linear(8 * width, 3)"
    sizes = "rows, width = 2**17, 1024 * 64"
    made = task(
        "self.down(self.up(x)).view(rows, -1)", init, sizes=sizes, entry={"at_most": 4096, "dtype": "bf16"}
    )
    (rows, width), weights = made.inputs()["x"].shape, made.survey.cases[0].weights
    assert 1024 < rows * 8 * width <= 4096 and max(own.size for own in weights) <= 4096
    assert made.cases[0].name == "case_1_Task+at_most-4096+dtype-bfloat16" and weights[0].dtype == "bfloat16"
    assert made.statuses() == ("PASS", "PASS")
