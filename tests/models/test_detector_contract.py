"""One suite for every detector architecture, on small random models."""

from random import Random

import pytest
import shapes
import torch
import transformers as hf
from torch.nn.functional import normalize

from unsee import InputError
from unsee.concepts.detector.nouns import noun_index
from unsee.concepts.detector.target import Target
from unsee.data.boxes import read_boxes
from unsee.data.photos import Photo
from unsee.methods.detector.base import DetectorTask, trainable_layers
from unsee.methods.detector.remove.text import remove_name
from unsee.methods.detector.splits import gather
from unsee.methods.registry import detector_method
from unsee.models.checkpoint import load_detector, save_edited
from unsee.models.detectors import DETECTORS
from unsee.models.detectors.inference import confident, null_query
from unsee.models.device import choose_compute
from unsee.models.hooks import inputs_of
from unsee.models.source import locate
from unsee.models.weights import undoing, updated
from unsee.progress import silent

PICTURE = shapes.drawing(0)[0].resize((96, 64))
CIRCLE = Target("circle", ("circle",))


@pytest.fixture(scope="module", params=[name for name, family in DETECTORS.items() if not family.classifies])
def source(request, tmp_path_factory):
    return locate(str(shapes.save(shapes.detector(request.param), tmp_path_factory.mktemp("detector"))))


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def detector(source, request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    return load_detector(source, choose_compute(request.param, "float32"))


@pytest.fixture(scope="module")
def words(detector, source):
    return noun_index(detector, source.digest(), silent)


def logits(detector, queries, scope=None):
    return detector.predict(detector.see(PICTURE, scope), detector.read(queries)).logits


def test_scores_and_boxes_are_those_of_stock_transformers(detector, source):
    network, processor = detector.network, hf.AutoProcessor.from_pretrained(source.folder)
    is_owl = "owl" in source.model_type
    text = processor.tokenizer(["circle", "dog"] if is_owl else ["circle. dog."], return_tensors="pt")
    pixels = processor.image_processor(PICTURE, return_tensors="pt")["pixel_values"].to(detector.device)
    stock = network(input_ids=text["input_ids"].to(detector.device), pixel_values=pixels)
    boxes = processor.image_processor.post_process_object_detection(stock, -1, [PICTURE.size[::-1]])[0]["boxes"]
    ours = detector.predict(detector.see(PICTURE), detector.read(["circle", "dog"]))
    torch.testing.assert_close(
        ours.logits, stock.logits[0] if is_owl else stock.logits[0][:, [1, 3]], atol=1e-3, rtol=1e-3
    )
    torch.testing.assert_close(ours.boxes, boxes, atol=0.01, rtol=0)


@pytest.mark.parametrize("scope", range(5))
def test_a_view_leaves_every_layer_of_its_scope_to_run(detector, scope):
    view, layers = detector.see(PICTURE, scope), trainable_layers(detector, scope)
    assert len(layers) > len(trainable_layers(detector, scope - 1) if scope else ())
    generator = torch.Generator().manual_seed(0)
    nudges = [
        (f"{name}.weight", *(0.1 * torch.randn(size, generator=generator) for size in ((out, 1), (1, width))))
        for name, layer in layers.items()
        for out, width in [layer.weight.shape]
    ]
    before = logits(detector, ["circle"])
    with updated(detector.network, nudges):
        after, resumed = logits(detector, ["circle"]), detector.predict(view, detector.read(["circle"])).logits
    assert not torch.allclose(before, after)
    torch.testing.assert_close(resumed, after, atol=1e-3, rtol=1e-3)
    assert torch.equal(logits(detector, ["circle"]), before)


def test_150_queries_are_all_asked_and_one_too_long_is_refused(detector):
    queries = [f"{a}{b}" for a in "abcdefghijklmno" for b in "abcdefghij"][:149] + ["circle"]
    assert logits(detector, queries).isfinite().any(0).all()
    with pytest.raises(InputError, match="needs .* tokens"):
        detector.read(["circle " * 70])


def test_a_stop_does_not_split_a_query_and_each_box_has_one_name_as_typed(detector):
    queries = ["St. Bernard", "japanese_fruit", "T-Shirt"]
    prediction = detector.predict(detector.see(PICTURE), detector.read(queries))
    found = confident(prediction, queries, 0, "x")
    assert prediction.logits.shape[1] == 3 and len(found) == len(prediction.boxes) and {*found.labels} <= {*queries}


def test_by_name_blanks_the_concept_spares_kept_names_and_is_undone_by_its_memory(detector, words, source, tmp_path):
    kept, blank = ["square", "hot dog"], null_query(detector)
    updates = remove_name(detector, words, CIRCLE, kept, Random(0), silent)
    save_edited(source, [updates], tmp_path)
    release = load_detector(locate(str(tmp_path)), choose_compute(str(detector.device), "float32"))
    assert detector.scope_of(detector.changed_in(release)) is None
    before, after = (each.vectors(["circle", *kept]) for each in (detector, release))
    moved = (after - before).norm(dim=1) / (blank - before).norm(dim=1)
    assert (after[0] - blank).norm() < 0.7 * (before[0] - blank).norm() and moved[1:].max() < 0.5 * moved[0]
    with updated(release.network, undoing(updates)):
        torch.testing.assert_close(release.vectors(["circle", *kept]), before, atol=1e-4, rtol=0)


def test_a_regions_features_are_those_of_the_whole_pass(detector):
    with inputs_of([detector.network.get_submodule(detector.region_layers.entry)]) as (calls,):
        seen = detector.predict(detector.see(PICTURE, detector.region_layers.scope), detector.read(["circle"]))
    leading, states = calls[-1][0].tensor_split([-len(seen.regions)])
    features = detector.region_features(states, leading)[:, : seen.regions.shape[1]]
    torch.testing.assert_close(features, normalize(seen.regions, dim=1), atol=1e-4, rtol=0)


@pytest.mark.parametrize("printed", [False, True])
def test_safedetect_stays_in_the_null_space_of_the_kept_names(detector, words, boxes, printed):
    method = detector_method(
        "safedetect", {"steps": 4, "concept_photos": 2, "retained_photos": 2, "epsilon": 1e-4, "printed": printed}
    )
    targets, data = [CIRCLE, Target("cross", ("cross",))], read_boxes(boxes, None).photos
    splits = gather(targets, targets, ["square"], [], data, {}, [Photo.of(PICTURE)], method.settings, 0)
    with torch.no_grad():
        memory = method.forget(detector, DetectorTask([CIRCLE], splits, words), silent)[CIRCLE]
    before = detector.vectors(["square", "circle"])
    with updated(detector.network, undoing(memory.updates)):
        kept, forgotten = (detector.vectors(["square", "circle"]) - before).norm(dim=1)
    assert kept < 0.01 * forgotten
