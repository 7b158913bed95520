"""Put a server together."""

from collections.abc import Callable
from ipaddress import ip_address

from unsee.models.checkpoint import load_chat
from unsee.models.device import Compute
from unsee.models.source import saved_at
from unsee.server.access import AccessControl
from unsee.server.app import application, listening, run
from unsee.server.chat_engine import ChatEngine, text_check
from unsee.server.detector_engine import DetectorEngine
from unsee.server.limits import Limits
from unsee.server.metrics import Metrics
from unsee.server.proxy.memories import MemoryReader
from unsee.server.proxy.options import EngineOptions
from unsee.server.proxy.replica import EngineSetup
from unsee.server.proxy.service import ProxyService
from unsee.server.service import Job
from unsee.server.worker import Engine, Worker
from unsee.storage.manifest import Manifest
from unsee.storage.store import Store
from unsee.workflows.inference import LoadedDetector, LoadedRelease


def serve(
    store: Store,
    address: tuple[str, int],
    limits: Limits,
    require_key: bool,
    compute: Compute,
    engine: EngineOptions | None,
    ready: Callable[[str], None],
) -> None:
    control, metrics = AccessControl(store, require_key), Metrics()
    with listening(*address) as listener:
        service: Worker | ProxyService
        if engine:
            setup = EngineSetup(store, MemoryReader(control), engine, limits, load_chat(saved_at(store.release)))
            service = ProxyService(control, setup, compute)
            limits = limits.model_copy(update={"batch": limits.batch * engine.replicas})
        else:
            service = _built_in(control, limits, metrics, compute)
        with service.working():
            is_public = not ip_address(listener.getsockname()[0]).is_loopback
            run(application(service, limits, metrics, is_public), listener, ready)


def _built_in(control: AccessControl, limits: Limits, metrics: Metrics, compute: Compute) -> Worker:
    store, is_detector = control.store, control.store.opened().kind == "detector"

    def load(manifest: Manifest) -> Engine:
        release = (LoadedDetector if is_detector else LoadedRelease)(store, manifest, compute)
        # Read now, while the files are those that were loaded: the next release will take their place.
        store.check_release(release.digest, manifest.release)
        if isinstance(release, LoadedDetector):
            return DetectorEngine(release, control)
        assert isinstance(release, LoadedRelease)
        return ChatEngine(release, control, limits, metrics.batch.observe)

    check = _unchecked if is_detector else text_check(load_chat(saved_at(store.release)), limits)
    return Worker(control, load, check, limits.batch)


def _unchecked(job: Job) -> None:
    """A detector's queries were checked as they were read."""
