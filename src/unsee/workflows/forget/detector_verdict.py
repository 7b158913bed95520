"""The verdict of `forget` and `restore` on a detector: the audit's probes that only query, on held-back photos."""

from collections.abc import Collection, Iterable, Mapping
from statistics import fmean

from unsee.concepts.detector.target import Target
from unsee.data.everyday import everyday_photos
from unsee.data.names import Names
from unsee.eval.catalogue import RESTORED, WITH_MEMORY
from unsee.eval.detection import u_score
from unsee.eval.measurements import Measurements
from unsee.eval.spec import EvalConcept, EvalSpec
from unsee.memory import WeightMemory
from unsee.methods.detector.base import DetectorSettings
from unsee.methods.detector.splits import Splits
from unsee.methods.registry import detector_method
from unsee.report import Figure
from unsee.workflows.forget import verdict
from unsee.workflows.intake.forget import Request

_KEYS = {
    ("found", WITH_MEMORY): "recalled",
    ("found", RESTORED): "restored",
    ("name", ""): "found_ap",
    ("name", WITH_MEMORY): "recalled_ap",
    ("synonyms", ""): "synonyms_ap",
    ("kept_classes", ""): "kept_ap",
    ("other_classes", ""): "others_ap",
}
_SAMPLE_PHOTOS = 2


def eval_spec(
    request: Request,
    settings: DetectorSettings,
    seed: int,
    splits: Splits,
    targets: Mapping[str, Target],
    memories: Mapping[Target, WeightMemory],
    fitted: Collection[str],
) -> EvalSpec[WeightMemory]:
    """A concept that this run does not fit is only asked for by name, with and without its memory."""
    all_tested = []
    for concept_id, target in targets.items():
        needs, is_new = detector_method(request.concepts[concept_id].method).needs, concept_id in fitted
        probes = ["name", "memory"]
        if needs != "boxes":
            probes += ["score", *["wordings"] * (is_new and settings.synonyms)]
        probes += ["example"] * (is_new and needs == "photos")
        names = Names(target.spellings, others=target.rivals)
        all_tested.append(
            EvalConcept(target.name, names, [*splits.showing[target]], memory=memories[target], probes=tuple(probes))
        )
    for name, photos in splits.restored.items():
        all_tested.append(EvalConcept(name, Names((name,)), [*photos], probes=("name",), restored=True))
    has_photos = any(tested.photos for tested in all_tested)
    return EvalSpec(
        all_tested,
        ("damage",) if has_photos or splits.held_back else (),
        max(settings.concept_photos, settings.exam_photos // 4),
        boxes=[each for each in splits.held_back if each.photo not in splits.labelled],
        seed=seed,
        forgotten=[Names((own.name, *own.aliases)) for id_, own in request.concepts.items() if id_ not in targets],
        kept=splits.retained,
        everyday=[*everyday_photos()[: None if has_photos else _SAMPLE_PHOTOS]],
    )


def figures_of(measurements: Measurements, on_text: Iterable[Figure]) -> list[Figure]:
    """Some have no goal: queries by example, which no method here stops, and a memory's text where it has an AP."""
    figures = [*verdict.figures_of(measurements, _KEYS), *on_text]
    with_ap = {figure.concept for figure in figures if figure.key == "recalled_ap" and figure.met is not None}
    no_goal = dict.fromkeys(("at_most", "at_least", "goal", "outcome"))
    return verdict.by_concept(
        [
            f.model_copy(update=no_goal)
            if f.key.startswith("example") or (f.key == "reread" and f.concept in with_ap)
            else f
            for f in figures
        ]
    )


def u_score_of(measurements: Measurements) -> float | None:
    """None unless the held-back boxes hold both a forgotten class and another."""
    found = [(f, condition) for f, _, condition in measurements.judged() if not condition]
    own, others = ([f for f, _ in found if f.key == key] for key in ("name", "other_classes"))
    if not own or not others:
        return None
    before, after = fmean(f.original.value for f in own), fmean(f.release.value for f in own)
    return round(100 * u_score(before, after, others[0].release.value), 1)
