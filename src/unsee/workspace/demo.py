"""The whole story on a photo that needs no download: the model knows, forgets, and recalls."""

from pathlib import Path

from pydantic import BaseModel

from unsee.data.everyday import sample_photo
from unsee.errors import InputError
from unsee.files import write_atomically
from unsee.progress import Progress
from unsee.workspace.results import Report
from unsee.workspace.workspace import Workspace

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
CONCEPT = "cat"


class Demo(BaseModel):
    workspace: Path
    photo: Path
    report: Report


def run_demo(folder: Path, device: str, dtype: str, progress: Progress) -> Demo:
    """Make SmolVLM-256M forget "cat" from one photo, in a workspace at `folder/ws`."""
    photo, sample = folder / "photos" / CONCEPT / "chelsea.png", sample_photo("chelsea.png").path.read_bytes()
    if folder.is_file():
        raise InputError(f"{folder} is a file, and the demo needs a folder.")
    if not photo.exists():
        write_atomically(photo, sample)
    workspace = Workspace(folder / "ws")
    report = workspace.forget(
        CONCEPT,
        model=MODEL,
        images=folder / "photos",
        aliases={CONCEPT: ["kitten", "feline"]},
        # With one photo, one answer can decide a goal. The report still shows any miss.
        accept_missed=True,
        device=device,
        dtype=dtype,
        progress=progress,
    )
    return Demo(workspace=workspace.path, photo=photo, report=report)
