"""The public face of the benchmarks. Torch is imported only once the arguments are known to be usable."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from unsee.bench.plans import QUICK, DetectionPlan, MemoryPlan, Plan, QueuePlan, SpeedPlan, TextPlan
from unsee.bench.results import Benchmark
from unsee.errors import InputError
from unsee.files import check_replaceable, check_writable
from unsee.methods.registry import REMOVE, detector_method, generative_method
from unsee.progress import Progress, silent
from unsee.settings import read_values
from unsee.workflows.arguments import PathLike, check_seed, config_of, listed, optional_path, path_of

DEFAULT_OUT = "unsee-bench"
_MODELS = {
    "generative": "HuggingFaceTB/SmolVLM-256M-Instruct",
    "text": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "detector": "google/owlvit-base-patch32",
}
_KINDS = {"generative": "vision-language model", "text": "text model", "detector": "detector"}
_SUITES: dict[str, tuple[type[Plan], list[str]]] = {
    "memory": (MemoryPlan, ["generative"]),
    "detection": (DetectionPlan, ["detector"]),
    "speed": (SpeedPlan, ["generative"]),
    "queue": (QueuePlan, ["generative", "text"]),
    "text": (TextPlan, ["text"]),
}
"""Each with the kinds of model that it takes, the default's first."""


def run_benchmark(
    suite: str,
    *,
    data: PathLike,
    model: PathLike | None = None,
    out: PathLike = DEFAULT_OUT,
    quick: bool = False,
    methods: str | Sequence[str] = (),
    outside: PathLike | None = None,
    config: PathLike | Mapping[str, Any] | None = None,
    seed: int = 0,
    device: str = "auto",
    dtype: str = "auto",
    distributed: bool = False,
    progress: Progress = silent,
) -> Benchmark:
    """Run `memory`, `detection`, `speed`, `queue` or `text`, and write its tables and plots into `out`.

    The same call resumes. `outside` holds questions on general ability, or for a detector another data set's boxes.
    """
    if suite not in _SUITES:
        raise InputError(f"Unknown suite {suite!r}. Use {', '.join(_SUITES)}.")
    check_seed(seed)
    if not (folder := path_of(data)).is_dir():
        raise InputError(f"--data: there is no folder at {folder}.")
    plan_type, kinds = _SUITES[suite]
    plan = _plan(plan_type, quick, listed(methods), config)
    # Each suite's module has `read`, which checks the data, and `measure`.
    module = import_module(f"unsee.bench.{suite}.suite")
    name = str(model or _MODELS[kinds[0]])

    from unsee.models.source import locate

    by_model = {"sees": locate(name, weights=False).kind != "text"} if suite == "queue" else {}
    given = module.read(folder, optional_path(outside), plan, seed, **by_model)
    check_writable(path_of(out))
    _check_names_free(suite, path_of(out))

    from unsee.bench.run import Run, clear_abandoned
    from unsee.bench.writing import write
    from unsee.models.device import choose_compute, described
    from unsee.models.distributed import on_main_process, process_group

    if locate(name, weights=False).kind not in kinds:
        raise InputError(f"The {suite} suite takes a {' or a '.join(_KINDS[kind] for kind in kinds)}, unlike {name}.")
    with process_group(distributed):
        # The text suite fine-tunes all weights, and half precision would round its steps away.
        compute = choose_compute(device, "float32" if suite == "text" else dtype)
        on_main_process(lambda: clear_abandoned(path_of(out)))
        fields = module.measure(Run(locate(name), compute, seed, path_of(out), progress), given, plan)
        fields["notes"] += [
            "--quick takes a small sample and few steps. It shows that all runs, and ranks nothing."
        ] * quick
        fields["notes"] += ["The papers' own figures come from other models and data."] * (
            suite not in ("queue", "text")
        )
        result = Benchmark(
            suite=suite,
            model=name,
            quick=quick,
            seed=seed,
            device=described(compute.device),
            dtype=compute.dtype_name,
            **fields,
        )
        return on_main_process(lambda: write(result, path_of(out)))


def _plan(kind: type[Plan], quick: bool, methods: list[str], config: PathLike | Mapping[str, Any] | None) -> Plan:
    base, own = QUICK[kind] if quick else {}, read_values(kind, config_of(config)).model_dump(exclude_unset=True)
    usual, changed = base.get("settings", {}), own.get("settings", {})
    settings = {key: usual.get(key, {}) | changed.get(key, {}) for key in usual | changed}
    chosen = {"methods": tuple(dict.fromkeys(methods))} if methods else {}
    plan = kind.model_validate(base | own | {"settings": settings} | chosen)
    if kind is SpeedPlan and len(plan.methods) > 1:
        raise InputError("The speed suite times one method against the plain recipe.")
    read = detector_method if kind is DetectionPlan else generative_method
    # The text suite's baselines are its own, and take no settings of `forget`.
    for method in {REMOVE} if kind is TextPlan else {*plan.methods, *plan.settings} - {"all", "plain"}:
        read(method, plan.overrides(method))
    return plan


def _check_names_free(suite: str, out: Path) -> None:
    """Tables are written over only beside the results of an earlier run."""
    check_replaceable(results := out / f"{suite}.json", b'"tables"')
    for path in () if results.exists() else (*out.glob(f"{suite}.md"), *out.glob(f"{suite}-*.[cp][sn][vg]")):
        raise InputError(f"{path} is in the way, and unsee did not write it. Move it, or name another folder.")
