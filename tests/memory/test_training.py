"""When rounds end, and which one is kept."""

from types import SimpleNamespace

import pytest
import torch

from unsee import Figure
from unsee.memory import training
from unsee.memory.exam import Result
from unsee.memory.settings import Settings
from unsee.progress import silent


class Counting:
    """Its whole state is the number of rounds that it has trained."""

    first_round = rounds = 0

    def train_round(self, number, progress, leaking):
        self.rounds = number + 1

    def state(self):
        return {"rounds": torch.tensor(self.rounds)}

    def load(self, state):
        self.rounds = int(state["rounds"])

    memories = updates = residues = state


@pytest.mark.parametrize(
    ("converges", "leaking", "recalled", "rounds", "kept"),
    [
        (True, [], [50, 90], 2, 2),
        (True, [], [50, 52], 2, 2),
        (True, [], [50, 70, 60], 3, 2),
        (True, ["panda"], [50, 50, 40, 45], 4, 1),
        (False, [], [50, 52, 40, 60], 4, 4),
    ],
)
def test_rounds_end_at_the_goals_or_when_more_cannot_help(monkeypatch, converges, leaking, recalled, rounds, kept):
    method = Counting()
    method.converges = converges
    figures = [Figure(key="k", label="l", before=100, after=count, total=100, at_least=0.9) for count in recalled]
    exam = SimpleNamespace(sit=lambda *_: Result([figures.pop(0)], [], leaking))
    monkeypatch.setattr(training, "Exam", lambda *_, **__: exam)
    monkeypatch.setitem(training._METHODS, "redirect", lambda *_: method)
    model = SimpleNamespace(network=torch.nn.Identity(), device="cpu")
    trained = training.train(model, None, Settings(), 0, None, lambda _: None, silent)
    assert (trained.rounds, method.rounds) == (rounds, kept)
