"""Open-vocabulary detectors, behind one interface."""

from unsee.models.detectors.base import Detector
from unsee.models.detectors.grounding import Grounding
from unsee.models.detectors.owl import Owl

DETECTORS: dict[str, type[Detector]] = {
    "owlvit": Owl,
    "owlv2": Owl,
    "grounding-dino": Grounding,
    "mm-grounding-dino": Grounding,
}
"""By `model_type`."""
