"""SafeDetect's settings, with those of its ablations."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from unsee.methods.detector.base import LoraSettings


class SafeDetectSettings(LoraSettings):
    image_learning_rate: PositiveFloat = 0.00005
    """For the layers that read the photo."""
    epsilon: float = Field(0.001, gt=0, le=1)
    image_epsilon: float = Field(0.01, gt=0, le=1)
    flow_weight: NonNegativeFloat = 1.0
    decoupling_weight: NonNegativeFloat = 1.0
    general_weight: NonNegativeFloat = 100.0
    """Of the cost of disturbing what the text layers make of ordinary nouns."""
    null_space: bool = True
    decoupling_at: Literal["decoder", "box-head"] = "decoder"
    printed: bool = False
    """The paper's formulas as printed, without the corrections."""
