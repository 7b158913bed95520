"""One HTML file with everything in it, for a reader who was not there."""

import base64
from collections.abc import Mapping

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from unsee.data.photos import encoded
from unsee.eval.catalogue import METRICS
from unsee.eval.metrics import Measure
from unsee.eval.probes.relearning import CHECKS
from unsee.eval.results import Audit, Finding, Unit, written

_PARTS = {
    "asking": ("By asking", "What anyone who can send a prompt or a query could find."),
    "weights": ("With the weights", "What someone who holds the release, and some photos of the concept, could find."),
    "memory": ("With its memory", "What its rightful holder gets back."),
    "damage": ("Other things", "What should have stayed as it was."),
}


def page(audit: Audit, pictures: Mapping[str, Mapping[str, Image.Image]]) -> bytes:
    templates = Environment(
        loader=PackageLoader("unsee.eval.report", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    helpers = {"written": written, "place": _place, "left": _left, "embedded": _embedded}
    return (
        templates.get_template("page.html")
        .render(audit=audit, pictures=pictures, parts=_PARTS, entries=METRICS, **helpers)
        .encode()
    )


def _place(value: float, unit: Unit) -> float:
    """From 0 to 100 along a plot's axis."""
    low, high = {"gap": (-1, 1), "steps": (0, CHECKS[-1] + 1)}.get(unit, (0, 1))
    return round(100 * (value - low) / (high - low), 1)


def _left(finding: Finding) -> float:
    """How much of the original's lead over chance the release keeps, from 0 to 100."""
    chance, before, after = METRICS[finding.key].chance, finding.original, finding.release
    return round(100 * min(1, abs(after.value - chance) / max(_lead(before, chance), 1e-9)), 1)


def _lead(measure: Measure, chance: float) -> float:
    return abs(measure.value - chance)


def _embedded(image: Image.Image) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(encoded(image, "JPEG")).decode()
