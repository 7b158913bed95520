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
    ready: Callable[[str], None],
) -> None:
    control, metrics, is_detector = AccessControl(store, require_key), Metrics(), store.opened().kind == "detector"

    def load(manifest: Manifest) -> Engine:
        release = (LoadedDetector if is_detector else LoadedRelease)(store, manifest, compute)
        # Read now, while the files are those that were loaded: the next release will take their place.
        store.check_release(release.digest, manifest.release)
        if isinstance(release, LoadedDetector):
            return DetectorEngine(release, control)
        assert isinstance(release, LoadedRelease)
        return ChatEngine(release, control, limits, metrics.batch.observe)

    with listening(*address) as listener:
        check = _unchecked if is_detector else text_check(load_chat(saved_at(store.release)), limits)
        worker = Worker(control, load, check, limits.batch)
        with worker.working():
            is_public = not ip_address(listener.getsockname()[0]).is_loopback
            run(application(worker, limits, metrics, is_public), listener, ready)


def _unchecked(job: Job) -> None:
    """A detector's queries were checked as they were read."""
