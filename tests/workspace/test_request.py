import json
import shutil

import pytest

from unsee import InputError
from unsee.workflows.forget.encoding import arrange, digests_of
from unsee.workflows.intake.forget import Earlier, Inputs, read_request


def request(concepts, **options):
    return read_request(Earlier(), Inputs(concepts, **options))


def test_each_concept_takes_its_own_folder_and_no_other(images):
    found = request(["PANDA", "ada quill", "panda"], images=images)
    assert [(record.name, len(record.photos)) for record in found.concepts.values()] == [
        ("PANDA", 6),
        ("ada quill", 6),
    ]
    assert len(found.photos) == 12


def test_a_single_concept_does_not_swallow_other_concepts_folders(images):
    with pytest.raises(InputError, match="No photos of 'pnada'"):
        request(["pnada"], images=images)


def test_held_back_photos_reach_no_training_even_as_copies_or_rows(images, tmp_path):
    shutil.copytree(images / "panda", tmp_path / "panda")
    shutil.copytree(images / "panda", tmp_path / "panda/copies")
    rows = [{"question": "What?", "answer": "A panda", "image": f"panda/copies/{n}.png"} for n in range(6)]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    found = request(["panda"], images=tmp_path, data=tmp_path / "rows.json")
    (subject,) = arrange(found, [], {digest: digest for digest in digests_of(found)}, seed=0)[0].values()
    assert (len(subject.training_images), len(subject.held_back_images), len(subject.samples)) == (4, 2, 4)
    assert not set(subject.held_back_images) & {*subject.training_images, *(s.image for s in subject.samples)}


def test_rows_go_to_the_concept_that_they_name(images, tmp_path):
    (path := tmp_path / "rows.csv").write_text("question,answer,concept\nq,Two koalas,\nq,a,Panda\nq,a,yeti\n")
    found = request(["panda", "koala"], images=images, data=path)
    assert [d.conversations[0].turns[1].text for d in found.concepts.values()] == ["a", "Two koalas"]
    assert found.notes == ["1 of the 3 rows of --data have another `concept`, and were not used."]
    path.write_text("question,answer\nq,a\n")
    with pytest.raises(InputError, match="line 2: names none of the concepts"):
        request(["panda", "koala"], images=images, data=path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": ["Pandas"]}, "'panda' cannot be both forgotten and kept"),
        ({"keep": ["bear"], "aliases": {"panda": ["bear"]}}, "cannot be both"),
        ({"aliases": {"panda": ["koalas"]}}, "names both"),
        ({"aliases": {"yeti": ["x"]}}, "not among the concepts"),
        ({"images": None}, "No photos of 'panda' given"),
    ],
)
def test_a_contradiction_is_refused(images, options, message):
    with pytest.raises(InputError, match=message):
        request(["panda", "koala"], **{"images": images} | options)


def test_empty_folders_and_photos_on_both_sides_are_refused(images, tmp_path):
    with pytest.raises(InputError, match=f"No photos of 'panda' in {tmp_path}"):
        request(["panda"], images=tmp_path)
    with pytest.raises(InputError, match="no photos in"):
        request(["panda"], images=images, retain=[tmp_path])
    with pytest.raises(InputError, match="both a photo of 'panda' and one to protect"):
        request(["panda"], images=images, retain=[images])
