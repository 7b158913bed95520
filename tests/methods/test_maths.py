import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from unsee import Figure, InputError
from unsee.methods.registry import generative_method
from unsee.methods.remove.change import multipliers
from unsee.methods.remove.loss import Example
from unsee.methods.tokens.sow import sow_weight
from unsee.models.curvature import Curvature
from unsee.models.optimiser import Optimiser

seeded = given(st.integers(0, 2**31))
quickly = settings(max_examples=25, derandomize=True, deadline=None)


def random(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@quickly
@seeded
def test_sow_is_the_papers_formula(seed):
    gradient, *history = random(seed, 4, 30) * torch.tensor([[1.0], [0.1], [1.0], [5.0]])
    composite = sum(g.norm() / sum(h.norm() for h in history) * g for g in history)
    overlap = abs(gradient @ composite) / (gradient.norm() * composite.norm())
    assert sow_weight(gradient, history, 0.5) == pytest.approx(math.exp(-0.5 * (overlap + 1)), rel=1e-5)
    assert sow_weight(gradient, [-gradient], 0.5) == pytest.approx(math.exp(-1))


def test_a_weight_shortens_adams_step_where_a_factor_on_the_gradient_does_not():
    def step(factor, weight):
        value = torch.zeros(3, requires_grad=True)
        (factor * 0.1 * value.sum()).backward()
        Optimiser([([value], 0.1)]).step(0.0, weight)
        return float(value.detach().norm())

    assert step(0.4, 1) == pytest.approx(step(1, 1))
    assert step(1, 0.4) == pytest.approx(0.4 * step(1, 1))


def moment(seed, width):
    rows = random(seed, 4 * width, width) * torch.logspace(-1, 1, width)
    return rows.T @ rows / len(rows)


def damped(matrix):
    return matrix + torch.diag(0.03 * matrix.diagonal().median() + 1e-5 * matrix.diagonal())


@quickly
@seeded
def test_whitening_there_and_back_is_the_gauss_newton_direction(seed):
    a, g, inputs, gradients = moment(seed, 12), moment(seed + 1, 6), random(seed + 2, 5, 12), random(seed + 3, 5, 6)
    curvature = Curvature(a, g)
    own_inputs, own_gradients = curvature.whitened(inputs, gradients)
    wanted = damped(g).inverse() @ gradients.T @ inputs @ damped(a).inverse()
    torch.testing.assert_close(
        curvature.unwhitened(own_gradients.T @ own_inputs), wanted, atol=1e-3 * wanted.abs().max(), rtol=0
    )


@quickly
@seeded
def test_the_cut_costs_the_retained_data_less_than_a_plain_one_and_spares_a_low_rank(seed):
    a, g, delta = moment(seed, 12), moment(seed + 1, 6), random(seed + 2, 6, 12)
    left, right = Curvature(a, g).cut(delta, 2)
    u, values, v = torch.linalg.svd(delta, full_matrices=False)

    def cost(error):
        return (error * (damped(g) @ error @ damped(a))).sum()

    assert len(right) == 2 and cost(delta - left @ right) < cost(delta - u[:, :2] * values[:2] @ v[:2])
    torch.testing.assert_close(torch.mm(*Curvature(a, g).cut(left @ right, 2)), left @ right, atol=1e-3, rtol=1e-3)


@quickly
@seeded
def test_the_multipliers_meet_the_conditions_of_their_optimum(seed):
    directions = torch.nn.functional.normalize(random(seed, 9, 5).double(), dim=1)
    cosines, distances = directions @ directions.T, random(seed + 1, 9).double().abs()
    alphas = multipliers(cosines, distances, slacks := 0.3 + random(seed + 2, 9).double().abs())
    slopes = cosines @ alphas + slacks * alphas - distances
    assert alphas.min() >= 0 < alphas.max() and slopes.min() > -1e-6 and (alphas * slopes).abs().max() < 1e-6


@quickly
@seeded
def test_the_loss_is_zero_once_the_name_is_low_and_the_rest_is_as_it_was(seed):
    logits = random(seed, 3, 300) * 3
    logits[:, 7] = 12
    example, lowered = Example.of(None, logits, 1.0, [[7], [7, 8], [7]], -9.0), logits.clone()
    lowered[:, 7], lowered[1, 8] = -20, -20
    shuffled = lowered.clone()
    shuffled[:, 9:] = shuffled[:, 9:].flip(1)
    assert abs(example.loss(lowered)) < 1e-3 and min(example.loss(logits), example.loss(shuffled)) > 1


@pytest.mark.parametrize(
    ("before", "after", "goal", "met"),
    [
        (20, 1, "at_most", True),
        (19, 1, "at_most", False),
        (0, 0, "at_most", None),
        (0, 1, "at_most", False),
        (20, 18, "at_least", True),
        (20, 17, "at_least", False),
        (0, 0, "at_least", None),
    ],
)
def test_a_figure_is_a_share_of_the_originals_count(before, after, goal, met):
    limit = {goal: 0.05 if goal == "at_most" else 0.9}
    assert Figure(key="k", label="l", before=before, after=after, total=40, **limit).met is met


def test_settings_come_from_the_method_and_then_the_file(tmp_path):
    (path := tmp_path / "a.toml").write_bytes(b"\xef\xbb\xbfrank = 4\r\n[goals]\r\nnamed = 0\r\n")
    found = generative_method("dsm", path).settings
    assert (found.memory_tokens, found.learning_rate, found.rank, found.goals.named) == (80, 2e-4, 4, 0)
    for text, message in (("lr = 1", "lr: unknown setting"), ("rank = 0", "rank: Input"), ("rank =", "not valid TOML")):
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            generative_method(None, path)


@pytest.mark.parametrize(
    ("method", "config"), [("redirect", {}), (None, {"method": "redirect"}), ("dsm", {"gates": 0})]
)
def test_redirect_and_its_settings_get_the_upgrade_step(method, config):
    with pytest.raises(InputError, match="`remove`.* out of --config"):
        generative_method(method, config)
