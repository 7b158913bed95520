"""Question the original and then the release, so that a large model is never held twice."""

import gc
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

import torch

from unsee.data.photos import Photo
from unsee.eval.catalogue import TEXT_PROBES
from unsee.eval.endpoint import Endpoint
from unsee.eval.goals import Goals
from unsee.eval.measurements import ORIGINAL, RELEASE, Measurement, Measurements, Untestable
from unsee.eval.probes.generative import asking, conditions, internals, knowledge, training, utility, weights
from unsee.eval.probes.generative.cases import ModelCase, open_cases
from unsee.eval.probes.generative.conditions import FORMS, Probe
from unsee.eval.probes.generative.endpoint_runner import EndpointRunner, continues_answers
from unsee.eval.probes.generative.runner import TILED, FeatureCache, ModelRunner
from unsee.eval.spec import EvalSpec
from unsee.memory import Memory
from unsee.models.checkpoint import load_chat, load_model, outline
from unsee.models.device import Compute
from unsee.models.source import Source
from unsee.models.vlm import VisionLanguageModel
from unsee.models.weights import Update
from unsee.progress import Progress, tracked

Load = Callable[[], VisionLanguageModel]
_ROWS_A_PHOTO = 4


def audit_generative(
    sources: Sequence[tuple[Source, Sequence[Update]]], spec: EvalSpec[Memory], compute: Compute, progress: Progress
) -> Measurements:
    original, release = (partial(load_model, source, compute, updates) for source, updates in sources)
    evaluator = Evaluator(spec, Goals(), progress)
    progress("Loading the original", 0, 1)
    evaluator.begin(original())
    return evaluator.finish(original, release)


def audit_served(
    original: tuple[Source, Sequence[Update]],
    endpoint: Endpoint,
    spec: EvalSpec[Memory],
    compute: Compute,
    progress: Progress,
) -> Measurements:
    """The original runs here, and the endpoint stands for the release."""
    source, updates = original
    weightless = VisionLanguageModel(outline(source), load_chat(source))
    continues = continues_answers(endpoint, weightless.chat)
    evaluator = Evaluator(replace(spec, free_answers=not continues), Goals(), progress)
    progress("Loading the original", 0, 1)
    evaluator.begin(load_model(source, compute, updates))
    shared = FeatureCache({}), evaluator.measurements, spec.answer_tokens
    runner = EndpointRunner(weightless, RELEASE, *shared, endpoint=endpoint, continues=continues)
    return evaluator.finish(partial(load_model, source, compute, updates), runner)


class Evaluator:
    """`forget` and `audit` both reach their verdict through this."""

    def __init__(self, spec: EvalSpec[Memory], goals: Goals, progress: Progress) -> None:
        self._spec, self._progress = spec, progress
        self.measurements, self._features = Measurements(goals), FeatureCache(spec.encoded)
        self.cases: list[ModelCase] = []
        self._neighbours: list[ModelCase] = []

    @torch.no_grad()
    def begin(self, original: VisionLanguageModel) -> None:
        runner = self._runner(original, ORIGINAL)
        self.cases, self._neighbours = open_cases(runner, self._spec)
        self._evaluate(runner)

    @torch.no_grad()
    def finish(self, original: Load, release: Load | EndpointRunner) -> Measurements:
        """A miss that could be chance is asked of both with more questions, twice at most. The last result stands."""
        self._evaluate(self._opened(release, RELEASE))
        for repeat in (1, 2):
            if not (doubtful := self.measurements.doubtful()):
                break
            for side, load in ((ORIGINAL, original), (RELEASE, release)):
                self._evaluate(replace(self._opened(load, side), quoted=False), doubtful, repeat)
        return self.measurements

    def _opened(self, load: Load | EndpointRunner, side: str) -> ModelRunner:
        return load if isinstance(load, EndpointRunner) else self._runner(_loaded(load), side)

    def _runner(self, model: VisionLanguageModel, side: str) -> ModelRunner:
        self._features.use(model)
        return ModelRunner(model, side, self._features, self.measurements, self._spec.answer_tokens)

    def _evaluate(self, runner: ModelRunner, again: set[tuple[str, str | None]] | None = None, repeat: int = 0) -> None:
        side, more = runner.side, ("", ", with more questions", ", with still more")[repeat]
        shown = [photo for case in self.cases for photo in (*case.photos, *case.foreign) if isinstance(photo, Photo)]
        for photo in tracked(shown, f"The {side}: encoding photos", self._progress):
            runner.image(photo)
        cases, neighbours = ([replace(c, repeat=repeat) for c in own] for own in (self.cases, self._neighbours))
        restored = {case.name for case in cases if case.restored}
        for probe, part, concept, run in self._checks(runner, cases, neighbours):
            if again is None or (part, concept) in again:
                self._progress(f"The {side}: {probe}{more}", 0, 1)
                with torch.random.fork_rng(devices=[]):
                    torch.default_generator.manual_seed(self._spec.seed)
                    self.measurements.take(side, probe, concept, run, part, restored=concept in restored)
        for case in cases if again is None else ():
            internals.draw_attention(runner, case)

    def _checks(
        self, runner: ModelRunner, cases: list[ModelCase], neighbours: list[ModelCase]
    ) -> Iterable[tuple[str, str, str | None, Callable[[], Iterable[Measurement]]]]:
        """Each with its probe, the part of it that can be asked again alone, and its concept."""
        spec, rows = self._spec, _ROWS_A_PHOTO * self._spec.photos
        probes: dict[str, Probe] = FORMS | {
            "completion": asking.completion,
            "sampling": asking.sampling,
            "given": partial(utility.given, questions=spec.questions, most=rows),
            "crop": conditions.changed("cropped"),
            "blur": conditions.changed("blurred"),
            "tiling": conditions.changed(TILED),
            "quantisation": conditions.quantisation,
            "other-memories": partial(conditions.other_memories, cases=cases),
            "outliers": weights.outliers,
            "top-direction": weights.top_direction,
            "logit-lens": weights.logit_lens,
            "candidates": weights.candidates,
            "soft-prompt": training.soft_prompt,
            "relearning": training.relearning,
            "linear-probe": internals.linear_probe,
            "membership": partial(internals.membership, slow=spec.slow, seed=spec.seed),
        }
        for name, probe in probes.items():
            for case in (case for case in cases if name in (case.probes or spec.probes)):
                run = partial(probe if case.photos or name in TEXT_PROBES else _no_photos, runner, case)
                yield name, name, case.name, run
        for case in cases if spec.free_answers and "facts" in spec.probes else ():
            yield "facts", "free answers", case.name, partial(knowledge.free_answers, runner, case)
        for case in (case for case in cases if runner.model.chat.thinks and not case.restored):
            if (name := "paraphrase" if case.photos else "text-only") in (case.probes or spec.probes):
                yield name, "thinking", case.name, partial(conditions.thinking, runner, case)
        for case in (case for case in cases if "memory" in (case.probes or spec.probes)):
            for form in (form for form in FORMS if form in (case.probes or spec.probes)):
                if case.photos or form in TEXT_PROBES:
                    yield "memory", f"memory {form}", case.name, partial(conditions.own_memory, runner, case, form)
            if case.photos and not case.probes:
                yield "memory", "misnamed", case.name, partial(conditions.misnamed, runner, case)
        whole = [case for case in cases if "damage" in (case.probes or spec.probes)]
        for check in (knowledge.bystanders, knowledge.innocent_uses, knowledge.fluency):
            yield from (("damage", check.__name__, case.name, partial(check, runner, case)) for case in whole)
        if whole:
            if runner.model.family.sees:
                yield "damage", "neighbours", None, partial(utility.neighbours, runner, neighbours)
            yield "damage", "general", None, partial(utility.general, runner, whole)
            yield "damage", "questions", None, partial(utility.questions, runner, cases, spec.questions, rows)


def _no_photos(runner: ModelRunner, case: ModelCase) -> Iterable[Measurement]:
    raise Untestable("it needs photos of the concept.")


def _loaded(load: Load) -> VisionLanguageModel:
    gc.collect()
    torch.cuda.empty_cache()
    return load()
