"""The README of an export."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath

from jinja2 import Environment, PackageLoader, StrictUndefined

from unsee.data.names import Names
from unsee.models.families import FAMILIES
from unsee.report import Report
from unsee.storage.manifest import ConceptRecord, Manifest

_HUB_NAME = re.compile(r"[\w.-]+/[\w.-]+", re.ASCII)
_TASKS = {"generative": "image-text-to-text", "text": "text-generation", "detector": "zero-shot-object-detection"}
_TASKS |= dict.fromkeys(("siglip", "clip"), "zero-shot-image-classification")


def of_release(
    manifest: Manifest, model_type: str, report: Report, records: Mapping[str, ConceptRecord], names: bool
) -> str:
    """Of the report it takes the figures alone: its notes, its examples and its general words hint at the concepts."""
    labels = {d.name: d.name if names else f"concept {number}" for number, d in enumerate(records.values(), 1)}
    original = manifest.original
    on_hub = bool(original.revision and _HUB_NAME.fullmatch(original.name))
    name, spellings = (
        original.name if on_hub else PurePath(original.name).name,
        [d.spellings for d in records.values()],
    )
    if not names and any(Names(tuple(own)).occur_in(name) for own in spellings):
        name, on_hub = "a checkpoint", False
    methods = {records[concept.id].method for concept in manifest.having("forgotten")}
    return _filled(
        "release",
        manifest=manifest,
        task=_TASKS.get(model_type) or _TASKS[manifest.kind],
        report=report,
        original=name,
        on_hub=on_hub,
        methods=sorted(filter(None, methods)) or [report.method],
        count=len(manifest.having("forgotten", "erased")),
        names=[records[concept.id].name for concept in manifest.having("forgotten") if names],
        labels=labels,
        untiled=FAMILIES[model_type].untiled if model_type in FAMILIES else {},
    )


def of_memory(kind: str, manifest: Manifest, names: Sequence[str], **facts: object) -> str:
    return _filled("memory", format=kind, manifest=manifest, names=names, **facts)


def _filled(card: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=StrictUndefined,
    )
    environment.filters["text"] = lambda text: re.sub(r"([\\`*_\[\]<>|#&~$:])", r"\\\1", text)
    return environment.get_template(f"{card}_card.jinja").render(values)
