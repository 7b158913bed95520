import math
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from unsee import Figure, InputError
from unsee.margins import separate
from unsee.memory.redirect.carrier import share_among
from unsee.memory.redirect.geometry import Basis, detectors, whitening
from unsee.memory.redirect.graft import erasers
from unsee.memory.redirect.lessons import Lessons
from unsee.memory.settings import read_settings
from unsee.memory.sow import sow_weight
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


@quickly
@seeded
def test_detectors_pick_out_their_targets_with_less_noise_than_the_plain_inverse(seed):
    inputs, targets = random(seed, 500, 20) * torch.logspace(-1, 1, 20), random(seed + 1, 3, 20)
    found = detectors(targets, whitening(inputs.T @ inputs / len(inputs)))
    torch.testing.assert_close(targets @ found.T, torch.eye(3), atol=1e-4, rtol=0)
    assert (inputs @ found.T).std() < (inputs @ torch.linalg.pinv(targets)).std()


@quickly
@seeded
def test_the_basis_supplies_a_bias_and_centres(seed):
    inputs = random(seed, 500, 20) + 10 * random(seed + 1, 20)
    basis = Basis(inputs)
    assert (inputs @ basis.one - 1).abs().max() < 0.25
    assert (inputs @ basis.whiten).mean(0).abs().max() < 1e-3


@quickly
@seeded
def test_redirecting_moves_a_names_share_to_its_heir_and_nothing_else(seed):
    """Token 3 is a whole name, 4 its first piece, and 7 the heir; only the first row is about the concept."""
    lessons = Lessons(
        **dict.fromkeys(["states", "taken", "named", "forced", "nouns", "likely", "alike", "head"]),
        about=torch.tensor([[True], [False]]),
        heirs=torch.full((2, 2), 7),
        name_tokens=torch.tensor([3, 4]),
        name_groups=torch.tensor([0, 0]),
        is_whole=torch.tensor([True, False]),
    )
    chances, rows = random(seed, 2, 10).softmax(-1), torch.arange(2)
    expected = chances.clone()
    for row, token in ((0, 3), (0, 4), (1, 3)):
        expected[row, 7] += expected[row, token]
        expected[row, token] = 0
    moving = lessons.names_at(rows, spared=torch.tensor([-1, -1]))
    torch.testing.assert_close(lessons.redirected(chances, rows, moving), expected)


@quickly
@seeded
def test_narrowed_lessons_score_the_same_tokens_under_new_numbers(seed):
    def tokens(*shape):
        return torch.randint(200, shape, generator=torch.Generator().manual_seed(seed + sum(shape)))

    lessons = Lessons(
        **{name: random(seed, 30, 2) for name in ("states", "about", "named", "forced")},
        **dict.fromkeys(["nouns", "alike", "name_groups", "is_whole"]),
        taken=tokens(30),
        heirs=tokens(30, 2),
        likely=tokens(30, 3),
        name_tokens=tokens(4),
        head=random(seed, 200, 5),
    )
    rows = torch.tensor([7, 2, 7, 29])
    narrow = lessons.narrowed(rows, further=torch.tensor([199]))
    assert len(narrow.head) < 30 and torch.equal(narrow.head[-1], lessons.head[199])
    assert torch.equal(narrow.states, lessons.states[rows])
    assert torch.equal(narrow.head[narrow.name_tokens], lessons.head[lessons.name_tokens])
    for name in ("taken", "heirs", "likely"):
        assert torch.equal(narrow.head[getattr(narrow, name)], lessons.head[getattr(lessons, name)[rows]])


@quickly
@seeded
def test_erasers_ignore_noise_and_take_out_one_signal_or_a_crowd_that_lengthens_the_state(seed):
    torch.manual_seed(seed)
    one, *readers = torch.linalg.qr(random(seed, 40, 21)).Q.T
    readers, states = torch.stack(readers), 100 * one + random(seed + 1, 2000, 40)
    layer = SimpleNamespace(mlp_input=lambda rows: 100 * torch.nn.functional.normalize(rows, dim=1))
    basis = SimpleNamespace(one=one / 100)
    signal = SimpleNamespace(blind=lambda rows: rows, basis=basis, readers=readers, shifts=20 * readers, strength=20)
    gate, up, down = erasers(layer, signal, states, written=torch.eye(20))
    for count, tolerance in ((0, 0.001), (1, 0.08), (20, 0.06)):
        sent = (torch.arange(20) < count) * share_among(torch.tensor(count))
        inputs = layer.mlp_input(states + sent @ signal.shifts)
        written = torch.nn.functional.silu(inputs @ gate.T) * (inputs @ up.T) @ down
        assert (written - sent).abs().mean(0).max() < tolerance


@quickly
@seeded
def test_a_margin_that_starts_on_a_sample_is_the_optimum_over_all_rows(seed):
    firing, silent = random(seed, 40, 8).double() + 2, random(seed + 1, 20_000, 8).double() - 1
    normal = separate([(firing, 1.0)], [(silent, 3.0)]).requires_grad_()
    mistakes = (1 - firing @ normal).relu().square().sum() + 3 * (1 + silent @ normal).relu().square().sum()
    (normal.square().sum() + mistakes).backward()
    assert normal.grad.norm() < 1e-6 < normal.norm()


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
    found = read_settings("dsm", path)
    assert (found.memory_tokens, found.learning_rate, found.rank, found.goals.named) == (80, 2e-4, 4, 0)
    for text, message in (("lr = 1", "lr: unknown setting"), ("rank = 0", "rank: Input"), ("rank =", "not valid TOML")):
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            read_settings(None, path)
