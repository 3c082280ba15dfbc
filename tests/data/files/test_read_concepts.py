import sys
import zipfile
from functools import partial

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from skanycbm import LayerStack, read_concepts
from skanycbm._data.files.sheets import grids

CLEAN = "id,striped,score,sauce\n007,yes,0.5,None\n7,no,,NA\nNA,,1.25,crème\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
EXPECTED = pd.DataFrame(
    {"striped": [1, 0, np.nan], "score": [0.5, np.nan, 1.25], "sauce": ["None", "NA", "crème"]},
    index=pd.Index(["007", "7", "NA"], name="id"),
)
SAVED = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": SEMICOLONS.replace(";", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "doubled CR": CLEAN.replace("\n", "\r\r\n"),
    "spaces": CLEAN.replace(",", " ,\xa0"),
    "quotes": CLEAN.replace("None", ' "None" ').replace("0.5", '"0,5"'),
    "case": CLEAN.replace("yes", "TRUE").replace("no,", "nO,"),
    "percent": CLEAN.replace("0.5", "50%"),
    "decomposed accent": CLEAN.replace("è", "e\u0300"),
    "title": "Labels\n" + CLEAN,
    "padded title": "Labels, final;;;\nExported:;Monday;;\n;;;\n" + SEMICOLONS,
    "separator hint": "sep=;\n" + SEMICOLONS,
    "empty lines at both ends": "\n" + CLEAN + "\n\n",
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="labels.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_concepts(tmp_path / name, **options)

    return read


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_sheets_as_people_save_them(read, content):
    assert_frame_equal(read(content, id_column="id"), EXPECTED)
    assert_frame_equal(read(content), EXPECTED.reset_index())


def test_workbook(tmp_path):
    header, file = ["ID", " striped", "score", "sauce"], tmp_path / "labels.xlsx"
    rows = [[7, True, 0.5, "None"], [], [7.0, "No ", None, "NA"], ["NA", None, "1,25", "crème"]]
    book = workbook([["Labels"], [], header, *rows])
    book.active["A4"].number_format = "000"
    book.active["H30"].number_format = "0.0"
    book.create_sheet("Empty")
    book.save(file)
    assert_frame_equal(read_concepts(file, id_column="id"), EXPECTED)
    assert_array_equal(read_concepts(file)["striped"], [1, np.nan, 0, np.nan])
    book["Empty"]["A1"] = "a note"
    book.save(file)
    assert_frame_equal(read_concepts(file, id_column="id"), EXPECTED)
    with pytest.raises(ValueError, match="sheet='Sheet'"):
        read_concepts(file)
    with pytest.raises(ValueError, match="Did you mean 'Sheet'"):
        read_concepts(file, sheet="sheet1")
    assert_frame_equal(read_concepts(file, id_column="id", sheet="Sheet"), EXPECTED)


def test_point_in_a_workbooks_text_cell_is_in_doubt(tmp_path):
    workbook([["a"], [1.234], ["4.500"]]).save(tmp_path / "a.xlsx")
    with pytest.raises(ValueError, match=r"line 3 has '4\.500'.*decimal="):
        read_concepts(tmp_path / "a.xlsx")
    assert_array_equal(read_concepts(tmp_path / "a.xlsx", decimal=",")["a"], [1.234, 4500])


def test_formulas_need_their_results(tmp_path):
    workbook([["a", "b"], [1.234, "=A2>0"]]).save(tmp_path / "raw.xlsx")
    with pytest.raises(ValueError, match=r"B2.*never calculated"):
        read_concepts(tmp_path / "raw.xlsx")
    with (
        zipfile.ZipFile(tmp_path / "raw.xlsx") as raw,
        zipfile.ZipFile(tmp_path / "done.xlsx", "w") as done,
    ):
        for name in raw.namelist():
            xml = raw.read(name).replace(b"<v></v>", b"<v />").replace(b"<v/>", b"<v />")
            done.writestr(name, xml.replace(b"<v />", b"<v>1</v>"))
    assert read_concepts(tmp_path / "done.xlsx", decimal=",").to_numpy().tolist() == [[1.234, 1]]


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("columns", [["a"], ["a", "b"]])
@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_blank_rows_written_by_pandas_keep_their_place(tmp_path, suffix, columns, index):
    table = pd.DataFrame(dict.fromkeys(columns, (np.nan, 1, np.nan, 0, np.nan)))
    write = table.to_csv if suffix == "csv" else partial(table.to_excel, engine="openpyxl")
    write(tmp_path / f"a.{suffix}", index=index)
    assert_frame_equal(read_concepts(tmp_path / f"a.{suffix}"), table)


def test_empty_rows_are_samples_unless_there_are_ids(read):
    assert_array_equal(read("a\n1\n\n0\n\n")["a"], [1, np.nan, 0, np.nan])
    content = "id,a\nx,1\n\n,\ny,\nz,0\n"
    assert_array_equal(read(content)["a"], [1, np.nan, np.nan, np.nan, 0])
    assert list(read(content, id_column="id").index) == ["x", "y", "z"]


def test_ids_order_the_rows_and_fit_a_stack(read):
    ids = [7, "new", "007"]
    with pytest.warns(UserWarning, match=r"1 of 3 ids.*'new'.*1 of 3 rows.*'NA'"):
        table = read(CLEAN, id_column="id", ids=ids)
    stack = LayerStack({"a": np.ones((3, 2))}, concepts=table, ids=ids)
    assert_array_equal(stack.concepts["striped"], [0, np.nan, 1])
    assert list(stack.concepts["sauce"].cat.categories) == ["NA", "None"]


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("a,b\n1,x\nNA,x\n-1,x\n", {"na_values": ["NA", -1]}, [1, np.nan, np.nan]),
        ("a,b\n7,x\n7.0,x\n", {"text_columns": "a"}, ["7", "7.0"]),
        ("a,b\n007,x\n7,x\n", {}, ["007", "7"]),
        ("a,b\nYes,x\nNone,x\nYES,x\n", {}, ["Yes", "None", "Yes"]),
        ('a,b\n"x, ""y""\nz",1\n', {}, ['x, "y"\nz']),
        ("a,b\nx;y,1\nx;z,1\n", {}, ["x;y", "x;z"]),
        ("a,b\n1.234,x\n−1e-2,x\n", {}, [1.234, -0.01]),
        ("a;b\n1,234;x\n1.234,5;x\n1 000;x\n", {}, [1.234, 1234.5, 1000]),
        ("a;b\n1.234;x\n", {"decimal": ","}, [1234]),
        ("a;b\n1.234;x\n", {"decimal": "."}, [1.234]),
        ("a\n0,5\n0,25\n", {"sep": ";"}, [0.5, 0.25]),
        ("a,2020\n1,0\n", {"header_line": 1}, [1]),
        (",a\nx,1\n", {"id_column": ""}, [1]),
        ("a,b\né,1\n".encode("cp1252"), {"encoding": "cp1252"}, ["é"]),
        ("a\tb\né\t1\n".encode("utf-16"), {"encoding": "utf-16"}, ["é"]),
    ],
)
def test_values_and_remedies(read, content, options, expected):
    assert_frame_equal(
        read(content, **options)[["a"]].reset_index(drop=True),
        pd.DataFrame({"a": [v if isinstance(v, str) else float(v) for v in expected]}),
    )


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("a,b\n", {}, "no rows"),
        ("1,0\n0,1\n", {}, "line 1 should name the columns"),
        ("red,big\nred,small\nblue,big\n", {}, "line 1 should name the columns"),
        ("a\n0,5\n0,25\n", {}, "sep="),
        ("a,a\n1,0\n", {}, "two columns 'a'"),
        ("a,,b\n1,1,0\n", {}, "line 2 has '1' in column 2, which has no name"),
        ("a,b\n1,0\n1\n", {}, "line 3 has 1 cells"),
        ("a,b\n1,0\n1,0,5\n", {}, "line 3 has 3 cells"),
        ('a,b\n1,"x\n0,y\n', {}, "line 2 has a quote"),
        ('a,b\n1,"x\n0,"y\n', {}, "line 2 has a quote"),
        ('a,b\n1,"x\ny"\nNA,z\n', {}, r"line 4 has 'NA' in column 'a'.*na_values=\['NA'\]"),
        ("a,b\n1,x\n0,x\nO,x\n", {}, r"line 4 has 'O'.*text_columns=\['a'\]"),
        ("a,b\nred,x\n#REF!,x\n", {}, "line 3 has '#REF!'"),
        ("a;b\n1;x\n1.234;x\n", {}, r"line 3 has '1\.234'.*decimal=','"),
        ('a,b\n"1,234",x\n', {}, "line 2 has '1,234'.*decimal="),
        (CLEAN + "7,no,1,x\n", {"id_column": "id"}, "line 5 repeats the id '7' of line 3"),
        (CLEAN + ",no,1,x\n", {"id_column": "id"}, "line 5 has 'no' but no id"),
        (CLEAN, {"id_column": "idd"}, "Did you mean 'id'"),
        (CLEAN + "Total,1,1.75,\n", {"id_column": "id"}, "line 5 .*adds up"),
        (CLEAN, {"text_columns": ["scor"]}, "Did you mean 'score'"),
        (CLEAN, {"id_column": "id", "ids": ["7.png"]}, r"none of ids \('7.png'\)"),
        (CLEAN, {"header_line": 0}, "from 1"),
        (CLEAN, {"sheet": "a"}, "for workbooks alone"),
        (CLEAN, {"encoding": "ansi-ish"}, "unknown"),
        (CLEAN.encode("cp1252"), {}, "encoding='cp1252'"),
        ("a,b\n1,0\n".encode("utf-16-le"), {}, "encoding='utf-16'"),
        (CLEAN, {"name": "labels.xlsx"}, "no xlsx workbook"),
        (CLEAN, {"name": "labels.xls"}, "Save the table as"),
    ],
)
def test_refusals_name_the_file_and_the_cause(read, content, options, message):
    with pytest.raises(ValueError, match=rf"labels\.\w+': .*{message}"):
        read(content, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ids": ["7"]}, "ids needs id_column"),
        ({"id_column": "id", "ids": [7, "7"]}, "ids repeats"),
        ({"id_column": 0}, "column's name"),
        ({"sep": ", "}, "one character"),
        ({"decimal": ";"}, "decimal=';'"),
        ({"na_values": {"sauce": "NA"}}, "na_values is a dict"),
    ],
)
def test_bad_arguments(read, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        read(CLEAN, **options)


@pytest.mark.parametrize("limit", ["MAX_TEXT_BYTES", "MAX_WORKBOOK_BYTES", "MAX_ROWS", "MAX_CELLS"])
def test_size_limits(tmp_path, monkeypatch, limit):
    file = tmp_path / ("a.xlsx" if "WORKBOOK" in limit else "a.csv")
    (EXPECTED.to_excel if "WORKBOOK" in limit else EXPECTED.to_csv)(file)
    monkeypatch.setattr(grids, limit, 3)
    with pytest.raises(ValueError, match=r"more than 3 .*limit"):
        read_concepts(file)


def test_stray_cell_in_the_far_corner_of_a_workbook(tmp_path):
    book = workbook([["a"], [1]])
    book.active["XFD10000"] = "x"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(ValueError, match="cells, which is the limit"):
        read_concepts(tmp_path / "a.xlsx")


ATTRIBUTES = pd.DataFrame(
    {"Hat": [-1.0, 1], "Scarf": [1.0, 1]}, pd.Index(["1.jpg", "2.jpg"], name="")
)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("2\nHat Scarf \n1.jpg  -1  1\n2.jpg   1  1\n", {"sep": " ", "header_line": 2}),
        ("2\nHat Scarf \n1.jpg  -1  1 \n2.jpg   1  1\n", {"sep": " "}),
        ('"Hat" "Scarf"\n"1.jpg" -1 1\n"2.jpg" 1 1\n', {"sep": " "}),
        ("Hat\tScarf\n1.jpg\t-1\t1\n2.jpg\t1\t1\n", {}),
        (",Hat,Scarf\n1.jpg,-1,1\n2.jpg,1,1\n", {}),
        ("Hat,Scarf\n2.jpg,1,1\n1.jpg,-1,1\n", {"id_column": "", "ids": ["1.jpg", "2.jpg"]}),
    ],
)
def test_a_header_that_does_not_name_its_ids(read, content, options):
    assert_frame_equal(read(content, **options), ATTRIBUTES)


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_pandas_leftover_index_beside_real_ids(tmp_path, suffix):
    if suffix == "parquet":
        pytest.importorskip("pyarrow")
    table = EXPECTED.reset_index().set_axis([41, 3, 17])
    getattr(table, f"to_{suffix.replace('xlsx', 'excel')}")(tmp_path / f"a.{suffix}")
    assert_frame_equal(read_concepts(tmp_path / f"a.{suffix}", id_column="id"), EXPECTED)


def test_parquet(tmp_path, monkeypatch):
    pytest.importorskip("pyarrow")
    file = tmp_path / "labels.parquet"
    EXPECTED.astype({"striped": "boolean", "sauce": "category"}).to_parquet(file)
    assert_frame_equal(read_concepts(file, id_column="id"), EXPECTED)
    exact = pd.DataFrame({"2020": [1.234, 1e-7, 0.1 + 0.2, 3e17, -np.inf]})
    exact.to_parquet(file)
    assert_frame_equal(read_concepts(file), exact, check_exact=True)
    pd.DataFrame({"tags": [["a"], ["a", "b"]]}).to_parquet(file)
    with pytest.raises(ValueError, match=r"labels.parquet': .*'tags' holds lists"):
        read_concepts(file)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ValueError, match="pip install pyarrow"):
        read_concepts(file)


@pytest.mark.parametrize("blank", [-1, -1.0, "-1", "-1.0", np.float32(-1)])
def test_a_number_in_na_values_matches_any_spelling(read, blank):
    table = read("a;b\n1;red\n-1.0;-1\n−1,00;blue\n-1e0;-1,0\nno;red\n", na_values=[blank])
    assert_array_equal(table["a"], [1, np.nan, np.nan, np.nan, 0])
    assert list(table["b"].isna()) == [False, True, False, True, False]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("version https://git-lfs.github.com/spec/v1\noid sha256:4d\nsize 1\n", "Git LFS pointer"),
        ('{"a": 1, "b": 0}\n{"a": 0, "b": 0}\n', "no table: it begins like JSON"),
        ("<!DOCTYPE html>\n<html>\n<p>Sign in</p>\n", "web page"),
        ("0 1 1\n1 0 1\n0 0 1\n", "several numbers in one cell.*sep=' '"),
        ("a b\nx 0.5 1\ny 0.25 0\n", "several numbers in one cell"),
        ("tags\na|b\nc|d\na|d\n", "line 2 should name the columns"),
        ('id,a\n1,red\n2,"{""choices"": [""red"", ""big""]}"\n', "line 3 .* holds lists"),
        ("id,a\n1,['red']\n2,[]\n", "line 2 .* holds lists.*text_columns"),
        ('id,a\n1,"[1, 4, 7]"\n', "holds lists"),
        ("id,a\n1,=B2>5\n2,=B3>5\n", "never calculated"),
        ("id,a\nx,0,5\ny,0,25\n", "line 2 has 3 cells"),
    ],
)
def test_what_is_no_table_is_refused_by_name(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_levels_that_only_look_like_lists_or_formulas_stay(read):
    levels = ["[0, 5]", "(5, 10]", "[unknown]", "=A1", "1 to 2"]
    assert list(read("a,b\n" + "".join(f'"{level}",1\n' for level in levels))["a"]) == levels
    assert list(read("age\n1 to 2\n3 to 10\n")["age"]) == ["1 to 2", "3 to 10"]


def test_workbooks_from_xlsxwriter(tmp_path):
    xlsxwriter, file = pytest.importorskip("xlsxwriter"), tmp_path / "labels.xlsx"

    def write(results):
        with xlsxwriter.Workbook(file) as book:
            sheet = book.add_worksheet()
            sheet.write_column(0, 0, ["striped", "no", "yes\r\n"])
            sheet.write(0, 1, "big")
            for row, result in enumerate(results, start=1):
                sheet.write_formula(row, 1, f'=IF(A{row + 1}="no",0,1)', None, result)

    write([0, 1])
    assert read_concepts(file).to_numpy().tolist() == [[0, 0], [1, 1]]
    write([0, 0])
    with pytest.raises(ValueError, match=r"B2.*never calculated"):
        read_concepts(file)


def test_parquet_keeps_large_ids_and_a_shuffled_index(tmp_path):
    arrow, file = pytest.importorskip("pyarrow.parquet"), tmp_path / "labels.parquet"
    ids = [2**60 + 1, 2**60 + 2]
    arrow.write_table(arrow.core.pa.table({"id": [*ids, None], "a": [1, 0, None]}), file)
    assert list(read_concepts(file, id_column="id").index) == list(map(str, ids))
    pd.DataFrame({"a": [1, 0, 0]}, [7, 2, 5]).to_parquet(file)
    assert read_concepts(file)["a"].to_dict() == {"7": 1, "2": 0, "5": 0}


def test_parquet_keeps_periods_and_reads_a_table_that_arrow_filtered(tmp_path):
    arrow, file = pytest.importorskip("pyarrow.parquet"), tmp_path / "labels.parquet"
    pd.DataFrame({"month": pd.period_range("2020-01", periods=3, freq="M")}).to_parquet(file)
    arrow.write_table(arrow.read_table(file).slice(1), file)
    assert list(read_concepts(file)["month"]) == ["2020-02", "2020-03"]
