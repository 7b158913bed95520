"""Pascal VOC: an XML file a photo."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from unsee.data.boxes.annotations import Annotations, Region, numbers, reading
from unsee.errors import InputError

_MAX_BYTES = 16 << 20


def read_voc(files: Sequence[Path], found: Annotations) -> None:
    for path in files:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{path} is over the limit of {_MAX_BYTES >> 20} MiB for an XML file.")
        try:
            root = ElementTree.parse(path).getroot()
        except (ElementTree.ParseError, LookupError, ValueError) as error:
            raise InputError(f"{path}: not valid XML ({error}).") from None
        with reading(path):
            size = numbers([root.findtext(f"size/{side}") or 0 for side in ("width", "height")], 2)
            found.add(_text(root, "filename"), size if all(size) else None, map(_region, root.findall("object")))


def _region(entry: ElementTree.Element) -> Region:
    corners = numbers([_text(entry, f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax")], 4)
    return Region(_text(entry, "name"), corners, crowd=(entry.findtext("difficult") or "").strip() == "1")


def _text(parent: ElementTree.Element, path: str) -> str:
    if not (text := (parent.findtext(path) or "").strip()):
        raise KeyError(path)
    return text
