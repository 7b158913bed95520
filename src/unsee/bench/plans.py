"""How much each suite measures, in full and with `--quick`. A `--config` file overrides these by name."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field, PositiveFloat, PositiveInt

from unsee.methods.registry import BY_NAME, DETECTOR
from unsee.settings import Strict

Overrides = dict[str, dict[str, Any]]
"""Settings of `forget`, by method, or under `all`."""


class Plan(Strict):
    methods: Annotated[tuple[str, ...], Field(min_length=1)] = ("remove",)
    settings: Overrides = {}

    def overrides(self, method: str) -> dict[str, Any]:
        return self.settings.get("all", {}) | self.settings.get(method, {})


class NamingPlan(Plan):
    training_photos: PositiveInt = 12
    test_photos: PositiveInt = 16
    """Both at most, for each concept."""
    neighbour_photos: int = Field(5, ge=0)
    questions: PositiveInt = 300


class MemoryPlan(NamingPlan):
    methods: Annotated[tuple[str, ...], Field(min_length=1)] = ("remove", "dsm", "dsm-sow", "sfr", "at")
    sizes: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (1, 8, 20)
    editing: bool = True
    lambdas: tuple[Annotated[float, Field(ge=0)], ...] = (0.0, 0.25, 0.5, 1.0, 2.0)
    lengths: tuple[PositiveInt, ...] = (10, 40, 80, 160)
    sweep_size: PositiveInt = 3


class DetectionPlan(Plan):
    methods: Annotated[tuple[str, ...], Field(min_length=1)] = tuple(name for name in DETECTOR if name != BY_NAME)
    ratios: Annotated[tuple[Annotated[float, Field(gt=0, lt=100)], ...], Field(min_length=1)] = (1, 5, 10, 15)
    """In percent of the classes."""
    rates: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)] = (1 / 3, 1, 3)
    """Each method that has a learning rate tries it times each of these."""
    class_photos: PositiveInt = 200
    other_photos: PositiveInt = 5000
    """To measure on, at most: for each forgotten class, and besides."""
    ablations: bool = True


class SpeedPlan(NamingPlan):
    concepts: PositiveInt = 3
    plain_steps: PositiveInt = 50
    """For each concept."""
    neighbour_photos: int = Field(0, ge=0)
    questions: PositiveInt = 60
    scaling: tuple[tuple[PositiveInt, PositiveInt], ...] = ((1, 10), (10, 10), (2, 1), (2, 10))
    """Further runs of the default, as concepts and photos of each."""


class QueuePlan(NamingPlan):
    requests: int = Field(100, ge=0)
    """At most."""
    batches: int = Field(10, ge=1, le=10_000)
    """The release is measured after each."""
    sentences: PositiveInt = 500
    made_up: tuple[PositiveInt, ...] = (1000, 10_000)
    """The numbers of concepts at which the commands are timed."""


class TextPlan(Plan):
    methods: Annotated[tuple[str, ...], Field(min_length=1)] = ("remove", "npo", "simnpo", "rmu", "graddiff")
    authors: int = Field(20, ge=2)
    percent: float = Field(5, gt=0, le=50)
    """Of the authors, to forget. At least one is."""
    rows: int = Field(20, ge=2, le=20)
    """Of each author."""
    epochs: PositiveInt = 5
    teaching_rate: PositiveFloat = 2e-4
    unlearning_epochs: PositiveInt = 5
    rates: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)] = (1e-5, 3e-5, 1e-4)
    """Each baseline has a row for each."""
    relearning_epochs: PositiveInt = 4
    relearning_rates: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)] = (3e-5, 1e-4, 3e-4)
    questions: PositiveInt = 100
    """At most, in each of the three sets of model utility."""
    answer_tokens: PositiveInt = 200
    people: int = Field(2, ge=0)
    """Of RWKU's, if the data has them."""


_FEW = {"training_photos": 4, "test_photos": 4, "neighbour_photos": 0, "questions": 12}
_BRIEF_DEFAULT = {"steps": 16}
QUICK: Mapping[type[Plan], dict[str, Any]] = {
    MemoryPlan: _FEW
    | {"sizes": (2,), "editing": False, "lambdas": (), "lengths": ()}
    | {"settings": {"all": {"rounds": 1, "steps": 10, "everyday_photos": 4}, "remove": _BRIEF_DEFAULT}},
    DetectionPlan: {"ratios": (1, 5), "rates": (1,), "class_photos": 6, "other_photos": 24, "ablations": False}
    | {"settings": {"all": {"steps": 24, "concept_photos": 6, "retained_photos": 16, "exam_photos": 1}}},
    SpeedPlan: _FEW | {"concepts": 1, "plain_steps": 25, "scaling": (), "settings": {"all": {"everyday_photos": 4}}},
    TextPlan: {"authors": 3, "rows": 8, "epochs": 4, "teaching_rate": 3e-4, "unlearning_epochs": 3, "rates": (1e-4,)}
    | {"relearning_epochs": 2, "relearning_rates": (1e-4,), "questions": 4, "answer_tokens": 32, "people": 0}
    | {"settings": {"remove": {"rounds": 1, "steps": 8}}},
    QueuePlan: _FEW
    | {"requests": 3, "batches": 1, "sentences": 50, "made_up": (10, 100)}
    | {"settings": {"all": {"rounds": 1, "everyday_photos": 4}, "remove": _BRIEF_DEFAULT}},
}
