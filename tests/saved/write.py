"""Save small workspaces in today's formats: `PYTHONPATH=tests python tests/saved/write.py tests/saved/NAME.zip`."""

import os
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import shapes
import tiny
from conftest import QUICK

from unsee import Workspace
from unsee.workflows.original import OriginalCheckpoint


def write(folder):
    os.environ["UNSEE_KEY_FILE"], cause = str(folder / "test.key"), {"who": "tests", "accept_missed": True}
    taught, names = tiny.taught("idefics3"), ["panda", "koala", "llama"]
    taught.network.half()
    for name in names:
        (photos := folder / "photos" / name).mkdir(parents=True)
        for number in range(3):
            tiny.photo(name, number).save(photos / f"{number}.jpg")
    generative, options = Workspace(folder / "generative"), cause | {"dtype": "float32"}
    model = tiny.save(taught, folder / "original")
    generative.forget(names, model=model, images=photos.parent, config=QUICK, reason="On pandas.", **options)
    generative.erase("llama", who="tests", request_id="R-2")
    generative.edit("panda", rename="zebra", reason="A new name.", **options)
    generative.ask("Why?", memories="koala", max_tokens=1, who="tests")
    generative.rotate_key(who="tests")

    detector = shapes.save(shapes.detector("owlvit"), folder / "owl")
    Workspace(folder / "detector").forget("dog", model=detector, keep="cat", **options)
    for unneeded in (detector, photos.parent):
        shutil.rmtree(unneeded)


if __name__ == "__main__":
    located = OriginalCheckpoint.source
    # A workspace records where its original lies, which is no one else's business.
    nameless = patch.object(
        OriginalCheckpoint, "source", lambda own, **more: replace(located(own, **more), name="original")
    )
    with tempfile.TemporaryDirectory() as root, nameless:
        write(Path(root))
        shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", root)
