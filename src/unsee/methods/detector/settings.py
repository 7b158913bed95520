"""Every number that shapes a run on a detector."""

from typing import Any, Literal

from pydantic import Field

from unsee.settings import Config, Strict, read_config

BY_NAME, BOTH_SIDES, SAFEDETECT = "by-name", "both-sides", "safedetect"
BASELINES = {"ga": 1e-4, "graddiff": 1.5e-4, "npo": 1e-3, "multidelete": 1.5e-4, "influence": 3e-4, "salun": 3e-4}
BASELINES |= {"gdr-gma": 1.5e-4, "munba": 1.5e-4, "cliperase": 1e-4, "cagul": 3e-4}
"""With the learning rate of each."""
METHODS: dict[str, dict[str, Any]] = {BY_NAME: {}, BOTH_SIDES: {}, SAFEDETECT: {}}
METHODS |= {name: {"learning_rate": rate} for name, rate in BASELINES.items()}
WITH_LORA = (SAFEDETECT, *BASELINES)
"""The methods that train, a LoRA with an optimiser."""


class Goals(Strict):
    """From 0 to 1. The first two are ceilings and the others are floors."""

    found: float = Field(0.05, ge=0, le=1)
    score: float = Field(0.02, ge=0, le=1)
    recalled: float = Field(0.95, ge=0, le=1)
    kept: float = Field(0.95, ge=0, le=1)


class Settings(Strict):
    method: str = BY_NAME
    synonyms: bool = True
    """Whether unsee finds other words for a concept, and forgets them too."""
    exam_photos: int = Field(64, ge=1, le=100_000)
    """Held back from the data to measure the other classes, besides each concept's own."""
    concept_photos: int = Field(24, ge=1, le=100_000)
    """For each concept: at most so many to train on, and so many to measure on."""
    retained_photos: int = Field(48, ge=1, le=100_000)
    """Of other things, for a method that edits the image side."""

    scope: int = Field(3, ge=1, le=5)
    steps: int = Field(120, ge=1)
    """For each concept."""
    learning_rate: float = Field(0.003, gt=0)
    image_learning_rate: float = Field(0.00005, gt=0)
    """For the layers that read the photo."""
    rank: int = Field(16, ge=1, le=1024)
    epsilon: float = Field(0.001, gt=0, le=1)
    image_epsilon: float = Field(0.01, gt=0, le=1)
    tau: float = Field(0.07, gt=0)
    flow_weight: float = Field(1.0, ge=0)
    decoupling_weight: float = Field(1.0, ge=0)
    general_weight: float = Field(100.0, ge=0)
    """Of the cost of disturbing what the text layers make of ordinary nouns."""
    null_space: bool = True
    decoupling_at: Literal["decoder", "box-head"] = "decoder"
    printed: bool = False
    """The paper's formulas as printed, without the corrections."""

    goals: Goals = Goals()


def read_settings(method: str | None, config: Config, *, has_photos: bool = False) -> Settings:
    return read_config(Settings, {BOTH_SIDES if has_photos else BY_NAME: {}} | METHODS, method, config)
