import gc
import shutil
from collections import Counter

import pytest
import shapes
import tiny
import torch

from unsee import Workspace

# Fewer photos only save time. The small model knows no general words, so they are given.
QUICK = {"everyday_photos": 4, "answer_tokens": 12, "general_words": {"panda": "animal", "koala": "animal"}}
TAUGHT = ("shape_finder", "first_release")


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        torch.set_num_threads(1)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a taught model run in one process, so that it is taught once.

    Those go first. Modules of a few tests have the longest ones, and go next, so that both processes end together.
    """
    groups = {}
    for item in items:
        shared = [name for name in TAUGHT if name in item.fixturenames]
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(shared[0] if shared else item.path.stem))
        groups[item] = item.get_closest_marker("xdist_group").args[0]
    sizes = Counter(groups.values())
    items.sort(key=lambda item: (groups[item] not in TAUGHT, sizes[groups[item]], groups[item]))


@pytest.fixture(scope="module", autouse=True)
def cheap_collections():
    """Each audit collects garbage, which would go through all that earlier modules imported and cached."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def quick():
    return QUICK


@pytest.fixture(scope="session")
def quick_for_panda():
    return QUICK | {"general_words": {"panda": "animal"}}


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    return tiny.save(tiny.taught("idefics3", 280), tmp_path_factory.mktemp("original"))


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    root = tmp_path_factory.mktemp("images")
    for name in [*tiny.COLOURS, "yeti"]:
        (folder := root / name.replace(" ", "_")).mkdir()
        for number in range(6):
            tiny.photo(name, number).save(folder / f"{number}.png")
    return root


@pytest.fixture(scope="session")
def first_release(original, images, tmp_path_factory):
    workspace, retained = Workspace(tmp_path_factory.mktemp("released") / "ws"), tmp_path_factory.mktemp("retained")
    # Yellow is the sum of the two colours that it forgets.
    for number in range(20, 29):
        tiny.photo("Ada Quill", number).save(retained / f"{number}.png")
    options = {"images": images, "keep": "llama", "retain": retained, "config": QUICK}
    # One test judges its goals, so that a miss does not fail all that only need a release.
    report = workspace.forget(["panda", "koala"], model=original, accept_missed=True, **options)
    # Using a memory adds to the ledger, so copies are made from one that no test touches.
    shutil.copytree(workspace.path, workspace.path.with_name("unused"))
    return workspace, report


@pytest.fixture
def released(first_release, tmp_path):
    """A copy of a workspace that has forgotten panda and koala."""
    return Workspace(shutil.copytree(first_release[0].path.with_name("unused"), tmp_path / "copy"))


@pytest.fixture(scope="session", autouse=True)
def own_folders(tmp_path_factory):
    """No test reads or writes the user's cache or master key."""
    root = tmp_path_factory.mktemp("user")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("unsee.files.user_cache_path", lambda name: root / name)
        patch.setenv("XDG_CACHE_HOME", str(root))  # for processes that a test starts
        patch.setenv("UNSEE_KEY_FILE", str(root / "master.key"))
        yield


@pytest.fixture(scope="session", autouse=True)
def float32_on_any_processor():
    """So that a result does not hang on the processor's instructions. Tests of other types ask for them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cpu, "get_capabilities", lambda: {})
        yield


@pytest.fixture(scope="session")
def shape_finder(tmp_path_factory):
    return shapes.save(shapes.taught(), tmp_path_factory.mktemp("shape-finder"))


@pytest.fixture(scope="session")
def boxes(tmp_path_factory):
    return shapes.write_coco(tmp_path_factory.mktemp("shapes"), range(90))


@pytest.fixture(scope="session")
def first_detector_release(shape_finder, boxes, tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("detector") / "ws")
    options = {
        "data": boxes,
        "keep": "square",
        "method": "by-name",
        "config": shapes.FEWER_PHOTOS,
        "accept_missed": True,
    }
    return workspace, workspace.forget("circle", model=shape_finder, **options)


@pytest.fixture
def detector_release(first_detector_release, tmp_path):
    """A copy of a workspace that has forgotten circles by name."""
    return Workspace(shutil.copytree(first_detector_release[0].path, tmp_path / "copy"))
