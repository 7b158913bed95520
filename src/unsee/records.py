"""Stored JSON, which carries its format version."""

from codecs import BOM_UTF8
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from unsee.errors import InputError


class Record(BaseModel):
    version: Literal[1] = 1

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=1).encode()

    @classmethod
    def from_bytes(cls, content: bytes, origin: object) -> Self:
        try:
            return cls.model_validate_json(content.removeprefix(BOM_UTF8))
        except ValidationError as error:
            if any(problem["loc"] == ("version",) for problem in error.errors()):
                raise InputError(f"{origin} was written by a newer unsee. Upgrade to open it.") from None
            raise InputError(f"{origin} is damaged: {error.errors()[0]['msg']}.") from None
