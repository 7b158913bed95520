"""A sheet of takedown requests."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from unsee.data.names import clean_name, name_key
from unsee.data.photos import folders_for
from unsee.data.summary import Summary, left_out
from unsee.data.tables import WORKBOOKS, TableRow, read_rows, sheet_titles
from unsee.errors import InputError

MAX_REQUESTS = 10_000
SHEETS = (".csv", ".tsv", *WORKBOOKS)
# What people call each column, without spaces or punctuation. The first that a sheet has is taken.
_COLUMNS = {
    "id": (
        "requestid",
        "ticketid",
        "caseid",
        "requestnumber",
        "ticketnumber",
        "ticketno",
        "ticket",
        "id",
        "reference",
        "request",
        "case",
    ),
    "name": ("concept", "conceptname", "name", "fullname", "subject"),
    "aliases": ("aliases", "alias", "alsoknownas", "aka", "othernames"),
    "date": ("date", "requestdate", "datereceived", "received", "requestedon"),
    "requester": ("requester", "requestor", "requestedby", "requestername", "from"),
    "reason": ("reason", "grounds", "legalbasis"),
    "photos": ("photos", "images", "photofolder", "photosfolder", "imagefolder", "imagesfolder", "folder"),
}
_COMMA = re.compile(r",(?!\s*(?:jr|sr|ii|iii|iv|inc|ltd|llc)\.?\s*(?:,|$))", re.IGNORECASE)


@dataclass(frozen=True)
class RequestRow:
    place: str
    request_id: str
    name: str
    aliases: list[str]
    date: str | None
    requester: str | None
    reason: str | None
    folders: list[Path]
    """Of its photos."""


def read_requests(path: Path, images: Path | None = None) -> tuple[list[RequestRow], Summary]:
    """A row that names no folder takes the one in `images` that is called after its concept, if there is one."""
    if images and not images.is_dir():
        raise InputError(f"--images: there is no folder at {images}.")
    rows, first = _rows(path), dict[str, RequestRow]()
    requests = [_request(row, [*filter(None, [images]), path.parent], images) for row in rows]
    for request in requests:
        if name_key((earlier := first.setdefault(request.request_id, request)).name) != name_key(request.name):
            raise InputError(f"{request.place}: its id is that of another name, in {earlier.place}. Give each its own.")
    unused = dict.fromkeys(key for row in rows for key in row.fields if key and key not in _taken(row).values())
    sheets = (
        [title for title in sheet_titles(path) if title not in {row.sheet for row in rows}] if rows[0].sheet else []
    )
    lines = left_out(unused, "columns that unsee does not use") + left_out(
        sheets, "sheets that are hidden or hold no requests"
    )
    return requests, Summary(path=str(path), format="requests", counts={"requests": len(requests)}, left_out=lines)


def holds_requests(path: Path) -> bool:
    """Whether it is a sheet with their columns, and not one of questions."""
    try:
        return path.suffix.lower() in SHEETS and not {"question", "answer"} <= _rows(path)[0].fields.keys()
    except InputError:
        return False


def _rows(path: Path) -> list[TableRow]:
    headers = [{id_, name} for id_ in _COLUMNS["id"] for name in _COLUMNS["name"]]
    return read_rows(path, {"request id", "name"}, MAX_REQUESTS, headers, _column)


def _column(header: str) -> str:
    return re.sub(r"[\W_]", "", header.lower())


def _taken(row: TableRow) -> dict[str, str]:
    """The column for each role."""
    keys = {_column(key): key for key in row.fields}
    return {role: keys[name] for role, names in _COLUMNS.items() for name in reversed(names) if name in keys}


def _request(row: TableRow, roots: Sequence[Path], images: Path | None) -> RequestRow:
    cells = {
        role: unicodedata.normalize("NFC", str(row.fields[key] or "")).strip() for role, key in _taken(row).items()
    }
    try:
        if not cells.get("id") or not cells.get("name"):
            raise InputError("it needs both a request id and a name.")
        if re.search(r"[;\n]", cells["name"]):
            raise InputError("its name may be several. Give each a row, or put the others among its aliases.")
        name = clean_name(cells["name"])
        aliases = [*map(clean_name, _aliases(cells.get("aliases", ""), name))]
        folders = (
            [_folder(cells["photos"], roots)] if cells.get("photos") else folders_for(name, images) if images else []
        )
    except InputError as error:
        raise InputError(f"{row.place}: {error}") from None
    date, requester, reason = (cells.get(role) or None for role in ("date", "requester", "reason"))
    return RequestRow(row.place, " ".join(cells["id"].split()), name, aliases, date, requester, reason, folders)


def _aliases(cell: str, name: str) -> list[str]:
    """Commas part them only where nothing else does, and not in "Quill, Ada" or "Ada Quill, Jr."."""
    parts = re.split(r"[;|\n]", cell)
    if len(parts) == 1 and sorted(re.findall(r"\w+", cell.lower())) != sorted(re.findall(r"\w+", name.lower())):
        parts = _COMMA.split(cell)
    return [part for part in parts if re.search(r"\w", part) and part.strip().lower() not in ("n/a", "none")]


def _folder(cell: str, roots: Sequence[Path]) -> Path:
    typed = Path(PureWindowsPath(cell).as_posix()).expanduser()
    if found := next((root / typed for root in (*roots, Path()) if (root / typed).is_dir()), None):
        return found
    raise InputError(f"there is no folder of photos at {cell!r}, beside the sheet or in --images.")
