"""Files of texts, as people and programs save them."""

import json

import pandas as pd
import pytest

from skanycbm._data.inputs.text_files import read_texts

TEXTS = [
    "The soup was cold, the bread stale.",
    '" good " , bad',
    "Slow; rude | loud",
    "NA",
    "007",
    'Très "bon" 😀',
    "=SUM(A1)",
    "[1, 2]",
]
IDS = [f"{row:03d}" for row in range(len(TEXTS))]
TABLE = pd.DataFrame({"id": IDS, "text": TEXTS, "stars": 4})
CHAT = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def read(tmp_path):
    def texts_of(name, content=None, **options):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode(options.get("encoding", "utf-8")))
        table, column = read_texts(tmp_path / name, **options)
        return table[column]

    return texts_of


WRITERS = {
    "comma.csv": lambda table, path: table.to_csv(path, index=False),
    "index.csv": lambda table, path: table.to_csv(path),
    "quoted.csv": lambda table, path: table.to_csv(path, index=False, quoting=1),
    "excel.csv": lambda table, path: table.to_csv(
        path, index=False, sep=";", encoding="utf-8-sig", lineterminator="\r\n"
    ),
    "tabs.tsv": lambda table, path: table.to_csv(path, index=False, sep="\t"),
    "lines.jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "array.json": lambda table, path: table.to_json(path, orient="records", indent=2),
    "table.parquet": lambda table, path: table.to_parquet(path),
}


@pytest.mark.parametrize("columns", [["text"], ["id", "text", "stars"]])
@pytest.mark.parametrize("name", WRITERS)
def test_what_pandas_writes_comes_back_as_it_was(read, tmp_path, name, columns):
    if name.endswith("parquet"):
        pytest.importorskip("pyarrow")
    WRITERS[name](TABLE[columns], tmp_path / name)
    assert read(name).tolist() == TEXTS
    if "id" in columns:
        assert read(name, id_column="id").to_dict() == dict(zip(IDS, TEXTS, strict=True))


def test_a_workbook_with_a_title(read, tmp_path):
    with pd.ExcelWriter(tmp_path / "texts.xlsx", engine="openpyxl") as writer:
        TABLE[:6].to_excel(writer, index=False, startrow=2)
        writer.book.active["A1"] = "Reviews of March"
    assert read("texts.xlsx").tolist() == TEXTS[:6]


@pytest.mark.parametrize("start", ["", "\ufeff"])
@pytest.mark.parametrize(("newline", "end"), [("\n", ""), ("\r\n", "\r\n"), ("\r", "\r\r")])
def test_every_line_of_a_txt_file_is_a_text(read, start, newline, end):
    texts = [*TEXTS, '"An open quote', "a\ttab", "a line\u2028separator"]
    assert read("texts.txt", start + newline.join(texts) + end).tolist() == texts


@pytest.mark.parametrize(
    ("name", "content", "options", "expected"),
    [
        ("a.txt", "Good text, bad plot\nFine", {}, ["Good text, bad plot", "Fine"]),
        ("a.txt", "id\ttext\n1\tGood, hot\n", {}, ["Good, hot"]),
        ("a.txt", "Café\nNaïve\n", {"encoding": "utf-16"}, ["Café", "Naïve"]),
        ("a.tsv", 'id\ttext\n1\t" a\n2\tb "\n3\t5" c\n', {}, ['" a', 'b "', '5" c']),
        ("a.tsv", 'text\n" a\nb "\n5" c\n', {}, ['" a', 'b "', '5" c']),
        ("a.tsv", 'text\n"Two\nlines"\n"5"" c"\n', {}, ["Two\nlines", '5" c']),
        ("a.tsv", 'id\ttext\n1\t"Two\n\tlines"\n2\tbad\n', {}, ["Two\n\tlines", "bad"]),
        ("a.csv", 'text\n"Two\nlines"\nbad\n', {}, ["Two\nlines", "bad"]),
        ("a.csv", "id,Body\n1,Good\n", {"text_column": "body"}, ["Good"]),
        ("a.txt", "__label__a __label__b Good, hot\nBad __label__c\n", {}, ["Good, hot", "Bad"]),
        ("a.csv", "__label__a Good\n__label__b Bad, cold\n", {}, ["Good", "Bad, cold"]),
        ("a.valid", "__label__1\tGood\n", {"text_column": "text"}, ["Good"]),
        ("a.txt", "Why __label__x?\nFine\n", {}, ["Why __label__x?", "Fine"]),
        ("a.json", '["Good", "Bad"]', {}, ["Good", "Bad"]),
        ("a.json", '[{"role": "cook", "text": "Good"}, {"text": NaN}]', {}, ["Good", ""]),
        ("a.json", json.dumps([CHAT, CHAT]), {}, [CHAT, CHAT]),
        ("a.tsv", 'id\ttext\n1\t"Wow" it was\n2\tbad\n', {}, ['"Wow" it was', "bad"]),
        ("a.tsv", 'id\ttext\n1\t"Two\nlines"\n2\tbad\n', {}, ["Two\nlines", "bad"]),
        ("a.csv", "text\nGood, hot\nBad; cold\n\n", {}, ["Good, hot", "Bad; cold"]),
        ("a.csv", "review\nGood\nBad; cold\n", {}, ["Good", "Bad; cold"]),
        ("a.csv", "March, final\n\nid;Text\n1;Good, hot\n", {}, ["Good, hot"]),
        ("a.csv", "sep=;\nid;text\n1;Good, hot\n", {}, ["Good, hot"]),
        ("a.csv", "id,body\n1,Good\n", {"text_column": "body"}, ["Good"]),
        ("a.csv", "id,text\n1," + "long" * 50_000, {}, ["long" * 50_000]),
        ("a.jsonl", '"Good"\n\n"Bad"\n', {}, ["Good", "Bad"]),
        ("a.jsonl", json.dumps({"messages": CHAT}), {}, [CHAT]),
        ("a.jsonl", json.dumps(CHAT), {}, [CHAT]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_files_as_they_are_typed(read, name, content, options, expected):
    assert read(name, content, **options).tolist() == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "\n\n", "it is empty"),
        ("a.csv", "The soup was cold.\nLovely!\n", r"without a header go in a \.txt"),
        ("a.csv", "id,body\n1,Good\n", "no column called 'text'.*text_column"),
        ("a.csv", "Reviews\nid,body\n1,Good\n", "its header or a title"),
        ("a.csv", 'id,text\n1," good\n2,bad\n3,soup "\n', "quote on line 2 joins"),
        ("a.csv", 'id,text\n1,"Good\n', "line 2 has a quote that is not closed"),
        ("a.csv", "id,text\n1,Good, hot\n2,Bad\n", "line 2"),
        ("a.jsonl", '{"text": "Good"}\n{"text": ', "line 2 is not JSON"),
        ("a.json", '[{"text": "Good"}, 4]', "entry 2 is 4"),
        ("a.json", '[\n{"text": "Good"},\n{"text"', "not JSON.*line 3"),
        ("a.json", "[]", "it is empty"),
        ("a.tsv", 'id\ttext\n1\t" good\n2\tsoup "\n', "quote on line 2 joins"),
        ("a.tsv", 'text\n" good\nsoup "\n', "quote on line 2 joins"),
        ("a.csv", 'text\n" good\nsoup "\n5" of it\n', "quote on line 2 joins"),
    ],
)
def test_an_ambiguous_or_broken_file_is_refused_with_its_cause(read, name, content, message):
    with pytest.raises(ValueError, match=message):
        read(name, content)
