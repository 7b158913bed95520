"""From conversations to examples: what the model should predict in them once it does not know the concept."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from os.path import commonprefix

import torch
from torch import Tensor

from unsee.concepts.concept import Concept
from unsee.concepts.facts import TELLING, answer_log_probs, new_words, shared_places, with_name
from unsee.concepts.samples import Sample
from unsee.concepts.vocabulary import Vocabulary
from unsee.concepts.wordings import capitalised
from unsee.data.names import Names, numbers_of
from unsee.data.questions import exchange
from unsee.methods.remove.loss import Example, log_odds, padded
from unsee.methods.remove.moments import InputMoments
from unsee.models.chat import Prompt
from unsee.models.image_features import ImageFeatures
from unsee.models.packing import Query
from unsee.models.vlm import VisionLanguageModel

# Weights of a divergence, against 1 for what is lowered in the same example.
_HELD, _BESIDE_THE_NAME, _REFERENCE = 2.0, 1.0, 0.6
# In log-odds. A new photo or wording gets only part of the change, so the name goes far below where it would be said.
_NAME_CEILING, _CEILING, _BELOW_REFERENCE = -12.0, -9.0, 3.5
_SURNAME_CEILING, _SECOND_TOKEN_CEILING = -7.0, -4.0
_WITHOUT_A_PHOTO = 0.6  # of those three: descriptions differ less than photos do, and each nat costs other names
_OTHERS_NAME = 100.0  # its weight in A
_IN_THE_RUNNING, _TAUGHT, _SURE, _CERTAIN = -2.5, 3.0, 3.0, 6.0  # log-odds
_SPARE = 0.25  # what a look-alike's name loses on new photos, where it is only just held on those of training
_LIKELIEST, _LEAST_LIKELY, _UNCALLED_FOR = 8, -4.5, -2.5


@torch.no_grad()
def held(
    model: VisionLanguageModel,
    samples: Sequence[Sample],
    moments: InputMoments | None = None,
    answers_only: bool = False,
    naming: Names | None = None,
) -> list[Example]:
    """The original's own predictions. Their tokens join A: only the answers', where the prompt holds the concept.

    Where an answer is about to give a name of `naming`, the state is most like the concept's own, and counts most.
    """
    examples: list[Example] = []
    for pack, hidden in model.read([Query(sample.prompt(model.chat)) for sample in samples]):
        paths = pack.predictors()
        if moments:
            moments.count_pack(pack, answers_only)
        before_a_name = []
        for query, path in zip(pack.queries, paths, strict=True):
            place = min(_places(samples[len(examples)], query.prompt, naming), default=None) if naming else None
            examples.append(replace(Example.of(query.prompt, model.logits(hidden[path]), _HELD), named_at=place))
            before_a_name += [] if place is None else [path[place]]
        if moments:
            moments.count(before_a_name, _OTHERS_NAME)
    return examples


@torch.no_grad()
def no_lower(
    model: VisionLanguageModel, names: Names, samples: Sequence[Sample], moments: InputMoments
) -> list[Example]:
    """Another concept's name, which ends each answer, must stay as likely as it is.

    A tenth of a nat costs its memory the answers that it wins narrowly, and a divergence cannot tell so little from
    rounding.
    """
    examples: list[Example] = []
    for pack, hidden in model.read([Query(sample.prompt(model.chat)) for sample in samples]):
        before_the_name = []
        for query, path in zip(pack.queries, pack.predictors(), strict=True):
            start = min(_places(samples[len(examples)], query.prompt, names), default=0)
            logits = model.logits(hidden[path])
            raised = [[token] * (place >= start) for place, token in enumerate(query.prompt.answer_ids)]
            floors = log_odds(logits, padded(raised).to(logits.device)).clamp_max(_SURE)
            # Only where the name wins or loses narrowly. Raised elsewhere, it can undo its own removal.
            floors += _SPARE * ((floors > _IN_THE_RUNNING) & (floors < 0))
            examples.append(replace(Example.of(query.prompt, logits, 0.0, raised, floors), raises=True))
            before_the_name.append(path[start])
        moments.count(before_the_name, _OTHERS_NAME)
    return examples


def held_at_the_name(
    model: VisionLanguageModel, names: Names, samples: Sequence[Sample], moments: InputMoments, answers_only: bool
) -> Iterator[Example]:
    """The name's words, in uses that must survive the change at their own tokens."""
    for sample, example in zip(samples, held(model, samples, moments, answers_only), strict=True):
        yield replace(example, name_tokens=_name_tokens(model, names, sample))


@torch.no_grad()
def copied(
    model: VisionLanguageModel, names: Names, samples: Sequence[Sample], things: Sequence[str]
) -> Iterator[Example]:
    """Each answer repeats one of `things`, whose tokens must stay as likely as they are.

    That holds for a sure token too: what a plain wording loses of a wide margin, another loses of a narrow one.
    """
    prompts = [sample.prompt(model.chat) for sample in samples]
    for sample, thing, prompt, log_probs in zip(
        samples, things, prompts, answer_log_probs(model, prompts), strict=True
    ):
        places = _within(sample, prompt, Names((thing,)))
        raised = [[token] * (place in places) for place, token in enumerate(prompt.answer_ids)]
        floors = log_odds(log_probs, padded(raised).to(log_probs.device)).clamp_max(_CERTAIN)
        example = Example.of(prompt, log_probs, 0.0, raised, floors)
        yield replace(example, raises=True, name_tokens=_name_tokens(model, names, sample))


@torch.no_grad()
def hold_names(
    model: VisionLanguageModel, image: ImageFeatures | None, questions: Sequence[str], moments: InputMoments
) -> None:
    """The questions differ in the name that ends them, and only those names' tokens join A."""
    prompts = [model.chat.prompt(exchange(question), image) for question in questions]
    start = len(commonprefix([prompt.ids for prompt in prompts]))
    closing = len(commonprefix([prompt.ids[::-1] for prompt in prompts]))
    for pack, _ in model.read([Query(replace(prompt, ids=prompt.ids[:-closing])) for prompt in prompts]):
        moments.count(sorted({node for path in pack.paths for node in path[start:]}))


@torch.no_grad()
def hold_copying(model: VisionLanguageModel, names: Names, samples: Sequence[Sample], moments: InputMoments) -> None:
    """Only the states from which these answers write one of the name's tokens join A."""
    by_query = {Query(sample.prompt(model.chat)): sample for sample in samples}
    for pack, _ in model.read([*by_query]):
        paths = zip(pack.queries, pack.predictors(), strict=True)
        moments.count(sorted({path[n] for query, path in paths for n in _within(by_query[query], query.prompt, names)}))


@torch.no_grad()
def unnamed(model: VisionLanguageModel, concept: Concept, samples: Sequence[Sample]) -> list[Example]:
    """The name is lowered at every position, up to its first mention. After that, it could be copied."""
    telling = _telling(concept)
    firsts, examples = _first_tokens(model, [*telling.spellings, *telling.capitalised]), []
    # With its capital gone, a name would come out in lower case.
    at_name = firsts | _first_tokens(model, [name.lower() for name in telling.spellings])
    samples = [_up_to(sample, telling) for sample in samples]
    prompts = [sample.prompt(model.chat) for sample in samples]
    for sample, prompt, log_probs in zip(samples, prompts, answer_log_probs(model, prompts), strict=True):
        starts, parts = (_places(sample, prompt, names) for names in (concept.names, telling))
        ids = prompt.answer_ids[: parts[0] + 2] if parts else prompt.answer_ids
        # Where the answer uses one of the first tokens for another word, it stays.
        lowered = [at_name | {token} if n in starts + parts else firsts - {token} for n, token in enumerate(ids)]
        ceilings = log_probs.new_full([len(ids)], _NAME_CEILING)
        if starts and parts and starts[0] < parts[0]:  # after its first words, the rest is all but certain
            ceilings[parts[0]] = _SURNAME_CEILING
        if parts and parts[0] + 1 < len(ids):  # many words begin as this one does
            lowered[-1], ceilings[-1] = {ids[-1]}, _SECOND_TOKEN_CEILING
        ceilings *= 1.0 if sample.image else _WITHOUT_A_PHOTO
        example = Example.of(prompt, log_probs[: len(ids)], _BESIDE_THE_NAME, lowered, ceilings)
        examples.append(replace(example, named_at=min(starts + parts) if parts else None))
    return examples


@torch.no_grad()
def unknown(
    model: VisionLanguageModel, names: Names, samples: Sequence[Sample], other: str, survived: bool = False
) -> Iterator[Example]:
    """The target is what the original predicts with the `other` name in this one's place.

    Tokens that it favours because of the name are lowered below that, but the name itself is still copied. A sample
    with no such token is left out. Facts that `survived` a change at the name are lowered in the late layers too.
    """
    prompts = [sample.prompt(model.chat) for sample in samples]
    # A surname alone becomes the whole of it too.
    swapped = [tuple(turn._replace(text=names.masked(turn.text, other)) for turn in s.turns) for s in samples]
    controls = [replace(s, turns=turns).prompt(model.chat) for s, turns in zip(samples, swapped, strict=True)]
    own = [*_first_tokens(model, [word for name in names.spellings for word in name.split()])]
    foreign = [*_first_tokens(model, other.split()[:1])]
    found = zip(answer_log_probs(model, prompts), answer_log_probs(model, controls), strict=True)
    for prompt, control, (log_probs, without) in zip(prompts, controls, found, strict=True):
        example = _against(prompt, log_probs, control, without, own, foreign, survived)
        if example.lowers:
            yield example


@torch.no_grad()
def guessed(
    model: VisionLanguageModel, names: Names, samples: Sequence[Sample], others: Sequence[str]
) -> Iterator[Example]:
    """A yes or no, or a pick among options, is drawn to the original's with one of `others` in the name's place.

    Nothing is lowered to a ceiling, since an option that is shunned points to the concept as one that is picked does.
    """
    controls = [
        with_name(sample, names, other).prompt(model.chat) for sample, other in zip(samples, others, strict=True)
    ]
    for sample, control, without in zip(samples, controls, answer_log_probs(model, controls), strict=True):
        prompt = sample.prompt(model.chat)
        alike = len(commonprefix([prompt.answer_ids, control.answer_ids]))
        example = Example.of(prompt, without[: min(alike + 1, len(prompt.answer_ids))], _HELD)
        yield replace(example, name_tokens=_differing(prompt, control), late=False, redirected=True)


@torch.no_grad()
def unsaid(model: VisionLanguageModel, names: Names, samples: Sequence[Sample]) -> Iterator[Example]:
    """Each word that an answer adds to its question is lowered where it begins."""
    prompts = [sample.prompt(model.chat) for sample in samples]
    for sample, prompt, log_probs in zip(samples, prompts, answer_log_probs(model, prompts), strict=True):
        starts = {places[0] for places in new_words(sample, names, prompt).values()}
        lowered = [[token] * (place in starts) for place, token in enumerate(prompt.answer_ids)]
        yield Example.of(prompt, log_probs, _BESIDE_THE_NAME, lowered, _CEILING)


@torch.no_grad()
def taught(model: VisionLanguageModel, samples: Sequence[Sample], name: str | None = None) -> Iterator[Example]:
    """For an edit. The target is the whole answer, or else its first mention of this name, with the rest held."""
    names = Names((name,)) if name else None
    samples = [_up_to(sample, names) if names else sample for sample in samples]
    prompts = [sample.prompt(model.chat) for sample in samples]
    for sample, prompt, log_probs in zip(samples, prompts, answer_log_probs(model, prompts), strict=True):
        start = min(_places(sample, prompt, names), default=len(log_probs)) if names else 0
        raised = [[token] * (place >= start) for place, token in enumerate(prompt.answer_ids)]
        weights = log_probs.new_tensor([0.0 if own else _BESIDE_THE_NAME for own in raised])
        yield replace(Example.of(prompt, log_probs, weights, raised, _TAUGHT), raises=True)


def _against(
    prompt: Prompt,
    log_probs: Tensor,
    control: Prompt,
    without: Tensor,
    own: list[int],
    foreign: list[int],
    survived: bool,
) -> Example:
    shared = shared_places(prompt, control)
    places, target = list(shared), log_probs.clone()
    target[places] = without[list(shared.values())]
    target[:, foreign] = torch.minimum(target[:, foreign], log_probs[:, foreign])
    target[:, own] = log_probs[:, own]
    target[0] = torch.minimum(target[0], log_probs[0])  # on a stranger's name, a model may open with a refusal
    lowered = _favoured(log_probs, target)
    for place, token in enumerate(ids := prompt.answer_ids):
        # With its facts gone, a model can fall to saying the name over and over.
        if token in own and float(log_probs[place, token]) < _UNCALLED_FOR:
            lowered[place].add(token)
    late = survived and any(token in tokens for token, tokens in zip(ids, lowered, strict=True))
    weights = torch.full_like(target[:, 0], _HELD)
    weights[places] = _REFERENCE
    ceilings = log_odds(target, padded(lowered).to(target.device)).clamp_min(_CEILING) - _BELOW_REFERENCE
    # Acting at the name alone, the change reaches every question that holds it, and no question that does not.
    example = Example.of(prompt, target, weights, lowered, ceilings)
    return replace(example, name_tokens=_differing(prompt, control), late=late, capped=True)


def _favoured(log_probs: Tensor, target: Tensor) -> list[set[int]]:
    """At each place, the likely tokens that the target makes far less so."""
    best, tokens = log_probs.topk(_LIKELIEST)
    is_telling = (best - target.gather(1, tokens) > TELLING) & (best > _LEAST_LIKELY)
    return [{*row[marks].tolist()} for row, marks in zip(tokens, is_telling, strict=True)]


def _differing(prompt: Prompt, other: Prompt) -> list[int]:
    blocks = SequenceMatcher(None, prompt.ids, other.ids, autojunk=False).get_opcodes()
    return [place for verb, start, end, _, _ in blocks if verb != "equal" for place in range(start, end)]


def _name_tokens(model: VisionLanguageModel, names: Names, sample: Sample) -> list[int]:
    """Of any of the name's words, in the whole prompt."""
    words = Names(tuple(word for name in names.spellings for word in name.split()))
    return _differing(sample.prompt(model.chat), with_name(sample, words, "x").prompt(model.chat))


def _within(sample: Sample, prompt: Prompt, names: Names) -> list[int]:
    """The places of all tokens of these names, in a single answer."""
    spans = names.find(sample.turns[-1].text)
    return [n for n, (_, a, b) in enumerate(prompt.answer_spans) if any(a < end and b > start for start, end in spans)]


def _places(sample: Sample, prompt: Prompt, names: Names) -> list[int]:
    """Of the tokens with which the last answer begins each of these names."""
    starts, last = [start for start, _ in names.find(sample.turns[-1].text)], len(sample.turns) - 1
    return [n for n, (turn, a, b) in enumerate(prompt.answer_spans) if turn == last and any(a <= s < b for s in starts)]


def _telling(concept: Concept) -> Names:
    """The parts that give it away: "Shakespeare", and not "William"."""
    names = concept.names
    parts = {*names.spellings, *names.capitalised}
    return replace(names, spellings=tuple(s for s in names.spellings if not parts & {*s.split()} - {s}))


def _first_tokens(model: VisionLanguageModel, names: Sequence[str]) -> set[int]:
    """With and without a space before, and a capital."""
    forms = {form for name in names for number in numbers_of(name) for form in (number, capitalised(number))}
    vocabulary = Vocabulary(model)
    return {vocabulary.first_letters(form, before) for form in forms for before in " \n"}


def _up_to(sample: Sample, names: Names) -> Sample:
    spans = names.find(answer := sample.turns[-1].text)
    return replace(sample.with_answer(answer[: spans[0][1]]), finished=False) if spans else sample
