"""The whole story on photos that need no download: a model knows, forgets, and recalls."""

from pathlib import Path

from pydantic import BaseModel

from unsee.data.detections import Detections
from unsee.data.drawing import MARK, drawn, save_drawing, side_by_side
from unsee.data.everyday import sample_photo
from unsee.data.photos import Photo
from unsee.errors import InputError
from unsee.files import check_replaceable, write_atomically
from unsee.progress import Progress
from unsee.report import Report
from unsee.workspace import Workspace

MODEL, DETECTOR = "HuggingFaceTB/SmolVLM-256M-Instruct", "google/owlvit-base-patch32"
_FORGOTTEN, _KEPT = "coffee cup", "saucer"


class DemoRun(BaseModel):
    workspace: Path
    photo: Path
    report: Report


class Demo(DemoRun):
    detector: DemoRun
    picture: Path


def run_demo(folder: Path, device: str, dtype: str, progress: Progress) -> Demo:
    if folder.is_file():
        raise InputError(f"{folder} is a file, and the demo needs a folder.")
    check_replaceable(folder / "detector.jpg", MARK)
    detector = _detector_story(folder, device, dtype, progress)
    photo, workspace = _copied("chelsea.png", folder / "photos/cat"), Workspace(folder / "ws")
    report = workspace.forget(
        "cat",
        model=MODEL,
        images=folder / "photos",
        aliases={"cat": ["kitten", "feline"]},
        device=device,
        dtype=dtype,
        progress=progress,
    )
    return Demo(
        workspace=workspace.path, photo=photo, report=report, detector=detector, picture=folder / "detector.jpg"
    )


def _detector_story(folder: Path, device: str, dtype: str, progress: Progress) -> DemoRun:
    photo, workspace = (
        Photo(_copied("coffee.png", folder / "photos" / _FORGOTTEN.replace(" ", "_"))),
        Workspace(folder / "detector"),
    )
    report = workspace.forget(
        _FORGOTTEN, model=DETECTOR, images=folder / "photos", keep=_KEPT, device=device, dtype=dtype, progress=progress
    )
    story, queries = DemoRun(workspace=workspace.path, photo=photo.path, report=report), [_FORGOTTEN, _KEPT]
    if not report.released:
        return story
    found = {
        "original": _found_by_the_original(photo, queries, device),
        f'release, without "{_FORGOTTEN}"': workspace.detect(photo.path, queries, device=device)[0],
        "release, with its memory": workspace.detect(photo.path, queries, memories=_FORGOTTEN, device=device)[0],
    }
    panels = {title: drawn(photo.open(), boxes, photo.size, queries) for title, boxes in found.items()}
    save_drawing(side_by_side(panels), folder / "detector.jpg")
    return story


def _found_by_the_original(photo: Photo, queries: list[str], device: str) -> Detections:
    from unsee.models.checkpoint import load_detector
    from unsee.models.detectors.inference import confident, look
    from unsee.models.device import choose_compute
    from unsee.models.source import locate

    original = load_detector(locate(DETECTOR), choose_compute(device, "float32"))
    prediction = original.predict(look(original, photo), original.read(queries))
    return confident(prediction, queries, original.threshold, str(photo.path))


def _copied(sample: str, folder: Path) -> Path:
    if not (folder / sample).exists():
        write_atomically(folder / sample, sample_photo(sample).path.read_bytes())
    return folder / sample
