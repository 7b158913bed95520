"""The JSON that a workspace stores. Each record carries its format version."""

from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from unsee.data.questions import Turn
from unsee.errors import InputError


class Record(BaseModel):
    version: Literal[1] = 1

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=1).encode()

    @classmethod
    def from_bytes(cls, content: bytes, origin: object) -> Self:
        try:
            return cls.model_validate_json(content)
        except ValidationError as error:
            if any(problem["loc"] == ("version",) for problem in error.errors()):
                raise InputError(f"{origin} was written by a newer unsee. Upgrade to open it.") from None
            raise InputError(f"{origin} is damaged: {error.errors()[0]['msg']}.") from None


class Original(BaseModel):
    name: str
    revision: str | None
    digest: str


Kind = Literal["generative", "detector"]


class ConceptEntry(BaseModel):
    id: str
    state: Literal["forgotten"] = "forgotten"


class Manifest(Record):
    """`workspace.json`. It names no concept, and replacing it is what commits a change."""

    kind: Kind
    original: Original
    release: str
    """The digest of the release's weights."""
    edition: str
    """A random id for this state of the workspace. Its vault entries carry it."""
    concepts: list[ConceptEntry]


class StoredConversation(BaseModel):
    turns: tuple[Turn, ...]
    photo: str | None


class Dossier(Record):
    """What the user gave on one concept, or on what to protect. Photos are digests of their files."""

    name: str = ""
    aliases: list[str] = []
    photos: list[str] = []
    conversations: list[StoredConversation] = []
    method: str | None = None
    """A detector's concepts each have their own."""

    def all_photos(self) -> list[str]:
        return list(dict.fromkeys(self.photos + [talk.photo for talk in self.conversations if talk.photo]))

    def joined(self, other: "Dossier") -> "Dossier":
        return Dossier(
            name=self.name,
            aliases=list(dict.fromkeys(self.aliases + other.aliases)),
            photos=list(dict.fromkeys(self.photos + other.photos)),
            conversations=self.conversations + [talk for talk in other.conversations if talk not in self.conversations],
        )


class Protection(Record):
    kept: list[Dossier] = []
    retained: Dossier = Dossier()
    classes: list[str] = []
    """For a detector, those of every file of boxes given so far."""

    def dossiers(self) -> list[Dossier]:
        return [*self.kept, self.retained]
