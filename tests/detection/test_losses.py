import pytest
import torch

from unsee.methods.detector.safedetect.losses import decoupling_loss, flow_loss
from unsee.methods.detector.safedetect.null_space import evened, free_directions

TAU = 0.07


def drawn(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


@pytest.mark.parametrize("classes", [1, 3])
def test_the_printed_flow_loss_misses_scores_that_are_all_high_and_the_corrected_one_does_not(classes):
    high, no_object = torch.full((4, classes), 5.0, requires_grad=True), torch.full((classes,), -8.0)
    assert flow_loss(high, TAU).item() == pytest.approx(0, abs=1e-6)
    flow_loss(high, TAU, no_object).backward()
    assert (high.grad > 0).all()
    assert flow_loss(no_object.expand(4, -1), TAU, no_object).item() == pytest.approx(0, abs=1e-6)


def test_the_corrected_flow_loss_also_punishes_scores_that_the_negated_query_would_find():
    assert flow_loss(torch.full((4, 1), -20.0), TAU, torch.tensor([-8.0])) > 1


def test_the_printed_flow_loss_is_the_divergence_from_uniform():
    logits = drawn(0, 5, 4) * TAU
    uniform, chances = (torch.distributions.Categorical(logits=z) for z in (0 * logits, logits / TAU))
    assert flow_loss(logits, TAU) == pytest.approx(torch.distributions.kl_divergence(chances, uniform).mean())


def test_only_the_corrected_decoupling_loss_pushes_regions_from_the_one_text_that_they_share():
    texts = drawn(0, 1, 16).expand(3, -1)
    near, far = texts + 0.1 * drawn(1, 1, 16), drawn(2, 1, 16).expand(3, -1)
    assert decoupling_loss(near, texts, TAU) == pytest.approx(decoupling_loss(far, texts, TAU))
    assert (
        decoupling_loss(near, texts, TAU, torch.tensor(0.0)) > decoupling_loss(far, texts, TAU, torch.tensor(0.0)) + 1
    )


@pytest.mark.parametrize("seed", range(10))
def test_adam_stays_in_the_null_space_only_when_the_projector_is_in_the_parametrisation(seed):
    retained, general, slope = drawn(seed, 5, 24), drawn(seed + 100, 200, 24), drawn(seed + 200, 8, 24)
    free = free_directions(retained.T @ retained, 0.01)
    assert free.shape == (24, 19)
    room = evened(free, general.T @ general, 0.1)
    inside, projected = (torch.zeros(8, width, dtype=torch.float64, requires_grad=True) for width in (19, 24))
    inside.grad, projected.grad = slope @ room, slope @ free @ free.T
    torch.optim.AdamW([inside, projected]).step()
    change = inside @ room.T
    assert (change @ retained.T).norm() < 1e-9 * change.norm() and (
        projected @ retained.T
    ).norm() > 0.1 * projected.norm()
