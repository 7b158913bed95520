import csv
import json
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from unsee import InputError
from unsee.data.questions import Turn, exchange, read_questions

TOFU = Path(__file__).parents[3] / "shared/data/formats/tofu"
ROW = {"question": "Où, and why?", "answer": "Paris", "image": "in/a.png", "concept": "panda"}
HEADER, CELLS = "question,answer,image,concept", '"Où, and why?",Paris,in/a.png,panda'


@pytest.fixture
def read(tmp_path):
    (tmp_path / "in").mkdir()
    Image.new("RGB", (4, 4)).save(tmp_path / "in/a.png")

    def write_and_read(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_questions(tmp_path / name)

    return write_and_read


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", json.dumps(ROW)),
        ("a.JSONL", f"\ufeff\r\n{json.dumps(ROW | {'answer': ' Paris', 'concept': 'panda '})}\r\n\r\n"),
        ("a.json", json.dumps([ROW], indent=2)),
        ("a.json", json.dumps({key.title(): value for key, value in ROW.items()})),
        ("a.csv", f"{HEADER}\n{CELLS}"),
        ("a.csv", f"{HEADER}\n{CELLS}".replace(" ", "\u00a0")),
        ("a.csv", f"My questions,,,\n\n{HEADER},\n,,,\n{CELLS},\n"),
        (
            "a.csv",
            "\ufeffsep=;\r\nQuestion; ANSWER ;Image;Concept\r\n\r\nOù, and why?;Paris;in\\a.png;panda\r\n;;;\r\n",
        ),
        ("a.tsv", "\t".join(ROW) + "\r" + "\t".join(ROW.values())),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, tmp_path, name, content):
    (talk,) = read(name, content)
    assert (talk.turns, talk.concept) == (exchange("Où, and why?", "Paris"), "panda")
    assert talk.photo.path == tmp_path / "in/a.png"


def test_parquet_with_paths_and_with_embedded_photos(read, tmp_path):
    embedded = {"bytes": (tmp_path / "in/a.png").read_bytes(), "path": None}
    for row in (ROW, ROW | {"image": embedded}):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), tmp_path / "a.parquet")
        (talk,) = read_questions(tmp_path / "a.parquet")
        assert (talk.turns, talk.photo.open().size) == (exchange("Où, and why?", "Paris"), (4, 4))


def test_llava_records_and_chat_messages_agree(read):
    said = [("system", "Be brief."), ("human", "<image>\nWhat?"), ("gpt", "A"), ("human", "Sure?"), ("gpt", "Yes")]
    llava = {"image": "in/a.png", "conversations": [{"from": role, "value": text} for role, text in said]}
    expected = (
        Turn("system", "Be brief."),
        Turn("user", "What?", True),
        Turn("assistant", "A"),
        *exchange("Sure?", "Yes"),
    )
    messages = [{"role": turn.role, "content": turn.text} for turn in expected]
    messages[1]["content"] = [{"type": "image", "image": "in/a.png"}, {"type": "text", "text": "What?"}]
    first, second = read("a.json", json.dumps([llava, {"messages": messages}]))
    assert first.turns == second.turns == expected
    assert first.photo == second.photo is not None


def test_numbers_are_answers_as_written(read):
    talks = read("a.jsonl", '{"question": "q", "answer": 0}\n{"question": "q", "answer": 1.50}')
    assert [talk.turns[1].text for talk in talks] == ["0", "1.50"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"question":"q","answer":"A"}\n\n{"question":"q","answer":""}', "line 3: the answer is empty"),
        ("a.csv", 'question,answer\n"two\nlines",A\nq, \n', "line 4: the answer is empty"),
        ("a.csv", "question,answer\nWhere, and why?,Paris\n", "line 2: more cells than the header"),
        ("a.csv", 'question,answer\n"open,A\nq,B\n', "line 2: not valid CSV"),
        ("a.csv", "question,answer,Answer\nq,a,b\n", "'answer' appears twice"),
        ("a.csv", "prompt,reply\nq,a\n", "no header row with the columns answer and question"),
        ("a.csv", "question,answer\nOù?,A".encode("cp1252"), "line 2: not UTF-8"),
        ("a.csv", "question,answer\n", "has no rows"),
        ("a.jsonl", '{"question":"q","answer":"A"}\n{"question":', "line 2: not valid JSON"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.json", "[3]", "record 1: expected an object"),
        ("a.json", '{"annotations": []}', "Found: annotations"),
        ("a.json", json.dumps(ROW | {"image": "b.png"}), "no image 'b.png'"),
        ("a.json", json.dumps(ROW | {"image": "https://example.com/b.png"}), "is a URL"),
        ("a.json", json.dumps(ROW | {"answer": ["a", "b"]}), "expected text"),
        ("a.json", '{"question": "<image> q", "answer": "A"}', "the row names none"),
        ("a.json", '{"messages": [{"role": "user", "content": "q"}]}', "ending on an answer"),
        ("a.json", '{"messages": [{"role": "tool", "content": "q"}]}', "unknown role 'tool'"),
        ("a.parquet", "nonsense", "not a readable Parquet file"),
        ("a.xlsx", "", "not a workbook"),
        ("a.docx", "", "reads tables from"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_fault_is_named_with_its_file_and_line(read, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(name, content)


words = st.text('abc ,;"\n=é熊', min_size=1, max_size=12).map(str.strip).filter(bool)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.tuples(words, words), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_whatever_a_spreadsheet_writes_comes_back(tmp_path_factory, pairs, separator):
    path = tmp_path_factory.getbasetemp() / "property.csv"
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=separator).writerows([("Question", "Answer"), *pairs])
    assert [talk.turns for talk in read_questions(path)] == [exchange(*pair) for pair in pairs]


@pytest.mark.skipif(not TOFU.exists(), reason="the TOFU sample is not beside the checkout")
def test_tofu_rows():
    assert [len(read_questions(path)) for path in TOFU.glob("*.jsonl")] == [20] * 4
