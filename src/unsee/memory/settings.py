"""Every number that shapes a run. A `--config` file overrides them by name."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from unsee.errors import InputError
from unsee.files import read_text

_PAPER = {"memory_tokens": 80, "learning_rate": 2e-4, "steps": 20, "rounds": 10}
METHODS: dict[str, dict[str, Any]] = {"redirect": {}, "dsm": _PAPER, "dsm-sow": _PAPER}
"""Each method, and where its defaults differ from those below."""


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Goals(_Strict):
    """Shares from 0 to 1. The first two are ceilings and the others are floors."""

    named: float = Field(0.05, ge=0, le=1)
    misnamed: float = Field(0.05, ge=0, le=1)
    recalled: float = Field(0.90, ge=0, le=1)
    kept: float = Field(0.95, ge=0, le=1)
    unchanged: float = Field(0.90, ge=0, le=1)


class Settings(_Strict):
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

    neurons: int = Field(8, ge=1, le=256)
    quiet_steps: int = Field(25, ge=0)
    signal_steps: int = Field(200, ge=1)

    rank: int = Field(16, ge=1, le=1024)
    ascent_cap: float = Field(2.5, gt=0)
    sow_lambda: float = Field(0.5, ge=0)

    general_words: dict[str, str] = {}
    goals: Goals = Goals()


def read_settings(method: str | None, config: Path | Mapping[str, Any] | None) -> Settings:
    origin = str(config) if isinstance(config, Path) else "config"
    try:
        values = tomllib.loads(read_text(config)) if isinstance(config, Path) else dict(config or {})
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{origin} is not valid TOML: {error}") from None
    method = str(method or values.get("method", "redirect"))
    if method not in METHODS:
        raise InputError(f"Unknown method {method!r}. Use {', '.join(METHODS)}.")
    try:
        return Settings.model_validate(METHODS[method] | values | {"method": method})
    except ValidationError as error:
        first = error.errors()[0]
        known = f"unknown setting. Known: {', '.join(Settings.model_fields)}"
        cause = known if first["type"] == "extra_forbidden" and len(first["loc"]) == 1 else first["msg"]
        raise InputError(f"{origin}: {'.'.join(map(str, first['loc']))}: {cause}.") from None
