"""A detector's workspace behind a real server process."""

import shutil

import pytest
import shapes
from browser import chromium
from serving import asking, data_url, served, until

from unsee import Workspace

IMAGE = next(image for image, truth in map(shapes.drawing, range(500, 540)) if {"circle", "square"} <= truth.keys())


@pytest.fixture(scope="module")
def server(first_detector_release, tmp_path_factory):
    with served(
        Workspace(shutil.copytree(first_detector_release[0].path, tmp_path_factory.mktemp("det") / "ws"))
    ) as one:
        yield one


def test_a_key_finds_what_others_do_not_and_the_ledger_has_only_that(server):
    key, before = server.workspace.grant("studio", "circle").key, len(server.workspace.log().entries)

    def found(key, queries=shapes.NAMES):
        reply = server.post({"image": data_url(IMAGE), "queries": queries}, key, "detect").json()
        return {box["label"] for box in reply["detections"]}, reply["memories"]

    assert found(key) == ({"circle", "square"}, ["circle"])
    assert found(None) == ({"square"}, []) and found(key, ["square", "cross"])[1] == []
    assert [entry.who for entry in server.workspace.log().entries[before:]] == ["studio"]
    assert server.post({"messages": asking("panda")}).json()["error"]["code"] == "wrong_route"
    assert server.post({"image": data_url(IMAGE), "queries": ["?"]}, route="detect").status_code == 400


def test_the_page_draws_both_results(server, tmp_path):
    IMAGE.save(tmp_path / "a.png")
    with chromium() as browser:
        browser.get(server.url)
        browser.find_element("id", "photo").send_keys(str(tmp_path / "a.png"))
        until(browser.find_element("id", "preview").is_displayed)
        browser.find_element("id", "key").send_keys(server.workspace.grant("page", "circle").key)
        browser.find_element("id", "question").send_keys(", ".join(shapes.NAMES) + "\n")
        without, with_it = (browser.find_element("id", side) for side in ("without", "with"))
        until(lambda: "used" in without.text and "used" in with_it.text)
        assert "\ncircle " in with_it.text and "\nsquare " in without.text and "circle" not in without.text
        assert with_it.find_element("tag name", "canvas").is_displayed() and not browser.get_log("browser")
