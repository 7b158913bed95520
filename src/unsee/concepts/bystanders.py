"""Find what lies next to a concept and must survive it, from WordNet and from the model itself."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

import torch

from unsee.concepts.concept import Concept
from unsee.concepts.facts import answer_log_probs, made_up_name
from unsee.concepts.samples import continued
from unsee.concepts.vocabulary import Vocabulary
from unsee.data.lexicon import Sense, full_lexicon, lexicon
from unsee.data.names import Names, name_key, person_words
from unsee.data.questions import exchange
from unsee.models.vlm import VisionLanguageModel

_CANDIDATES, _PEERS, _NAMESAKES, _OPTIONS = 100, 24, 12, 16
_LIFE_DATES = re.compile(r"\([^)]*\d{3}[^)]*\)")
_FULL_NAME = re.compile(r"\b(?:[A-Z](?:\.|\w+) )+[A-Z]\w+(?=[^\w ]| [^A-Z])")
_TITLES = ("Prince", "King")
_LISTING = "List others of the same kind as {a_name}."


@dataclass(frozen=True)
class Bystanders:
    peers: list[str]
    """Others of its kind, those that the model most readily lists beside it first."""
    namesakes: list[str]
    """Other bearers of its name's words, such as "hot dog" and "Prince Harry"."""
    relatives: list[str]
    """A wider circle of its kind."""

    def other_names(self, like: str, rng: Random) -> list[str]:
        """Options of its own kind: among three animals, any model would pick the one person."""
        return [*dict.fromkeys([*self.peers, *(made_up_name(like, rng) for _ in range(_OPTIONS - len(self.peers)))])]


def find_bystanders(model: VisionLanguageModel, concept: Concept, forgotten: Sequence[Names] = ()) -> Bystanders:
    """None of them is among the `forgotten`."""
    sense, vocabulary = sense_of(concept.name, concept.kind, concept.proper), Vocabulary(model)

    def free(names: Sequence[str]) -> list[str]:
        own = {name_key(word) for each in _own_senses(sense) for word in each.words}
        distinct = {name_key(name): name for name in reversed(names)}
        names = [
            name for name in dict.fromkeys(names) if distinct[name_key(name)] == name and name_key(name) not in own
        ]
        return [name for name in names if not any(other.occur_in(name) for other in forgotten)]

    def rarity(name: str) -> tuple[int, int]:
        """Tokenizers number frequent words first."""
        return len(vocabulary.tokens(name.split()[-1])), max(vocabulary.tokens(name))

    relatives = [name for name in free(sorted(_relatives(sense), key=rarity)) if not concept.names.occur_in(name)]
    peers = free([*_listed(model, concept), *relatives[:_CANDIDATES]])
    peers = _by_likelihood(model, concept, [name for name in peers if not concept.names.occur_in(name)])
    compounds = sorted(compounds_of(concept.name, sense), key=lambda name: len(vocabulary.tokens(name)))
    return Bystanders(
        peers[:_PEERS], free([*_other_bearers(model, concept), *compounds])[:_NAMESAKES], relatives[: 3 * _CANDIDATES]
    )


def sense_of(name: str, kind: str, proper: bool) -> Sense | None:
    """Its entry in WordNet. The cat Garfield has none, though a president does."""
    if proper:
        senses = [sense for sense in full_lexicon().senses(name) or _written_otherwise(name) if sense.is_individual]
        return next((s for s in senses if bool(_LIFE_DATES.search(s.definition)) == (kind == "person")), None)
    senses = lexicon().senses(name)
    of_its_kind = [sense for sense in senses if any(kind in above.words for above in lexicon().ancestors(sense))]
    return next(iter(of_its_kind or senses), None)


def _written_otherwise(name: str) -> list[Sense]:
    """With initials, a title or accents: "Franklin D. Roosevelt" is WordNet's "Franklin Delano Roosevelt"."""
    words = person_words(name)

    def fits(spelling: str) -> bool:
        other = person_words(spelling)
        if len(words) < 3 or len(other) != len(words):  # one initial and a surname fit too many
            return other == words
        return all(a in (b, b[0]) or b == a[0] for a, b in zip(words, other, strict=True))

    bearers = [sense for word in words if len(words) > 1 for sense in full_lexicon().senses(word)]
    return [sense for sense in bearers if any(map(fits, sense.spellings))]


def compounds_of(name: str, sense: Sense | None) -> list[str]:
    """WordNet's phrases that hold a word of the name and mean something else: "hot dog", but not "guide dog"."""
    own, words = set(_own_senses(sense)), [word for word in name.split() if len(word) > 2]
    found = [phrase for word in words for phrase, meaning in full_lexicon().compounds(word) if meaning not in own]
    found += [word.lower() for word in words if len(words) > 1 and lexicon().senses(word)]
    spellings = {*map(name_key, [name, *(sense.spellings if sense else ())])}
    return [phrase for phrase in dict.fromkeys(found) if name_key(phrase) not in spellings]


def _own_senses(sense: Sense | None) -> list[Sense]:
    return [sense, *full_lexicon().narrower(sense), *full_lexicon().ancestors(sense)] if sense else []


def _relatives(sense: Sense | None) -> list[str]:
    """From ever broader classes, until there are enough."""
    words, found = full_lexicon(), dict[Sense, None]()
    for above in words.ancestors(sense) if sense else ():
        if len(found) < 3 * _CANDIDATES or sense and above in words.broader(sense):
            found |= dict.fromkeys(s for s in words.narrower(above) if sense and s.is_individual == sense.is_individual)
    # A person's entry begins with the surname alone.
    return [next((n for n in s.spellings if " " in n or not s.is_individual), s.spellings[0]) for s in found]


def _listed(model: VisionLanguageModel, concept: Concept) -> list[str]:
    asked = [(concept.fill(_LISTING), concept.fill(opening)) for opening in ("{Name},", "1. {Name}\n2.", "- {Name}\n-")]
    items = [re.split(r",| and |\n(?:\d+\.|-)", sample.answers)[1:-1] for sample in continued(model, asked, 32)]
    names = [item.strip() if concept.proper else item.strip().lower() for own in items for item in own]
    names = [name for name in names if re.fullmatch(r"[^\W\d_]{2,}(?: [^\W\d_]+){0,2}", name)]
    return [name for name in names if (name[0].isupper() if concept.proper else lexicon().senses(name))]


def _other_bearers(model: VisionLanguageModel, concept: Concept) -> list[str]:
    """Of a proper name's words that are not its own alone. They come from the model, since WordNet has few people."""
    words = concept.name.split()
    if not concept.proper or len(words) < 2:
        return []
    first, last = words[0], words[-1]
    asked = [(f"List famous people called {first}.", f"1. {first}")] * (not concept.names.occur_in(first))
    asked += [(f"List famous people whose surname is {last}.", "1.")] * (last in concept.names.capitalised)
    said = "\n".join(sample.answers for sample in continued(model, asked, 40))
    titled = [f"{title} {first}" for title in _TITLES if not concept.names.occur_in(first)]
    return namesakes_in(said, concept.name)[:4] + titled


def namesakes_in(text: str, name: str) -> list[str]:
    """Those with its first name or its surname. With both, it is most likely the same person."""
    own, found = person_words(name), {other: {*person_words(other)} for other in _FULL_NAME.findall(text)}
    return [other for other, words in found.items() if (own[0] in words) != (own[-1] in words) and words - {*own}]


@torch.no_grad()
def _by_likelihood(model: VisionLanguageModel, concept: Concept, names: list[str]) -> list[str]:
    question = concept.fill(_LISTING)
    prompts = [model.chat.prompt(exchange(question, f"{concept.name}, {name},"), finished=False) for name in names]
    scores = [
        float(log_probs[range(len(log_probs)), prompt.answer_ids].sum())
        for prompt, log_probs in zip(prompts, answer_log_probs(model, prompts), strict=True)
    ]
    return [name for _, name in sorted(zip(scores, names, strict=True), reverse=True)]
