from pathlib import Path

import numpy as np
import pytest

from unsee.concepts.detector.target import Target
from unsee.data.boxes.annotations import Annotated
from unsee.data.detections import Detections
from unsee.data.photos import Photo
from unsee.eval.detection import average_precisions, grounded, is_referring, u_score

HERE, THERE = [0, 0, 10, 10], [50, 50, 60, 60]


def boxes(*rows):
    labels, scores, corners = zip(*rows, strict=True) if rows else ((), (), ())
    return Detections("x", labels, np.array(scores, float), np.array(corners, float).reshape(-1, 4))


def truth(*rows, crowds=(), caption=None):
    return Annotated(Photo(Path("x")), boxes(*rows), boxes(*crowds), caption)


def test_a_false_positive_on_a_photo_with_no_boxes_counts_and_a_class_with_none_is_left_out():
    wanted, right = [truth(("dog", 1, HERE)), truth()], boxes(("dog", 0.5, HERE), ("cat", 0.9, HERE))
    assert average_precisions([right, boxes()], wanted, ["dog", "cat"]) == {"dog": pytest.approx(100)}
    assert average_precisions([right, boxes(("dog", 0.9, HERE))], wanted, ["dog"]) == {"dog": pytest.approx(50)}


def test_a_box_in_a_crowd_is_not_held_against_a_detector():
    found = [boxes(("dog", 0.5, HERE), ("dog", 0.9, THERE))]
    assert average_precisions(found, [truth(("dog", 1, HERE), crowds=[("dog", 1, THERE)])], ["dog"])["dog"] > 99


def test_lowering_every_score_changes_nothing():
    assert average_precisions([boxes(("dog", 1e-9, HERE))], [truth(("dog", 1, HERE))], ["dog"])["dog"] > 99


def test_a_phrase_is_grounded_by_its_top_box_alone():
    found = boxes(("a dog", 0.2, HERE), ("a dog", 0.3, THERE), ("a cat", 0.01, [0, 0, 10, 19]))
    assert grounded(found, boxes(("a dog", 1, HERE), ("a cat", 1, HERE))) == {"a dog": False, "a cat": True}


def test_a_referring_expression_is_a_whole_caption_with_one_box():
    assert is_referring(truth(("the left dog", 1, HERE), caption="The left dog."))
    assert not is_referring(truth(("dog", 1, HERE), caption="A dog sleeps."))


def test_the_u_score_needs_both_forgetting_and_keeping():
    assert u_score(58.0, 17.8, 16.6) == pytest.approx(23.5, abs=0.05)
    assert u_score(58, 58, 20) == u_score(58, 0, 0) == 0


def test_a_class_is_matched_whole_and_a_phrase_by_its_words():
    dog = Target("dog", ("dog",), synonyms=("puppy",), rivals=("hot dog",))
    assert [dog.covers(label) for label in ("Dogs", "hot dog", "dogwood")] == [True, False, False]
    assert [dog.covers(phrase, is_phrase=True) for phrase in ("a wet puppy", "a hot dog")] == [True, False]
