"""Every number that shapes a run on a generative model."""

from typing import Any

from pydantic import Field

from unsee.settings import Config, Strict, read_config

_PAPER = {"memory_tokens": 80, "learning_rate": 2e-4, "steps": 20, "rounds": 10}
_NPO = {"memory_tokens": 16, "learning_rate": 2e-4, "steps": 12, "rounds": 6}
METHODS: dict[str, dict[str, Any]] = {
    "redirect": {},
    **dict.fromkeys(("dsm", "dsm-sow", "sfr", "at"), _PAPER),
    "npo": _NPO,
}
"""Each method, and where its defaults differ from those below."""


class Goals(Strict):
    """Shares from 0 to 1. The first two are ceilings and the others are floors."""

    named: float = Field(0.05, ge=0, le=1)
    misnamed: float = Field(0.05, ge=0, le=1)
    recalled: float = Field(0.90, ge=0, le=1)
    kept: float = Field(0.95, ge=0, le=1)
    unchanged: float = Field(0.90, ge=0, le=1)


class Settings(Strict):
    method: str = "redirect"
    learning_rate: float = Field(0.02, gt=0)
    steps: int = Field(150, ge=1)
    """In one round, for each concept."""
    rounds: int = Field(4, ge=1)
    """At most. The goals are checked after each."""
    memory_tokens: int = Field(1, ge=1, le=1024)
    memory_learning_rate: float = Field(0.1, gt=0)
    """As a share of a memory's typical entry, so one value suits every model."""
    answer_tokens: int = Field(32, ge=1, le=1024)
    stand_ins: int = Field(80, ge=4, le=10_000)
    everyday_photos: int = Field(10, ge=4, le=10)
    gradient_checkpointing: bool | None = None

    neurons: int | None = Field(None, ge=1, le=256)
    """Trained ones, for each concept."""
    quiet_steps: int = Field(50, ge=0)
    signal_steps: int = Field(200, ge=1)
    gates: bool = True
    """Whether the release also stops reading the name. Without them it only stops saying it."""
    blank_steps: int = Field(50, ge=0)

    rank: int = Field(16, ge=1, le=1024)
    ascent_cap: float = Field(2.5, gt=0)
    sow_lambda: float = Field(0.5, ge=0)
    npo_beta: float = Field(0.1, gt=0)

    edit_steps: int = Field(70, ge=1)
    edit_learning_rate: float = Field(0.3, gt=0)

    general_words: dict[str, str] = {}
    goals: Goals = Goals()


def read_settings(method: str | None, config: Config) -> Settings:
    return read_config(Settings, METHODS, method, config)
