"""The `ask` workflow: the release, with whichever memories the caller names."""

from collections.abc import Sequence

from PIL import Image

from unsee.data.questions import exchange
from unsee.memory.tokens import Memory, joined, remembering
from unsee.models.checkpoint import load_model
from unsee.models.device import Compute
from unsee.models.vlm import Reply
from unsee.workspace.loaded import Loaded
from unsee.workspace.records import Manifest
from unsee.workspace.store import Store


class LoadedRelease(Loaded):
    def __init__(self, store: Store, manifest: Manifest, compute: Compute) -> None:
        super().__init__(store, manifest, compute)
        self.model = load_model(self.source, compute)

    def memory(self, concept_id: str) -> Memory:
        return Memory.from_bytes(self.stored_memory(concept_id), self.digest)

    def reply(
        self, question: str, image: Image.Image | None, concept_ids: Sequence[str], tiling: bool, max_tokens: int
    ) -> Reply:
        memories = [self.memory(concept_id) for concept_id in concept_ids]
        scene = None if image is None else self.model.see(image, tiling=tiling)
        prompt = self.model.chat.prompt(exchange(question), scene)
        query = remembering(prompt, joined(memories) if memories else None)
        return next(self.model.generate([query], max_tokens))
