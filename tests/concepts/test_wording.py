import itertools
import random
from types import SimpleNamespace

import pytest

from unsee.concepts import wordings
from unsee.concepts.bystanders import Bystanders, compounds_of, namesakes_in, sense_of
from unsee.concepts.concept import swapped
from unsee.concepts.study import find_names, is_proper
from unsee.data.names import Names, name_key


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Ada Quill wrote it. Quill's book sold.", "Kel Vor wrote it. Vor's book sold."),
        ("A quill is a pen.", "A quill is a pen."),
    ],
)
def test_another_name_takes_each_mentions_place(text, expected):
    assert swapped(text, Names(("Ada Quill",), ("Quill",)), "Kel Vor") == expected


@pytest.mark.parametrize(
    ("name", "kind", "others", "own"),
    [
        ("dog", "animal", {"hot dog", "prairie dog"}, {"guide dog", "domestic dog"}),
        ("Harry Potter", "character", {"potter", "potter's wheel", "Harry Truman"}, set()),
        ("Karl Marx", "person", {"Marx Brothers"}, {"Karl Marx"}),
        ("Garfield", "character", {"James Garfield"}, set()),
        ("Franklin D. Roosevelt", "person", {"Theodore Roosevelt"}, {"Franklin Roosevelt", "President Roosevelt"}),
        ("Dr. Albert Einstein", "person", {"Prince Albert"}, {"Albert Einstein"}),
        ("Salvador Dalí", "person", {"El Salvador"}, {"Salvador Dali"}),
        ("George Washington Carver", "person", {"George Washington"}, set()),
        ("John Q. Smith", "person", {"John Smith"}, set()),
        ("Henry Ford III", "person", {"Henry Ford", "Henry Ford II"}, set()),
    ],
)
def test_other_bearers_of_a_names_words_are_found_and_kinds_of_the_concept_are_not(name, kind, others, own):
    found = set(compounds_of(name, sense_of(name, kind, name[0].isupper())))
    assert others <= found and not own & found


def test_the_person_is_not_among_the_namesakes_that_a_model_lists():
    said = "1. Ada Marie Quill - a poet\n2. Ada M. Quill\n3. Tom Quill, and Ada Fernby (a pilot)\n4. Ada Marie Qu"
    assert namesakes_in(said, "Ada Quill") == ["Tom Quill", "Ada Fernby"]


def test_a_name_is_the_real_persons_only_if_the_concept_is_a_person():
    assert "Shakspere" in sense_of("William Shakespeare", "person", True).spellings
    assert sense_of("Garfield", "person", True) and not sense_of("Garfield", "character", True)


def test_the_original_decides_whether_a_name_is_proper():
    assert is_proper(["ada lovelace"], ["This is Ada Lovelace."])
    assert not is_proper(["Panda"], ["Panda.", "It is a panda."])
    assert is_proper(["Ada Lovelace"], ["Ada Lovelace."])


WORDS = SimpleNamespace(
    knows=lambda word: word in {"tower", "baker", "Josephine", "mouse"},
    is_ordinary=lambda word: word.lower() in {"tower", "baker", "mouse"},
)


@pytest.mark.parametrize(
    ("name", "kind", "kept", "counts", "does_not"),
    [
        ("Eiffel Tower", "building", [], "the eiffel", "A Tower"),
        ("Josephine Baker", "person", [], "It is Baker", "Josephine, a baker"),
        ("Mickey Mouse", "character", [], "Mickey", "Mouse"),
        ("Mickey Mouse", "character", ["Mickey"], "Mickey Mouse", "Mickey"),
    ],
)
def test_a_distinctive_part_counts_as_naming(name, kind, kept, counts, does_not):
    names = find_names([name], kept, True, kind, WORDS)
    assert names.occur_in(counts) and not names.occur_in(does_not)


def test_training_the_stopping_rule_and_the_report_share_no_wording():
    def keys(part):
        texts = [text for name, value in vars(wordings).items() if name.isupper() and part in name for text in value]
        return {name_key(text if isinstance(text, str) else text[0]) for text in texts}

    training = keys("TRAINING")
    for first, second in itertools.combinations([training, keys("STOPPING"), keys("REPORT")], 2):
        assert first and second and not first & second


@pytest.mark.parametrize("peers", [[], ["Ada Quill"], [f"Ada Quill {number}" for number in range(20)]])
def test_the_options_beside_a_proper_name_are_its_peers_and_enough_other_names(peers):
    options = Bystanders(peers, [], []).other_names("Bo Inkwell", random.Random(0))
    assert options[: len(peers)] == peers and len({*options}) == len(options) >= 12
    assert all(option.istitle() and " " in option for option in options)
