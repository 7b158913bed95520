"""How memories join, and how they are stored."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from unsee.errors import InputError
from unsee.memory.tokens import Memory, joined


@settings(derandomize=True, max_examples=20, deadline=None)
@given(st.permutations(range(4)), st.integers(0, 1000))
def test_memories_on_a_carrier_join_into_one_token_in_any_order(order, seed):
    carrier, *marks = torch.randn(5, 1, 8, generator=torch.Generator().manual_seed(seed))
    together = joined([Memory(carrier + marks[number], "first_turn", carrier) for number in order])
    torch.testing.assert_close(together.tokens, carrier + sum(marks))


def test_memories_without_a_carrier_follow_one_another():
    first, second = Memory(torch.zeros(2, 3), "start"), Memory(torch.ones(1, 3), "start")
    assert joined([first, second]).tokens[:, 0].tolist() == [0, 0, 1]


def test_a_stored_memory_keeps_its_carrier_and_opens_for_its_release_alone():
    stored = Memory(torch.ones(1, 3), "first_turn", torch.full((1, 3), 2.0)).to_bytes("abc")
    found = Memory.from_bytes(stored, "abc")
    assert (found.tokens.tolist(), found.position, found.carrier.tolist()) == ([[1, 1, 1]], "first_turn", [[2, 2, 2]])
    with pytest.raises(InputError, match="another release"):
        Memory.from_bytes(stored, "abd")
