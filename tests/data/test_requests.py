"""Sheets of requests, as people save them."""

import csv
import datetime

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unsee import InputError, inspect_data
from unsee.data.requests import read_requests

ROWS = [["1042", "Ada Quill", "A. Quill; The Scribe", "2031-01-02"], ["T-2", "Éowen Tarn", "", ""]]
WANTED = [("1042", "Ada Quill", ["A. Quill", "The Scribe"], "2031-01-02"), ("T-2", "Éowen Tarn", [], None)]


def read(path):
    return [(row.request_id, row.name, row.aliases, row.date) for row in read_requests(path)[0]]


def save(path, rows, separator=",", encoding="utf-8"):
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=separator).writerows(rows)
    return path


@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a.CSV", ";"), ("a.tsv", "\t")])
@pytest.mark.parametrize("header", [["request_id", "name", "aliases", "date"], [" Ticket #", "Concept", "AKA", "Date"]])
def test_a_text_sheet_reads_alike_in_any_dialect(tmp_path, name, separator, header):
    assert read(save(tmp_path / name, [["Takedowns"], [], header, *ROWS, [""] * 4], separator, "utf-8-sig")) == WANTED


def test_a_workbook_gives_every_visible_sheet_of_requests_and_names_the_rest(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["How to fill this in"])
    rows = {"Week 1": [1042, *ROWS[0][1:3], datetime.date(2031, 1, 2)], "Week 2": ROWS[1], "Old": ["T-0", "Bo Reed"]}
    for title, row in rows.items():
        for cells in (["Takedowns"], [], [None, "Request ID", "Name", "Aliases", "Date", "Status"], [None, *row]):
            (book[title] if title in book else book.create_sheet(title)).append(cells)
    book["Old"].sheet_state = "hidden"
    book.save(path := tmp_path / "a.xlsx")
    assert read(path) == WANTED
    found = inspect_data(path)
    assert (found.format, found.rows[1]["concept"]) == ("requests", "Éowen Tarn")
    assert "status" in found.left_out[0] and "Sheet, Old" in found.left_out[1]


@pytest.mark.parametrize(
    ("cell", "aliases"),
    [
        ("The Scribe, A. Quill", ["The Scribe", "A. Quill"]),
        ("Quill, Ada", ["Quill, Ada"]),
        ("Ada Quill, Jr., The Scribe", ["Ada Quill, Jr.", "The Scribe"]),
        ("Quill, A. | The Scribe", ["Quill, A.", "The Scribe"]),
        ("n/a", []),
        ("-", []),
    ],
)
def test_aliases_are_parted_as_they_were_meant(tmp_path, cell, aliases):
    assert read(save(tmp_path / "a.csv", [["id", "name", "aliases"], ["1", "Ada Quill", cell]]))[0][2] == aliases


def test_photos_are_found_beside_the_sheet_or_by_the_name(tmp_path):
    for folder in ("in/ada", "images/Bo_Reed"):
        (tmp_path / folder).mkdir(parents=True)
    rows = [["id", "name", "photos"], ["1", "Ada Quill", "in\\ada"], ["2", "bo reed", ""], ["3", "Cy Moss", ""]]
    found, _ = read_requests(save(tmp_path / "a.csv", rows), tmp_path / "images")
    assert [row.folders for row in found] == [[tmp_path / "in/ada"], [tmp_path / "images/Bo_Reed"], []]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"id,name\n1,Ada\n1,Bo", "line 3: its id is that of another name, in .*line 2"),
        ("a.csv", b"id,name\n,Ada", "line 2: it needs both"),
        ("a.csv", b'id,name\n1,"Ada\nBo"', "line 2: its name may be several"),
        ("a.csv", b"who,what\n1,Ada", "no header row with the columns name and request id"),
        ("a.csv", "id,name\n1,Éowen".encode("cp1252"), "line 2: not UTF-8"),
        ("a.xlsx", b"id,name", "not a workbook"),
    ],
)
def test_a_fault_names_its_place(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_requests(tmp_path / name)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.text(st.sampled_from('a1é ,;"=\t\n'), max_size=30), st.sampled_from(",;\t"))
def test_any_reason_comes_back_as_it_was_written(tmp_path_factory, reason, separator):
    path = save(tmp_path_factory.mktemp("sheet") / "a.csv", [["id", "name", "reason"], ["1", "Ada", reason]], separator)
    assert read_requests(path)[0][0].reason == (reason.strip() or None)
