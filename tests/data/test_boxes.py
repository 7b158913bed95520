import json
import random

import numpy as np
import pytest
from PIL import Image

from unsee import InputError
from unsee.data.boxes import read_boxes

CLASSES = ["no", "St. Bernard", "熊猫"]
WIDTH, HEIGHT = 200, 100


def images(seed):
    rng = random.Random(seed)

    def box():
        left, top = rng.randrange(100), rng.randrange(50)
        return rng.choice(CLASSES), [left, top, left + rng.randint(1, 100), top + rng.randint(1, 50)]

    return {f"{number}.jpg": [box() for _ in range(number)] for number in range(4)}


def coco(photos):
    ids = dict(zip(CLASSES, (90, 1, 7), strict=True))
    content = {
        "images": [{"id": n, "file_name": name, "width": WIDTH, "height": HEIGHT} for n, name in enumerate(photos)],
        "categories": [{"id": id_, "name": name} for name, id_ in ids.items()],
        "annotations": [
            {"image_id": n, "category_id": ids[label], "bbox": [a, b, c - a, d - b]}
            for n, boxes in enumerate(photos.values())
            for label, (a, b, c, d) in boxes
        ],
    }
    return {"boxes.json": json.dumps(content, indent=1)}


def odvg(photos):
    instances = {name: [{"bbox": b, "label": CLASSES.index(c)} for c, b in boxes] for name, boxes in photos.items()}
    rows = [
        {"filename": n, "width": WIDTH, "height": HEIGHT, "detection": {"instances": i}} for n, i in instances.items()
    ]
    return {"boxes.jsonl": "\n".join(map(json.dumps, rows)), "label_map.json": json.dumps(dict(enumerate(CLASSES)))}


def yolo(photos):
    files = {"data.yaml": f"train: images\nnames: [{', '.join(CLASSES)}]\n"}
    for name, boxes in photos.items():
        shares = [(CLASSES.index(label), *np.divide(box, [WIDTH, HEIGHT] * 2)) for label, box in boxes]
        lines = [f"{n} {(a + c) / 2} {(b + d) / 2} {c - a} {d - b}\n" for n, a, b, c, d in shares]
        files |= {f"labels/{name[:-4]}.txt": "".join(lines)} if lines else {}
    return files


def voc(photos):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    files = {}
    for name, boxes in photos.items():
        objects = "\n".join(f"<object><name>{c}</name><bndbox>{corners.format(*b)}</bndbox></object>" for c, b in boxes)
        size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
        files[f"voc/{name[:-4]}.xml"] = f"<annotation><filename>{name}</filename>{size}\n{objects}</annotation>"
    return files


def written(folder, files, *, windows=False, size=(WIDTH, HEIGHT), **options):
    (folder / "images").mkdir()
    for number in range(4):
        Image.new("RGB", size).save(folder / f"images/{number}.jpg", **options)
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text, "utf-8-sig" if windows else "utf-8", newline="\r\n" if windows else "\n")
    return read_boxes(folder / next(iter(files)).split("/")[0], folder)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("writer", [coco, odvg, yolo, voc])
def test_every_format_gives_the_same_boxes_however_it_was_saved(tmp_path, writer, seed):
    photos = images(seed)
    found = written(tmp_path, writer(photos), windows=bool(seed % 2))
    read = {
        a.photo.path.name: list(zip(a.objects.labels, a.objects.boxes.round(6).tolist(), strict=True))
        for a in found.photos
    }
    assert read == photos


@pytest.mark.parametrize(
    ("writer", "old", "new", "message"),
    [
        (coco, '"id": 90', '"id": 91', r"annotation \d: its category_id, 90, is not listed"),
        (coco, '"bbox"', '"box"', "annotation 1: the field 'bbox' is missing"),
        (coco, "3.jpg", "9.jpg", "no photo '9.jpg'"),
        (odvg, '"label": 0', '"label": 5', r"line \d: the label 5 has no `category`"),
        (yolo, " 0.", " 20.", "line 1: coordinates must be shares"),
        (voc, "</annotation>", "", "0.xml: not valid XML"),
        (voc, "<xmin>", "<xmin>99", "outside the photo, or its corners are swapped"),
    ],
)
def test_a_fault_is_named_with_its_place(tmp_path, writer, old, new, message):
    with pytest.raises(InputError, match=message):
        written(tmp_path, {name: text.replace(old, new) for name, text in writer(images(1)).items()})


def test_boxes_made_before_a_photo_was_turned_upright_are_reported(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    with pytest.raises(InputError, match="annotated as 200 x 100, but .* is 100 x 200 when upright"):
        written(tmp_path, coco(images(0)), exif=exif)


def test_boxes_follow_a_photo_that_was_scaled(tmp_path):
    found = written(tmp_path, coco(images(0)), size=(100, 50))
    assert (found.photos[1].objects.boxes[0] * 2).tolist() == images(0)["1.jpg"][0][1]
    assert "scaled to fit" in found.notes[0]


def test_a_caption_s_phrases_are_not_classes(tmp_path):
    grounding = {"caption": "Two dogs.", "regions": [{"phrase": "Two dogs", "bbox": [[0, 0, 5, 5], [9, 9, 20, 20]]}]}
    found = written(tmp_path, {"a.jsonl": json.dumps({"filename": "0.jpg", "grounding": grounding})})
    assert (found.classes, found.photos[0].objects.labels) == ([], ("Two dogs",) * 2)
