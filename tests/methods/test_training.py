"""When rounds end, and which one is kept."""

from types import SimpleNamespace

import pytest
import torch

from unsee import Figure
from unsee.methods.base import Task
from unsee.methods.registry import generative_method
from unsee.methods.tokens import training
from unsee.progress import silent


class Counting:
    """Its whole state is the number of rounds that it has trained."""

    first_round = rounds = 0

    def train_round(self, number, progress):
        self.rounds = number + 1

    def state(self):
        return {"rounds": torch.tensor(self.rounds)}

    def load(self, state):
        self.rounds = int(state["rounds"])

    memories = updates = state


@pytest.mark.parametrize(
    ("recalled", "rounds", "kept"), [([50, 90], 2, 2), ([50, 50, 40, 45], 4, 1), ([50, 52, 40, 60], 4, 4)]
)
def test_rounds_end_at_the_goals_or_else_the_best_is_kept(monkeypatch, recalled, rounds, kept):
    trainer = Counting()
    figures = [Figure(key="k", label="l", before=100, after=count, total=100, at_least=0.9) for count in recalled]
    monkeypatch.setattr(training, "StoppingRule", lambda *_: SimpleNamespace(check=lambda *_: [figures.pop(0)]))
    model, task = SimpleNamespace(network=torch.nn.Identity(), device="cpu"), Task([], {}, None, "")
    trained = training.train(
        lambda *_: trainer, model, None, task, generative_method("dsm", {"rounds": 4}).settings, silent
    )
    assert (trained.rounds, trainer.rounds) == (rounds, kept)
