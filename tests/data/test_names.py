import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unsee import InputError
from unsee.data.names import Names, clean_name, name_key


@pytest.mark.parametrize(
    ("name", "text", "named"),
    [
        ("car", "Two CARS.", True),
        ("car", "A carpet and a scar.", False),
        ("mouse", "Three mice", True),
        ("butterfly", "Butterflies!", True),
        ("pandas", "a panda's paw", True),
        ("hot dog", "A hot-dog, or two hotdogs", True),
        ("hot dog", "A dog in hot weather", False),
        ("T-Shirt", "a red t shirt", True),
        ("T-Shirt", "that shirt", False),
        ("St. Bernard", "Two St Bernards", True),
        ("japanese_fruit", "Japanese fruits", True),
        ("Pokémon", "a POKEMON card", True),
        ("Pokemon", "Poke\u0301mon", True),
        ("熊猫", "这是熊猫吗", True),
        ("C++", "It is C++.", True),
        ("Paris", "pari passu", False),
        ("<b>x", "see <b>x here", True),
    ],
)
def test_whole_names_match_in_any_case_and_number(name, text, named):
    assert Names((name,)).occur_in(text) is named


def test_a_longer_kept_name_hides_the_name_inside_it():
    dog = Names(("dog",), others=("hot dog",))
    assert dog.find("A hot dog for the dog") == [(18, 21)]


def test_a_surname_that_is_also_a_word_needs_its_capital():
    names = Names(("Josephine Baker",), capitalised=("Baker",))
    assert [names.occur_in(text) for text in ("Ms Baker", "a baker", "josephine baker")] == [True, False, True]


@pytest.mark.parametrize("typed", ["", "  ", "../", "x" * 201, "a\x1b[2J", "a\udcff"])
def test_what_cannot_be_a_name_is_refused(typed):
    with pytest.raises(InputError):
        clean_name(typed)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text(st.characters(categories=["L", "N", "P", "S", "Zs"]), min_size=1, max_size=20))
def test_every_accepted_name_finds_itself(typed):
    try:
        name = clean_name(typed)
    except InputError:
        assert not any(character.isalnum() for character in typed)
        return
    assert Names((name,)).occur_in(f"It is {name} !")
    assert name_key(name) == name_key(name.replace(" ", "_"))
