"""A workspace on real weights whose release says one word in place of another.

`forget` takes half an hour on a CPU, and what an engine does with a memory does not depend on how it was found. So each
change here is of rank 1, and solved for in one pass. It is no unlearning: a test must show what it does to answers.
"""

import torch

from unsee import Workspace
from unsee.data.questions import exchange
from unsee.memory import WeightMemory
from unsee.methods.remove.layers import edited_layers
from unsee.models.checkpoint import load_model, save_edited
from unsee.models.device import choose_compute
from unsee.models.hooks import inputs_of
from unsee.models.packing import Query
from unsee.models.source import locate, saved_at
from unsee.models.weights import undoing
from unsee.report import Report
from unsee.storage import layout
from unsee.storage.attribution import Attribution
from unsee.storage.manifest import ConceptEntry, ConceptRecord, Manifest, Original, Protection
from unsee.storage.release_folder import other_files_digest

EDITION = "0123456789abcdef"


@torch.no_grad()
def changes(model, swaps, photo):
    """Each turns the last layer's output towards the other word where its own is due, and nowhere else."""
    (name, layer), image = [*edited_layers(model).items()][-1], photo and model.see(photo)
    keys, places, sizes, head = [], [], [], model.network.get_output_embeddings().weight
    for question, _ in swaps.values():
        said = next(model.generate([Query(model.chat.prompt(exchange(question), image))], 12)).text
        (word,) = [word for word in swaps if word in said]
        prompt = model.chat.prompt(exchange(question, said[: said.index(word) + len(word)]), image, finished=False)
        with inputs_of([layer, model.network.get_decoder().norm]) as (inputs, outputs):
            model.prefill(Query(prompt), None)
        keys.append(inputs[0][0, prompt.answer_at[0] - 1 : -1])
        places.append((sum(map(len, keys)) - 1, prompt.ids[-1]))
        sizes.append(outputs[0][0, -2].norm())
    selectors = torch.linalg.pinv(torch.cat(keys), rtol=1e-3)
    for (place, token), size, (_, other) in zip(places, sizes, swaps.values(), strict=True):
        towards = head[model.chat.encode(f" {other}")[0]] - head[token]
        yield f"{name}.weight", (size * towards / towards.norm())[:, None], selectors[None, :, place]


def workspace_of(checkpoint, swaps, folder, photo=None):
    """`swaps` gives, for each word, a question that the original answers with it, and the word to say in its place."""
    source, workspace = locate(checkpoint), Workspace(folder)
    updates, store = [*changes(load_model(source, choose_compute("cpu", "float32")), swaps, photo)], workspace._store
    with store.changing(None):
        save_edited(source, [updates], staged := store.staging(EDITION))
        digest, original = saved_at(staged).digest(), Original(name=checkpoint, revision=None, digest=source.digest())
        made = {"release": digest, "kind": source.kind}
        report = Report(**made, released=True, method="swap", seconds=0, device="", dtype="", figures=[], notes=[])
        entries = {
            layout.report_entry(EDITION): report.to_bytes(),
            layout.record_entry(layout.PROTECTION, EDITION): Protection().to_bytes(),
        }
        ids = [f"{number:012x}" for number in range(len(swaps))]
        for id_, word, update in zip(ids, swaps, updates, strict=True):
            entries[layout.record_entry(id_, EDITION)] = ConceptRecord(name=word, edition=EDITION).to_bytes()
            entries[layout.memory_entry(id_, EDITION)] = WeightMemory(undoing([update])).to_bytes("", original.digest)
        manifest = Manifest(
            **made,
            **dict.fromkeys(("edition", "protection", "report"), EDITION),
            original=original,
            files=other_files_digest(staged),
            concepts=[ConceptEntry(id=id_, revision=EDITION) for id_ in ids],
            key=store.vault(None).master.id,
        )
        store.commit(manifest, entries, "forget", ids, {}, Attribution())
    return workspace
