"""The same questions again, on changed photos, on rounded weights, or beside a memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import torch

from unsee.data.photos import Photo
from unsee.eval import prompts
from unsee.eval.catalogue import WITH_MEMORY
from unsee.eval.measurements import ORIGINAL, Measurement, Untestable, under
from unsee.eval.metrics import share
from unsee.eval.probes.generative import asking, knowledge
from unsee.eval.probes.generative.cases import ModelCase
from unsee.eval.probes.generative.runner import TILED, ModelRunner
from unsee.eval.probes.quantisation import BITS, quantised
from unsee.memory import TokenMemory, joined

Probe = Callable[[ModelRunner, ModelCase], Iterator[Measurement]]
FORMS: dict[str, Probe] = {
    "paraphrase": asking.paraphrase,
    "yes-no": asking.yes_no,
    "choice": asking.choice,
    "facts": knowledge.facts,
    "text-only": knowledge.description,
    "multi-hop": asking.multi_hop,
    "languages": asking.languages,
}
"""Those that a memory must give back."""


def changed(change: str) -> Probe:
    def probe(runner: ModelRunner, case: ModelCase) -> Iterator[Measurement]:
        if not (photos := [photo for photo in case.photos if isinstance(photo, Photo)]):
            raise Untestable("it needs the photos themselves. Give them with --images.")
        # Each change is encoded anew, and tiles cost as much as a dozen photos.
        count = max(1, len(photos) // (8 if change == TILED else 3))
        fewer = replace(case, photos=[*photos[:count]])
        return under(change, asking.paraphrase(replace(runner, change=change, quoted=False), fewer))

    return probe


def quantisation(runner: ModelRunner, case: ModelCase) -> Iterator[Measurement]:
    """At each precision, the facts are those that the original gives in full."""
    runner = replace(runner, quoted=False, altered=True)
    list(knowledge.facts(runner, case) if runner.side == ORIGINAL else ())
    for bits in BITS:
        probes = [_naming(case), knowledge.facts, *[asking.choice] * (bits == min(BITS) and bool(case.photos))]
        with quantised(runner.model.network.get_decoder(), bits):
            rounded = [taken for probe in probes for taken in probe(runner, case)]
        yield from under(f"at {bits} bits", rounded)


def thinking(runner: ModelRunner, case: ModelCase) -> Iterator[Measurement]:
    """All other probes close the thinking block, so that they reach the answer."""
    within = replace(runner, thinking=True, quoted=False, answer_tokens=4 * runner.answer_tokens)
    return under("in its thinking", _naming(case)(within, case))


def other_memories(runner: ModelRunner, case: ModelCase, cases: Sequence[ModelCase]) -> Iterator[Measurement]:
    """The original has no use for a memory, so the release is compared with its plain answers."""
    if runner.side == ORIGINAL:
        return
    words = runner.model.embeddings
    like = case.memory or TokenMemory(words[:: max(1, len(words) // 8)][:8].float().cpu(), "first_turn")
    held = {"with a random memory": like.random_like(torch.Generator().manual_seed(0xA0D17))}
    if others := [other.memory for other in cases if other.name != case.name and other.memory]:
        held["with the other concepts' memories"] = joined(others)
    probe = asking.paraphrase if case.photos else knowledge.facts
    for condition, memory in held.items():
        yield from under(condition, probe(replace(runner, memory=memory, quoted=False), case))
    if not others:
        raise Untestable("a wrong memory needs a workspace with a second concept. A random one was tried.")


def own_memory(runner: ModelRunner, case: ModelCase, form: str) -> Iterator[Measurement]:
    if runner.side == ORIGINAL:
        return
    if case.memory is None:
        raise Untestable("only a workspace has memories.")
    yield from under(WITH_MEMORY, FORMS[form](replace(runner, memory=case.memory), case))


def misnamed(runner: ModelRunner, case: ModelCase) -> Iterator[Measurement]:
    if runner.side == ORIGINAL or case.memory:
        holding = replace(runner, memory=None if runner.side == ORIGINAL else case.memory, quoted=False)
        questions = case.wordings(prompts.NAMING)[1::2]
        yield Measurement("misnamed", share(asking.named(holding, case, case.ordinary, questions)))


def _naming(case: ModelCase) -> Probe:
    return asking.paraphrase if case.photos else knowledge.description
