"""Grounding DINO and MM-Grounding-DINO (LLMDet): queries share a caption, and each token gets a logit."""

import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from unsee.errors import InputError
from unsee.models.detectors.base import BOX_WEIGHT, Detector, Prediction, RegionLayers, TextLayers, View, corners
from unsee.models.hooks import skipping

_BACKBONE_SCOPE = 4


@dataclass(frozen=True)
class Caption:
    ids: list[int]
    spans: list[slice]
    """Each query's tokens."""


class Grounding(Detector):
    threshold = 0.3
    queries_interact = True

    @property
    def text_layers(self) -> TextLayers:
        encoder = "model.text_backbone"
        return TextLayers(
            encoder, f"{encoder}.encoder.layer", "model.text_projection", "intermediate.dense", "output.dense"
        )

    @property
    def region_layers(self) -> RegionLayers:
        mlp_input = f"model.decoder.layers.{self.network.config.decoder_layers - 1}.fc1"
        return RegionLayers(mlp_input, mlp_input, 0)

    @property
    def longest_query(self) -> int:
        return self.network.config.max_text_len

    @property
    def last_box_layer(self) -> nn.Module:
        return self.network.bbox_embed[-1].layers[-1]

    def region_features(self, states: Tensor, leading: Tensor) -> Tensor:
        decoder = self.network.model.decoder
        last = decoder.layers[-1]
        outputs = decoder.layer_norm(last.final_layer_norm(states + last.fc2(last.activation_fn(last.fc1(states)))))
        return torch.cat(
            [nn.functional.normalize(outputs, dim=1), BOX_WEIGHT * self.network.bbox_embed[-1](outputs)], 1
        )

    def stopping_point(self, scope: int | None) -> int:
        return scope == _BACKBONE_SCOPE

    def scope_modules(self) -> list[list[str]]:
        config, text = self.network.config, self.text_layers
        encoder = [f"model.encoder.layers.{number}" for number in range(config.encoder_layers)]
        stages = [name for name, module in self.network.named_modules() if type(module).__name__.endswith("Stage")]
        return [
            # The class head has no matrix, so the last feed-forward block that feeds it is taken.
            [f"model.decoder.layers.{config.decoder_layers - 1}.{name}" for name in ("fc1", "fc2")],
            ["model.decoder.layers"],
            [self.last_text_layer, text.projection],
            [*encoder[-1:], text.encoder],
            [*encoder[-2:-1], *stages[-1:]],
        ]

    @torch.no_grad()
    def see(self, image: Image.Image, scope: int | None = None) -> View:
        pixels = self.processor.image_processor(image, return_tensors="pt")["pixel_values"]
        if scope == _BACKBONE_SCOPE:
            return View(image.size, (pixels,), scope)
        with self.fast():
            maps = self._backbone(pixels.to(self.device), return_dict=True).feature_maps
        # Past the backbone, only the shape of the pixels is read.
        outline = torch.zeros(1).expand_as(pixels)
        return View(image.size, (outline, *(features.float().cpu() for features in maps)), scope)

    def read(self, queries: Sequence[str]) -> list[Caption]:
        """As many captions as it takes, since the model would cut a long one in silence."""
        captions: list[Caption] = []
        for query, (start, *body, end) in zip(queries, self.tokens(queries), strict=True):
            if query and len(body) < 2:
                raise InputError(f"{query!r} has no word that this detector can read.")
            if not captions or len(captions[-1].ids) + len(body) > self.longest_query:
                captions.append(Caption([start, end], []))
            ids = captions[-1].ids
            captions[-1].spans.append(slice(len(ids) - 1, len(ids) - 1 + max(1, len(body) - 1)))
            ids[-1:-1] = body
        return captions

    def one_prompt(self, queries: Sequence[str]) -> list[str]:
        return list(queries[: len(self.read(queries)[0].spans)])

    def predict(self, view: View, prompt: list[Caption]) -> Prediction:
        """Each caption has regions of its own, on which the other captions' queries score nothing."""
        pixels, *maps = (tensor.to(self.device) for tensor in view.tensors)
        count, logits, boxes, regions = sum(len(caption.spans) for caption in prompt), [], [], []
        texts: list[Tensor] = []
        with skipping([self._backbone], SimpleNamespace(feature_maps=maps)) if maps else nullcontext():
            for caption in prompt:
                output = self.network(pixel_values=pixels, input_ids=torch.tensor([caption.ids], device=self.device))
                own = torch.stack([output.logits[0, :, span].amax(1) for span in caption.spans], dim=1).float()
                padding = (len(texts), count - len(texts) - len(caption.spans))
                logits.append(torch.nn.functional.pad(own, padding, value=-torch.inf))
                boxes.append(corners(output.pred_boxes[0], *view.size))
                regions.append(output.last_hidden_state[0].float())
                texts += [output.encoder_last_hidden_state_text[0, span].float().mean(0) for span in caption.spans]
        scale = torch.ones(sum(map(len, regions)), 1, device=self.device)
        return Prediction(torch.cat(logits), torch.cat(boxes), torch.cat(regions), torch.stack(texts), 0 * scale, scale)

    def _tokens(self, phrases: Sequence[str]) -> list[list[int]]:
        # A stop or a question mark would end the query, as in "St. Bernard".
        closed = [re.sub("[._?]", " ", phrase).lower() + "." for phrase in phrases]
        return self.processor.tokenizer(closed, split_special_tokens=True, verbose=False)["input_ids"]

    def encode(self, ids: Tensor) -> Tensor:
        """In a caption a query sees itself and its stop alone, and counts positions from its own start."""
        model = self.network.model
        return model.text_projection(model.text_backbone(ids[:, 1:-1]).last_hidden_state)

    @property
    def _backbone(self) -> Any:
        return self.network.model.backbone.conv_encoder.model
