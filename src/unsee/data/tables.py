"""Rows from JSON, JSON Lines, CSV, Parquet and workbook files, each with its place in the file."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from unsee.errors import InputError
from unsee.files import read_text

MAX_BYTES = 512 << 20
MAX_ROWS = 100_000
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_HEADER_SEARCH_ROWS, _MAX_WORKBOOK_BYTES = 20, 32 << 20

Column = Callable[[str], str]
"""From a header's cell to the name of its column."""


@dataclass(frozen=True)
class TableRow:
    place: str
    fields: dict[str, Any]
    """By lower-case column name."""
    sheet: str | None = None


def read_rows(
    path: Path,
    header: set[str],
    limit: int | None = None,
    other_headers: Sequence[set[str]] = (),
    column: Column = str.lower,
) -> list[TableRow]:
    """`header` names the columns by which a sheet's header row and a CSV file's separator are recognised."""
    if not path.is_file():
        raise InputError(f"There is no file at {path}.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB.")
    match path.suffix.lower():
        case ".json" | ".jsonl" | ".ndjson":
            found = _json_rows(path)
        case ".csv" | ".tsv":
            found = _csv_rows(path, [header, *other_headers], column)
        case suffix if suffix in WORKBOOKS:
            found = _workbook_rows(path, [header, *other_headers], column)
        case ".parquet":
            found = _parquet_rows(path)
        case _:
            raise InputError(f"{path}: unsee reads tables from .jsonl, .json, .csv, .tsv, .xlsx and .parquet files.")
    limit = limit or MAX_ROWS
    rows = list(islice(found, limit + 1))
    if len(rows) > limit:
        raise InputError(f"{path} is over the limit of {limit:,} rows.")
    if not rows:
        raise InputError(f"{path} has no rows.")
    return rows


def _row(place: str, record: object) -> TableRow:
    if not isinstance(record, dict):
        raise InputError(f"{place}: expected an object with named fields, found {type(record).__name__}.")
    fields = {key.strip().lower(): value for key, value in record.items()}
    if len(fields) < len(record):
        raise InputError(f"{place}: two fields differ only in letter case or spaces.")
    return TableRow(place, fields)


def _json_rows(path: Path) -> Iterator[TableRow]:
    """Reads one value after another, since `.json` files often hold JSON Lines, and the reverse."""
    text = read_text(path)
    decoder, next_value = json.JSONDecoder(parse_float=str), re.compile(r"\S")
    start, end, line = 0, 0, 1
    while match := next_value.search(text, end):
        line += text.count("\n", start, match.start())
        start = match.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
        except (RecursionError, ValueError):
            raise InputError(f"{path}, line {line}: nested too deeply, or a number too long, to read.") from None
        if isinstance(value, list):
            yield from (_row(f"{path}, record {number}", item) for number, item in enumerate(value, 1))
        else:
            yield _row(f"{path}, line {line}", value)


def _csv_rows(path: Path, headers: Sequence[set[str]], column: Column) -> Iterator[TableRow]:
    text = read_text(path)
    separator, header_line, columns = _find_header(path, text, headers, column)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            place, is_body, line = f"{path}, line {line}", line > header_line, reader.line_num + 1
            if not is_body or not any(cell.strip() for cell in cells) or _as_columns(cells, column) == columns:
                continue
            if any(cell.strip() for cell in cells[len(columns) :]):
                raise InputError(f"{place}: more cells than the header has. Quote text that holds {separator!r}.")
            yield TableRow(place, dict(zip(columns, cells, strict=False)))
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: not valid CSV ({error}). Check its quotes.") from None


def _find_header(path: Path, text: str, headers: Sequence[set[str]], column: Column) -> tuple[str, int, list[str]]:
    for number, line in enumerate(text.split("\n", _HEADER_SEARCH_ROWS)[:_HEADER_SEARCH_ROWS], 1):
        for separator in ",;\t|":
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True))
            if _is_header(columns := _as_columns(cells, column), headers, f"{path}, line {number}"):
                return separator, number, columns
    wanted = " and ".join(sorted(headers[0]))
    raise InputError(f"{path}, lines 1 to {_HEADER_SEARCH_ROWS}: no header row with the columns {wanted}.")


def _as_columns(cells: Sequence[str], column: Column) -> list[str]:
    return [column(cell.strip()) for cell in cells]


def _is_header(columns: Sequence[str], headers: Sequence[set[str]], place: str) -> bool:
    if not any(header <= set(columns) for header in headers):
        return False
    if twice := [name for name, count in Counter(columns).items() if name and count > 1]:
        raise InputError(f"{place}: the column {twice[0]!r} appears twice.")
    return True


def _workbook_rows(path: Path, headers: Sequence[set[str]], column: Column) -> Iterator[TableRow]:
    """Of every visible sheet that has the header."""
    if path.stat().st_size > _MAX_WORKBOOK_BYTES:
        raise InputError(f"{path} is over the limit of {_MAX_WORKBOOK_BYTES >> 20} MiB for a workbook.")
    has_header = False
    for title, grid in _sheets(path):
        columns: list[str] = []
        for number, values in enumerate(grid, 1):
            place, cells = f"{path}, sheet {title}, row {number}", [*map(_cell_text, values)]
            if not columns:
                if number <= _HEADER_SEARCH_ROWS and _is_header(_as_columns(cells, column), headers, place):
                    columns, has_header = _as_columns(cells, column), True
            elif any(cell.strip() for cell in cells) and _as_columns(cells, column) != columns:
                yield TableRow(place, dict(zip(columns, cells, strict=True)), title)
    if not has_header:
        raise InputError(f"{path}: no sheet has a header row with the columns {' and '.join(sorted(headers[0]))}.")


def sheet_titles(path: Path) -> list[str]:
    with CalamineWorkbook.from_path(path) as book:
        return book.sheet_names


def _sheets(path: Path) -> Iterator[tuple[str, list[list[Any]]]]:
    try:
        with CalamineWorkbook.from_path(path) as book:
            for sheet in book.sheets_metadata:
                if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet:
                    cells = book.get_sheet_by_name(sheet.name, load_merged_cells=False)
                    yield sheet.name, cells.to_python(skip_empty_area=False)
    except CalamineError as error:
        raise InputError(f"{path} is not a workbook that can be read: {error}") from None


def _cell_text(value: object) -> str:
    """A workbook keeps 1042 as a float, and a day as a date."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def csv_bytes(rows: Iterable[Iterable[object]]) -> bytes:
    """For a spreadsheet, which would run a name such as =SUM(A1)."""

    def inert(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value

    csv.writer(content := io.StringIO()).writerows(map(inert, row) for row in rows)
    return content.getvalue().encode("utf-8-sig")


def _parquet_rows(path: Path) -> Iterator[TableRow]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise InputError(f"{path} is Parquet, which needs the `parquet` extra: pip install pyarrow") from None
    try:
        batches = pyarrow.parquet.ParquetFile(path).iter_batches(batch_size=1024)
        records = (record for batch in batches for record in batch.to_pylist())
        yield from (_row(f"{path}, row {number}", record) for number, record in enumerate(records, 1))
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from None
