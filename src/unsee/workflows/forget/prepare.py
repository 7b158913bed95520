"""All that comes before training: encode the photos, study the concepts, and see that the original knows them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from unsee.concepts.concept import Concept
from unsee.concepts.study import study, unknown_concept
from unsee.concepts.vocabulary import Vocabulary
from unsee.concepts.wordings import TRAINING
from unsee.data.names import name_key
from unsee.data.photos import Photo
from unsee.errors import UnknownConcept
from unsee.eval.measurements import ORIGINAL
from unsee.eval.naming import ask, naming_prompts, times_named
from unsee.eval.probes.generative.run import Evaluator
from unsee.methods.base import Method, Task
from unsee.models import distributed
from unsee.models.image_features import ImageFeatures
from unsee.models.vlm import VisionLanguageModel
from unsee.progress import Progress
from unsee.storage.manifest import ConceptRecord
from unsee.workflows.forget.base import Base, base_identity
from unsee.workflows.forget.encoding import arrange, encode_photos, everyday_for, passages_for
from unsee.workflows.forget.verdict import eval_spec
from unsee.workflows.intake.forget import CHECKED, Request
from unsee.workflows.release import Transaction
from unsee.workflows.stored import concept_of, sought

_NEAR_SYNONYM_RANK = 5
_HELD = 6  # earlier concepts that a new change is held away from in every form; the others are held by name


@dataclass(frozen=True)
class Prepared:
    concepts: dict[str, Concept]
    """By id: those to train, a sample of the earlier ones, and those to restore."""
    task: Task
    images: dict[str, ImageFeatures]
    evaluator: Evaluator
    """It has questioned the original."""
    notes: list[str]

    def stored_image(self, digest: str) -> bytes:
        return self.images[digest].to_bytes()


def prepare(
    transaction: Transaction, request: Request, method: Method, base: Base, model: VisionLanguageModel, original: str
) -> Prepared:
    """`original` is the digest of its weights."""
    settings, runtime, progress = method.settings, transaction.runtime, transaction.runtime.progress
    new = [id_ for id_ in request.concepts if id_ in request.named or id_ not in base.memories]
    shown, tag = _shown(request, method, model, progress), f"{original[:16]}-{runtime.compute.dtype_name}"
    drawn = request.sample([id_ for id_ in request.concepts if id_ not in new], CHECKED + _HELD)
    checked, held = drawn if request.tuned else drawn[:CHECKED], drawn[-_HELD:]
    loaded = replace(request, concepts={id_: own for id_, own in request.concepts.items() if id_ in (*new, *drawn)})
    images = encode_photos(model, transaction, loaded, shown, tag)
    subjects, protected = arrange(loaded, request.protection.everyday, images, runtime.seed)
    general_words, concepts = {name_key(n): word for n, word in settings.general_words.items()}, dict[str, Concept]()
    for concept_id, record in (loaded.concepts | request.restoring).items():
        if concept_id not in new:
            concepts[concept_id] = distributed.on_main_process(partial(_stored, transaction, concept_id, record))
            continue
        progress(f"Studying {record.name}", 0, 1)
        others = [
            name for id_, own in request.concepts.items() if id_ != concept_id for name in (own.name, *own.aliases)
        ]
        concept = study(
            model, subjects[concept_id], [*protected.kept, *others], general_words.get(name_key(record.name))
        )
        concepts[concept_id] = _with_known_photos(model, concept) if concept.training_images else concept
    task = Task(
        [concepts[id_] for id_ in new],
        {concepts[id_]: subjects[id_].samples for id_ in new},
        protected,
        original,
        runtime.seed,
        earlier=[concept for id_, concept in concepts.items() if id_ in (*held, *request.restoring)],
        other_names=[sought(record).name for id_, record in request.concepts.items() if id_ not in (*new, *held)],
        base=base_identity(transaction.earlier, original, request.tuned),
    )
    concepts = {id_: concept for id_, concept in concepts.items() if id_ not in drawn or id_ in checked}
    evaluator = Evaluator(
        eval_spec(request, settings, concepts, task, images, model.family.sees), settings.goals, progress
    )
    evaluator.begin(model)
    for concept in (concepts[id_] for id_ in new if not concepts[id_].training_images or not model.family.sees):
        if not evaluator.measurements.is_known(concept.name):
            said = [
                example.answers[ORIGINAL]
                for example in evaluator.measurements.examples()
                if example.concept == concept.name
            ]
            raise UnknownConcept(
                f"The original does not know {concept.name!r}: it says no more of it than of a made-up name, and finds "
                f"it from no description, so forgetting could not be shown. It said, for example: {said[0]!r}"
            )
    return Prepared(concepts, task, images, evaluator, _near_synonyms(Vocabulary(model), task))


def _near_synonyms(vocabulary: Vocabulary, task: Task) -> list[str]:
    """A warning for each kept name that contains a forgotten one, or is among the words most like it."""
    notes = []
    for concept in task.concepts:
        alike = vocabulary.similar(concept.name, 20, capitals=concept.proper)
        alike = [word.lower() for word in alike if not concept.names.occur_in(word)][:_NEAR_SYNONYM_RANK]
        own_words = set(concept.name.lower().split())
        for name in task.protected.kept:
            if name.lower() in alike or own_words & set(name.lower().split()):
                notes.append(f"{concept.name!r} (to forget) and {name!r} (to keep) are close: either may suffer.")
    return notes


def _shown(
    request: Request, method: Method, model: VisionLanguageModel, progress: Progress
) -> Mapping[str, Photo | str]:
    """What is to be encoded, by digest. Memory tokens in a text-only model are trained on passages."""
    if model.family.sees:
        request.protection.everyday = list(everyday := everyday_for(request, method.settings))
        return request.photos | everyday
    if method.needs_photos:
        return passages_for(model, request, method.settings, progress)
    request.protection.everyday = []
    for record in (*request.concepts.values(), *request.restoring.values()):
        record.photos = []
    return {}


def _with_known_photos(model: VisionLanguageModel, concept: Concept) -> Concept:
    """Held-back photos in which the original never names it show nothing, so then all are trained on."""
    if times_named(
        ask(model, naming_prompts(model.chat, concept, concept.held_back_images, TRAINING[:3]), concept.names)
    ):
        return concept
    answers = ask(model, naming_prompts(model.chat, concept, concept.training_images[:8], TRAINING[:8]), concept.names)
    if not times_named(answers):
        raise unknown_concept(concept.name, [said.text for said in answers])
    return replace(concept, training_images=concept.training_images + concept.held_back_images, held_back_images=[])


def _stored(transaction: Transaction, concept_id: str, record: ConceptRecord) -> Concept:
    return concept_of(transaction.vault, concept_id, record)
