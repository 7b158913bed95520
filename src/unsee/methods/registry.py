"""Each method by its name. A method's module, and torch with it, is imported only when it is used."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, get_type_hints

from unsee.errors import InputError
from unsee.settings import Config, config_values, validated

if TYPE_CHECKING:
    from unsee.methods.base import Method
    from unsee.methods.detector.base import DetectorMethod

REMOVE, BY_NAME, BOTH_SIDES = "remove", "by-name", "both-sides"
GENERATIVE = {
    REMOVE: "remove.method:Remove",
    "dsm": "tokens.dsm:Dsm",
    "dsm-sow": "tokens.sow:DsmSow",
    "sfr": "tokens.staged:Sfr",
    "at": "tokens.staged:At",
    "npo": "tokens.npo:Npo",
}
DETECTOR = {
    BY_NAME: "detector.remove.method:ByName",
    BOTH_SIDES: "detector.remove.method:BothSides",
    "safedetect": "detector.safedetect.method:SafeDetect",
    "ga": "detector.baselines.ascent:GradientAscent",
    "graddiff": "detector.baselines.ascent:GradientDifference",
    "npo": "detector.baselines.ascent:DetectorNpo",
    "multidelete": "detector.baselines.saliency:MultiDelete",
    "influence": "detector.baselines.saliency:Influence",
    "salun": "detector.baselines.saliency:SalUn",
    "gdr-gma": "detector.baselines.surgery:GdrGma",
    "munba": "detector.baselines.surgery:Munba",
    "cliperase": "detector.baselines.cross_modal:ClipErase",
    "cagul": "detector.baselines.cross_modal:Cagul",
}
_REDIRECT_SETTINGS = ("neurons", "quiet_steps", "signal_steps", "gates", "blank_steps")


def generative_method(name: str | None = None, config: Config = None) -> "Method":
    """With its settings. If there is no `name`, the config's `method` counts, or else the default."""
    values = config_values(config)
    if (name := name or values.get("method", REMOVE)) == "redirect":
        raise InputError(
            f"The method `redirect` is gone: `{REMOVE}`, the default, replaces it. Leave the method out, and take "
            "its learning_rate, steps and rounds out of --config. A workspace that it wrote is migrated by that run."
        )
    if old := [key for key in _REDIRECT_SETTINGS if key in values]:
        raise InputError(
            f"{', '.join(old)}: only the method `redirect` had this, and `{REMOVE}` has replaced it. Take it out of "
            "--config, with any learning_rate, steps and rounds that were chosen for `redirect`."
        )
    return _configured(GENERATIVE, str(name), config)


def detector_method(name: str | None = None, config: Config = None, default: str = BY_NAME) -> "DetectorMethod":
    return _configured(DETECTOR, str(name or config_values(config).get("method", default)), config)


def _configured(methods: dict[str, str], name: str, config: Config) -> Any:
    if name not in methods:
        raise InputError(f"Unknown method {name!r} for this kind of model. Use {', '.join(methods)}.")
    method, settings = _classes(methods[name])
    values = {key: value for key, value in config_values(config).items() if key != "method"}
    # One file may serve several methods, so a key that only another one has is passed over.
    for key in values.keys() - settings.model_fields.keys():
        if any(key in _classes(path)[1].model_fields for path in methods.values()):
            del values[key]
    return method(name, validated(settings, method.defaults | values, config))


def _classes(path: str) -> tuple[Any, Any]:
    """A method's class, and that of its settings."""
    method = resolve_name(f"unsee.methods.{path}")
    return method, get_type_hints(method)["settings"]
