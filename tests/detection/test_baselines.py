"""What sets each of SafeDetect's baselines apart, on a detector whose logits are its parameters."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from unsee.methods.detector.baselines.batches import LabelledPrediction, Step, TrainingBatch
from unsee.methods.detector.baselines.surgery import bargained, rectified
from unsee.methods.registry import detector_method
from unsee.models.detectors.base import Prediction

BOXES = torch.tensor([[0.0, 0, 10, 10], [20, 20, 30, 30], [40, 40, 50, 50]])
CONCEPT, OTHER = (0, 0), (1, 1)  # a region and a query, on the photo to forget


def batch(shown, retained, regions):
    def mask(logits, asked, row):
        seen = Prediction(logits, BOXES, regions, torch.eye(3)[:2], torch.zeros(3, 1), torch.ones(3, 1))
        return LabelledPrediction(seen, [asked], BOXES[[row]], torch.tensor([asked]), (50, 50))

    return TrainingBatch(mask(shown, 0, 0), mask(shown, 1, 1), mask(retained, 1, 2))


class Toy:
    """`shared` adds to the logits of both photos."""

    def __init__(self, name):
        self.shown = torch.tensor([[0.5, -2], [-2, 0.5], [-3, -2]], requires_grad=True)
        self.retained = torch.tensor([[-2, -2], [-2, -2], [-2, 0.5]], requires_grad=True)
        self.regions = (torch.eye(3) + 0.5).requires_grad_()
        self.parameters = [self.shown, self.retained, self.regions]
        self.before = batch(*(parameter.detach().clone() for parameter in self.parameters))
        self.method = detector_method(name)
        self.method.start(self.parameters, 0)

    def gradient(self, number=50):
        return self.method.gradient(Step(number, batch(*self.parameters), self.before))

    def settled(self):
        return [self.gradient(number) for number in range(6)][-1]


def test_ga_lowers_the_concept_and_raises_what_is_retained():
    shown, retained, _ = Toy("ga").gradient()
    assert shown[CONCEPT] > 0 > retained[2, 1] and shown[OTHER] == 0


def test_graddiff_ascends_half_as_hard():
    half, whole = Toy("graddiff").gradient(), Toy("ga").gradient()
    assert torch.allclose(2 * half[0], whole[0]) and torch.equal(half[1], whole[1])


def test_npo_prefers_the_photos_other_boxes_and_fades():
    toy = Toy("npo")
    first = toy.gradient()[0]
    toy.shown.data[CONCEPT] = -15
    assert first[CONCEPT] > 0 > first[OTHER] and 0 <= toy.gradient()[0][CONCEPT] < first[CONCEPT] / 100


def test_multidelete_freezes_what_the_retained_photos_need():
    shown, retained, _ = Toy("multidelete").settled()
    assert shown[CONCEPT] > 0 and not retained.any() and Toy("ga").gradient()[1].any()


def test_salun_relabels_the_box_and_trains_the_salient_half():
    toy = Toy("salun")
    shown, retained, _ = toy.settled()
    assert shown[CONCEPT] > 0 and (shown != 0).sum() == 1
    toy.method.masks = [torch.ones_like(mask) for mask in toy.method.masks]
    assert toy.gradient()[0][0, 1] < 0 and retained[2, 1] < 0


def test_influence_takes_one_step_that_is_short_where_retention_is_curved():
    toy = Toy("influence")
    assert not any(part.any() for part in toy.settled())
    toy.method.on_forgetting[1][:] = toy.method.on_forgetting[0][CONCEPT]
    toy.method.finish()
    moved = toy.before.retain.seen.logits - toy.retained
    assert toy.shown[CONCEPT] < 0.5 and 0 < moved[2, 1] < moved[0, 0] / 10


def test_gdr_gma_stops_forgetting_when_the_retain_loss_rises():
    toy = Toy("gdr-gma")
    calm = toy.gradient()
    toy.retained.data[2, 1] = -3
    alarmed = toy.gradient()
    assert calm[0][CONCEPT] > 1000 * alarmed[0][CONCEPT] >= 0 and alarmed[1][2, 1] < calm[1][2, 1] < 0


def test_munba_gives_both_players_an_equal_share():
    shown, retained, _ = Toy("munba").gradient()
    assert shown.norm() == pytest.approx(1) and retained.norm() == pytest.approx(1)


def test_cliperase_turns_the_region_from_its_text_and_holds_the_others():
    toy = Toy("cliperase")
    shown, _, regions = toy.gradient()
    assert regions[0, 0] > 0 and not shown.any() and regions[1].abs().max() < 1e-4
    toy.regions.data[1, 0] += 1
    assert toy.gradient()[2][1, 0] > 0.01


def test_cagul_edits_the_least_attended_regions_alone():
    shown = Toy("cagul").gradient()[0]
    assert shown[2, 0] < 0 and (shown != 0).sum() == 1 and not detector_method("cagul").edits_text


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 10**6))
def test_the_two_reconciliations_meet_their_definitions(seed):
    pair = torch.randn(2, 8, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    weights, own = bargained(pair), rectified(*pair)
    assert torch.allclose(pair @ pair.T @ weights, 1 / weights)
    assert float(own @ pair[1]) == pytest.approx(max(0, float(pair[0] @ pair[1])), abs=1e-9)
