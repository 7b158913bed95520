"""Whose turn it is, with an engine that only notes what it is asked."""

from pathlib import Path
from threading import Event
from types import SimpleNamespace

from PIL import Image
from serving import until

from unsee.data.photos import Photo, encoded
from unsee.models.streaming import Sampling
from unsee.server import photos, worker
from unsee.server.service import ChatTask, Job


class Slow(Photo):
    """It decodes once it is let."""

    let = Event()

    def open(self):
        assert self.let.wait(60)
        return super().open()


def test_a_large_photo_holds_up_no_other_caller_and_each_photo_has_its_own_turn(monkeypatch):
    monkeypatch.setattr(photos, "_LARGE_PIXELS", 100)
    manifest, done = SimpleNamespace(kind="generative", edition="a"), []
    control = SimpleNamespace(
        store=SimpleNamespace(opened=lambda: manifest), access=lambda _: SimpleNamespace(manifest=manifest)
    )
    engine = SimpleNamespace(edition="a", jobs=[], has_seen=lambda *_: False)
    engine.see, engine.begin = lambda key, _: done.append(f"see {key}"), lambda job, _: done.append(f"begin {job.key}")

    def job(key, kind, side, count):
        shown = [kind(Path("a"), encoded(Image.new("L", (side, side)), "PNG")) for _ in range(count)]
        return Job(key, key, "none", ChatTask([], [shown], Sampling(1)), done.append, Event())

    with (running := worker.Worker(control, lambda _: engine, lambda _: None, 1)).working():
        running.submit(job("large", Slow, 20, 2))
        running.submit(job("small", Photo, 5, 1))
        until(lambda: done)
        Slow.let.set()
        until(lambda: len(done) == 3)
    assert done == ["begin small", "see large", "begin large"]
