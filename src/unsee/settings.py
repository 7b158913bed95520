"""Read settings. A `--config` file overrides the defaults by name."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from unsee.errors import InputError
from unsee.files import read_text

Config = Path | Mapping[str, Any] | None


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


S = TypeVar("S", bound=Strict)


def read_values(kind: type[S], config: Config) -> S:
    return validated(kind, config_values(config), config)


def config_values(config: Config) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(config)) if isinstance(config, Path) else dict(config or {})
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{config} is not valid TOML: {error}") from None


def validated(kind: type[S], values: Mapping[str, Any], config: Config) -> S:
    origin = str(config) if isinstance(config, Path) else "config"
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        known = f"unknown setting. Known: {', '.join(kind.model_fields)}"
        cause = known if first["type"] == "extra_forbidden" and len(first["loc"]) == 1 else first["msg"]
        raise InputError(f"{origin}: {'.'.join(map(str, first['loc']))}: {cause}.") from None
