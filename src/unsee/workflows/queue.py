"""`forget --requests`: each row of a sheet is a request of its own, with its own commit and its own outcome."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from unsee.data.photos import find_photos
from unsee.data.requests import RequestRow
from unsee.data.tables import csv_bytes
from unsee.errors import InputError, TrainingError, UnknownConcept
from unsee.files import check_replaceable, check_writable, digest_bytes, write_atomically
from unsee.models import distributed
from unsee.report import Figure
from unsee.results import Estimate, RequestOutcome
from unsee.settings import Config, config_values
from unsee.storage.attribution import Attribution
from unsee.storage.lookup import figures_on
from unsee.storage.manifest import ConceptRecord, Manifest, Protection, RequestEntry, RequestRecord, RowOutcome
from unsee.storage.store import Store
from unsee.workflows.forget.run import Checked, check
from unsee.workflows.intake.forget import MAX_CONCEPTS, Earlier, Inputs, Request, name_keys
from unsee.workflows.original import OriginalCheckpoint
from unsee.workflows.release import Candidate, Runtime, Transaction, Weights

_COLUMNS = ("request_id", "concept", "outcome", "detail")


class RequestQueue:
    def __init__(
        self,
        store: Store,
        original: Callable[[Manifest | None], OriginalCheckpoint],
        shared: Inputs,
        method: str | None,
        config: Config,
        who: str | None,
        runtime: Runtime,
    ) -> None:
        """`shared` holds what all rows have in common, such as the names to keep."""
        self._store, self._original, self._shared = store, original, shared
        self._method, self._config, self._who, self._runtime = method, config, who, runtime
        self._tuned = manifest.tuned if (manifest := self._manifest()) else None

    def run(self, rows: Sequence[RequestRow], out: Path | None) -> list[RequestOutcome]:
        decided, outcomes = self._checked(rows)[0], list[RequestOutcome]()
        for number, row in enumerate(rows):
            if (outcome := decided.get(number)) is None:
                self._runtime.progress(f"Request {row.request_id}, row {number + 1} of {len(rows)}: {row.name}", 0, 1)
                result, detail = self._decide(row)
                outcome = RequestOutcome(request_id=row.request_id, concept=row.name, outcome=result, detail=detail)
            outcomes.append(outcome)
            if out and (number not in decided or row is rows[-1]):
                table = [_COLUMNS, *([getattr(each, key) for key in _COLUMNS] for each in outcomes)]
                distributed.on_main_process(partial(write_atomically, out, csv_bytes(table), private=True))
        return outcomes

    def estimate(self, rows: Sequence[RequestRow]) -> Estimate:
        if not (waiting := self._checked(rows)[1]):
            raise InputError("Every row of the sheet has been decided, so there is nothing to estimate.")
        first = waiting[0].estimate(self._runtime.compute)
        photos = {record.name: len(record.photos) for record in waiting[-1].request.concepts.values()}
        times = {"seconds": first.seconds * len(waiting), "most_seconds": first.most_seconds * len(waiting)}
        return first.model_copy(
            update=times | {"photos": photos, "notes": [f"{len(waiting)} rows are new.", *first.notes]}
        )

    def _checked(self, rows: Sequence[RequestRow]) -> tuple[dict[int, RequestOutcome], list[Checked]]:
        """The rows that need no work, by number, and the others. A fault in any row shows before the first is run."""
        manifest, decided, waiting = self._manifest(), dict[int, RequestOutcome](), list[Checked]()
        held, history, seen = Earlier.of(self._store, manifest), self._history(manifest), set[str]()
        causes: list[tuple[RequestRow, Attribution]] = []
        for number, row in enumerate(rows):
            with _naming(row):
                if row.request_id in seen:
                    repeated = {"outcome": "duplicate", "detail": "An earlier row has this id."}
                    decided[number] = RequestOutcome(request_id=row.request_id, concept=row.name, **repeated)
                elif manifest and (outcome := self._earlier(manifest, held, history.get(row.request_id), row)):
                    decided[number] = outcome
                else:
                    causes.append((row, self._cause(row)))
                    if inputs := self._inputs(held, row):
                        waiting.append(check(held, self._original(manifest), inputs, self._method, self._config))
                        if len(waiting) > MAX_CONCEPTS:
                            raise InputError(f"a run takes at most {MAX_CONCEPTS:,} new rows.")
                        held = replace(held, forgotten=waiting[-1].request.concepts)
            seen.add(row.request_id)
        every = [*held.forgotten.values()]
        for row, cause in causes:
            with _naming(row):
                cause.check_names_none_of(every)
        return decided, waiting

    def _history(self, manifest: Manifest | None) -> dict[str, RequestEntry]:
        """The last outcome of each id. Before a workspace kept them, only its ledger has the ids."""
        if manifest is None:
            return {}
        logged = [entry for entry, _ in self._store.ledger.entries() if entry.action == "forget" and entry.request]
        older = [
            RequestEntry(id=e.request or "", outcome="forgotten", concepts=e.concepts, revision="") for e in logged
        ]
        return {request.id: request for request in (*older, *manifest.requests)}

    def _earlier(
        self, manifest: Manifest, held: Earlier, entry: RequestEntry | None, row: RequestRow
    ) -> RequestOutcome | None:
        if entry is None:
            return None
        record = self._store.request(manifest, entry) if entry.revision else RequestRecord(time="", names=[])
        living = held.forgotten | held.restored
        names = [*record.names, *(name for id_ in entry.concepts if id_ in living for name in living[id_].spellings)]
        is_done = entry.outcome in ("forgotten", "duplicate")
        if not is_done and record.names and record.inputs != self._cause(row).inputs:
            return None
        if names and not _keys(*names) & _keys(row.name, *row.aliases):
            raise InputError(
                f"an earlier request for another name has the id {row.request_id!r}. Give this one its own."
            )
        detail = record.detail
        if is_done and not held.forgotten.keys() >= {*entry.concepts}:
            detail = (
                "It has since been restored."
                if held.restored.keys() & {*entry.concepts}
                else "It has since been erased."
            )
        return RequestOutcome(
            request_id=row.request_id, concept=row.name, outcome=entry.outcome, detail=detail, earlier=True
        )

    def _decide(self, row: RequestRow) -> tuple[RowOutcome, str]:
        manifest = self._manifest()
        held, cause = Earlier.of(self._store, manifest), self._cause(row)
        if (inputs := self._inputs(held, row)) is None:
            return self._record(row, "duplicate", "It was forgotten on an earlier request.", [*_matches(held, row)])
        checked = check(held, self._original(manifest), inputs, self._method, self._config)
        try:
            report = checked.run(Transaction(self._store, manifest, cause, self._runtime))
        except UnknownConcept as error:
            return self._record(row, "unknown", str(error))
        except TrainingError as error:
            return self._record(row, "missed", str(error))
        own = figures_on(report.figures, [checked.request.concepts[id_].name for id_ in checked.request.named])
        # An earlier concept's figure goes unnamed, since this record outlives that concept's.
        missed = [f.label if f in own else f"an earlier concept: {f.label}" for f in report.figures if f.met is False]
        detail = f"Missed: {'; '.join(dict.fromkeys(missed))}." * bool(missed)
        return ("forgotten", detail) if report.released else self._record(row, "missed", detail, figures=own)

    def _inputs(self, held: Earlier, row: RequestRow) -> Inputs | None:
        """None if it brings no new name and no new photo."""
        name, aliases = row.name, row.aliases
        for record in [*_matches(held, row).values()][:1]:
            known = _keys(record.name, *record.aliases)
            name, aliases = record.name, [each for each in (row.name, *row.aliases) if not known & _keys(each)]
            photos = {photo.digest for folder in row.folders for photo in find_photos(folder)}
            if not aliases and photos <= {*record.photos, *record.trained_on}:
                return None
        return replace(self._shared, concepts=[name], aliases={name: aliases}, folders=row.folders)

    def _record(
        self,
        row: RequestRow,
        outcome: RowOutcome,
        detail: str,
        concepts: Sequence[str] = (),
        figures: Sequence[Figure] = (),
    ) -> tuple[RowOutcome, str]:
        """An outcome that leaves the release as it is."""
        cause = self._cause(row)
        record = cause.request_record(
            [row.name, *row.aliases], detail=detail, figures=figures, with_photos=bool(row.folders)
        )

        def commit() -> None:
            manifest = self._store.manifest() or self._open()
            with self._store.changing(manifest):
                self._store.commit(
                    manifest, {}, "request", concepts, {}, replace(cause, reason=None), (outcome, record)
                )

        distributed.on_main_process(commit)
        return outcome, detail

    def _open(self) -> Manifest:
        """A ledger needs a release to speak of. Until a row is forgotten, that is the original."""
        original = self._original(None)
        transaction, source = Transaction(self._store, None, Attribution.of(self._who), self._runtime), original.fetch()
        commit = partial(transaction.commit_request, Request({}, Protection()), original.record, {}, str.encode, None)
        details = {"notes": ["Nothing has been forgotten yet, so the release is the original."]}
        with transaction.locked():
            transaction.release(Weights(source, []), lambda *_: Candidate("none", [], details, commit))
        return self._store.opened()

    def _cause(self, row: RequestRow) -> Attribution:
        photos = sorted(photo.digest for folder in row.folders for photo in find_photos(folder))
        settings = [
            self._method,
            config_values(self._config),
            self._runtime.seed,
            self._runtime.accept_missed,
            self._tuned,
        ]
        given = [row.name, row.aliases, photos, self._shared.keep, self._shared.retain, *settings]
        inputs = digest_bytes(json.dumps(given, default=str, sort_keys=True).encode())
        cause = Attribution.of(self._who, row.request_id, row.reason)
        return replace(cause, requester=row.requester, date=row.date, inputs=inputs)

    def _manifest(self) -> Manifest | None:
        return distributed.on_main_process(lambda: self._store.manifest() and self._store.opened())


def check_out(store: Store, out: Path) -> Path:
    """Where the table of outcomes goes: this CSV file, or one in this folder."""
    out = out if out.suffix.lower() == ".csv" and not out.is_dir() else out / "requests.csv"
    if store.holds(out):
        raise InputError(
            "The table names the concepts, and would outlive their erasure. Give an --out outside the workspace."
        )
    check_replaceable(out, csv_bytes([_COLUMNS]))
    check_writable(out.parent)
    return out


def _matches(held: Earlier, row: RequestRow) -> dict[str, ConceptRecord]:
    """The forgotten concepts that the row names. A surname that two people share is no match."""
    keys = _keys(row.name, *row.aliases)
    return {id_: own for id_, own in held.forgotten.items() if keys & _keys(own.name, *own.aliases)}


def _keys(*names: str) -> set[str]:
    return {key for name in names for key in name_keys(name)}


@contextmanager
def _naming(row: RequestRow) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{row.place}: {error}") from None
