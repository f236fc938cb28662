import csv
import gzip
import io
import json
import os
import threading
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from tests.support.tables import read_table
from treesmith.errors import DataError
from treesmith.io import ReadOptions, read_batches, read_rows
from treesmith.model.signature import Feature, Inputs
from treesmith.runtime.inputs import CellError

INPUTS = Inputs(
    (Feature("size"), Feature("zone", "category", ("007", "NA", "a b"))), True, "float64"
)
UNNAMED = Inputs((Feature("f0"), Feature("f1")), False, "float64")
CLEAN = "id,zone,size\n01,007,1.5\n02,NA,\n03,a b,-20\n"
ROWS = [(1.5, "007"), (None, "NA"), (-20.0, "a b")]


@pytest.fixture
def save_file(tmp_path):
    def save_content(content):
        path = tmp_path / "rows [1].data"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save_content


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr("treesmith.io.text.HEAD_SIZE", 24)
    monkeypatch.setattr("treesmith.io.text.HEAD_LINES", 0)
    monkeypatch.setattr("treesmith.io.text.BLOCK_SIZE", 24)
    monkeypatch.setattr("treesmith.io.parquet.reader.SLICE_ROWS", 2)


def encode_parquet(**columns):
    pl.DataFrame(columns).write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def encode_json_lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"'),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "blank lines": "\n" + CLEAN.replace("\n", "\n \n"),
    "empty rows": CLEAN.replace("\n", "\n,,\n"),
    "titles": "Sizes, by zone\nExported,,\n\n" + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "padding": CLEAN.replace(",", " , "),
    "padded cells": CLEAN.replace("1.5", " 1.5 "),
    "capitals": CLEAN.replace("id,zone,size", "ID,Zone,SIZE"),
    "quotes": '"id","zone","size"\n"01","007","1.5"\n"02","NA",""\n"03","a b","-20"\n',
    "last separators": CLEAN.replace("\n", ",\n"),
    "separator after the header": CLEAN.replace("size", "size,"),
    "missing as NA": CLEAN.replace("NA,", "NA,NA"),
    "stray quotes": 'id,zone,size,note\n01,007,1.5,5" nail\n02,NA,,\n03,a b,-20,6" nail\n',
    "gzip": gzip.compress(CLEAN.encode()),
    "parquet": encode_parquet(
        id=["01", "02", "03"], zone=["007", "NA", "a b"], size=[1.5, None, -20]
    ),
    "json lines": encode_json_lines(
        {"id": "01", "zone": "007", "size": 1.5},
        {"zone": "NA", "id": "02"},
        {"id": "03", "zone": "a b", "size": -20, "note": [float("nan")]},
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_dialect_gives_the_same_rows(form, save_file):
    batch = read_rows(save_file(FORMS[form]), INPUTS, passthrough=["id"])
    assert batch.features.rows() == ROWS
    assert batch.passthrough["id"].to_list() == ["01", "02", "03"]


@pytest.mark.parametrize("form", FORMS)
def test_every_dialect_gives_the_same_table(form, save_file):
    table = read_table(save_file(FORMS[form]), needed=["id", "size"])
    assert table.select("id", "size").rows() == [("01", 1.5), ("02", None), ("03", -20)]


@pytest.mark.parametrize("form", ["clean", "gzip", "parquet", "json lines"])
def test_pipes(form, save_file, tmp_path):
    content = save_file(FORMS[form]).read_bytes()
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_bytes, args=[content])
    writer.start()
    assert read_rows(pipe, INPUTS).features.rows() == ROWS
    writer.join()


@pytest.mark.parametrize(
    ("content", "read_options"),
    [
        (CLEAN.encode("utf-16"), ReadOptions(encoding="utf-16")),
        (CLEAN.replace(",", ":"), ReadOptions(separator=":")),
        (CLEAN.replace("NA,", "NA,-"), ReadOptions(na=["-"])),
        (CLEAN.replace(",", ";").replace("1.5", "1,500"), ReadOptions(decimal=",")),
    ],
)
def test_an_ambiguous_file_needs_a_read_option(content, read_options, save_file):
    with pytest.raises(DataError, match="--"):
        read_rows(save_file(content), INPUTS)
    assert read_rows(save_file(content), INPUTS, read_options=read_options).features.rows() == ROWS


@pytest.mark.parametrize("header", ["", "a,b\n", "Title\n", "Title\n\na,b\n"])
def test_a_model_without_names_needs_no_header(header, save_file):
    batch = read_rows(save_file(header + "1,2.5\n3,4\n"), UNNAMED)
    assert batch.features.rows() == [(1, 2.5), (3, 4)]


def test_names_may_be_numbers(save_file):
    inputs = replace(INPUTS, features=(Feature("410"), Feature("400")))
    assert read_rows(save_file("400,410\n1,2\n"), inputs).features.rows() == [(2, 1)]


def test_a_first_row_with_gaps_is_not_a_title(save_file):
    inputs = replace(UNNAMED, features=tuple(Feature(f"f{index}") for index in range(3)))
    assert read_rows(save_file(",,\n,1,\n1,2,3\n"), inputs).features.height == 3


def test_passthrough_columns_are_not_features(save_file):
    batch = read_rows(
        save_file("a,id,b,w\n1,x,2,3\n"), UNNAMED, passthrough=["id"], numeric_columns=["w"]
    )
    assert (batch.features.rows(), batch.numbers.rows()) == ([(1, 2)], [(3,)])


@pytest.mark.parametrize("content", ["a,b\n,\n1,2\n", "a,b\r\n1,2\r\n,\r\n"])
def test_a_line_of_empty_cells_may_be_a_row_or_a_gap(content, save_file):
    with pytest.raises(DataError, match=r"line [23] has only empty cells; pass --empty-rows"):
        read_rows(save_file(content), UNNAMED, read_options=ReadOptions(header=True))
    for keeps in True, False:
        rows = read_rows(
            save_file(content), UNNAMED, read_options=ReadOptions(empty_rows=keeps)
        ).features.rows()
        assert ((None, None) in rows, len(rows)) == (keeps, 1 + keeps)


def test_among_rows_that_lack_some_values_one_may_lack_all(save_file):
    content = "a,b\n1,\n,\n1,2\n"
    assert read_rows(save_file(content), UNNAMED).features.rows() == [
        (1, None),
        (None, None),
        (1, 2),
    ]
    with pytest.raises(DataError, match="line 5 has only empty cells"):
        read_rows(save_file(content + ",\n"), UNNAMED)
    single_feature = replace(INPUTS, features=(Feature("size"),))
    assert (
        read_rows(
            save_file("size\n1\n\n2\n"), single_feature, read_options=ReadOptions(empty_rows=True)
        ).features.height
        == 3
    )
    assert read_rows(save_file('size\n1\n""\n2\n'), single_feature).features.rows() == [
        (1,),
        (None,),
        (2,),
    ]


@pytest.mark.parametrize("last", ["Total,,-18.5", '"Grand total:",,1\n,,\n', ",TOTALS,1\r\n"])
@pytest.mark.parametrize("block_size", [24, 1000])
def test_a_last_line_that_may_be_a_total(last, block_size, save_file, monkeypatch):
    monkeypatch.setattr("treesmith.io.text.HEAD_SIZE", 14)
    monkeypatch.setattr("treesmith.io.text.HEAD_LINES", 0)
    monkeypatch.setattr("treesmith.io.text.BLOCK_SIZE", block_size)
    path = save_file(CLEAN + last)
    for read in read_table, lambda path: read_rows(path, INPUTS):
        with pytest.raises(DataError, match=r"line 5, the last, .*--total-row"):
            read(path)
    assert read_rows(path, INPUTS, read_options=ReadOptions(total_row=True)).features.rows() == ROWS
    read_options = ReadOptions(total_row=False, empty_rows=False)
    assert read_rows(path, INPUTS, read_options=read_options).features.height == 4


@pytest.mark.parametrize("content", ["red,big\nblue,small\n", "0,1\n1,0\n"])
def test_a_first_line_that_may_be_a_row(content, save_file):
    inputs = replace(UNNAMED, features=(Feature("f0", "hashed"), Feature("f1", "hashed")))
    with pytest.raises(DataError, match="--header or --no-header"):
        read_rows(save_file(content), inputs)
    assert (
        read_rows(
            save_file(content), inputs, read_options=ReadOptions(header=False)
        ).features.height
        == 2
    )


def test_unseen_categories_are_read_as_the_library_would_with_a_warning(save_file, caplog):
    batch = read_rows(save_file("zone,size\nc d,1\n"), INPUTS)
    assert batch.features["zone"].to_list() == ["c d"]
    assert "'zone' has categories unseen in training, taken as missing: 'c d'" in caplog.text


def test_a_header_alone_gives_a_batch_of_no_rows(save_file):
    (batch,) = read_batches(save_file("size,zone,id\n"), INPUTS, passthrough=["id"])
    assert (batch.features.shape, batch.passthrough.shape) == ((0, 2), (0, 1))


def test_unplaced_categories_stay_text(save_file):
    inputs = replace(UNNAMED, unplaced_categories=(("low", "high"),))
    assert read_rows(save_file("a,b\n1,low\n2,\n"), inputs).features.rows() == [
        (1, "low"),
        (2, None),
    ]


@settings(max_examples=40)
@given(st.lists(st.tuples(st.text('a,"\n\r é'), st.floats(allow_nan=False)), max_size=8))
def test_cells_are_independent_of_block_boundaries(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "blocks.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("note", "size"), *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("treesmith.io.text.HEAD_SIZE", 5)
        patch.setattr("treesmith.io.text.HEAD_LINES", 0)
        patch.setattr("treesmith.io.text.BLOCK_SIZE", 5)
        batch = read_rows(path, replace(INPUTS, features=(Feature("size"),)), passthrough=["note"])
    assert batch.passthrough["note"].fill_null("").to_list() == [note for note, _ in rows]
    assert batch.features["size"].to_numpy().tobytes() == np.array([x for _, x in rows]).tobytes()


@pytest.mark.parametrize(
    ("content", "location"),
    [
        ("size,zone\n\n" + "1,007\n" * 20 + "1.5.2,007\n", r"row 21 \(line 23\)"),
        (
            encode_json_lines(*[{"size": 1, "zone": ""}] * 20, {"size": "1.5.2"}),
            r"row 21 \(line 21\)",
        ),
        (encode_parquet(size=["1"] * 20 + ["1.5.2"], zone=[""] * 21), "row 21"),
    ],
    ids=["csv", "json lines", "parquet"],
)
def test_an_invalid_cell_is_located_across_batches(content, location, save_file, small_chunks):
    batches = read_batches(save_file(content), INPUTS)
    assert next(batches).features.height < 20
    with pytest.raises(DataError, match=rf"rows \[1\].data: {location}, column 'size': '1.5.2' is"):
        list(batches)
    with pytest.raises(DataError, match=f"{location}, column 'size'"):
        read_table(save_file(content))


def test_a_predictor_error_is_located_in_the_file(save_file):
    (batch,) = read_batches(save_file(CLEAN), INPUTS)
    _, last = batch.split(2)
    with (
        pytest.raises(DataError, match=r"row 3 \(line 4\), column 'zone': new"),
        last.locate_errors(),
    ):
        raise CellError(0, "zone", "new")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("1.5,007\n", "no header"),
        ("size,id\n1,2\n", "no column 'zone'"),
        ("size,zone,size\n1,2,3\n", "2 columns for 'size'"),
        ("zone,size\n007,1\n007\n007,1\n", "line 3 has 1 cells"),
        ("zone,size\n007,1\n007,1,5\n007\n", "line 3 has 3 cells"),
        ('zone,size\n007,1\n"007,1\n007,1\n', "line 3 has a quoted cell"),
        ('zone,size\n007,1\n"0"07,1\n', "line 3 has a quoted cell"),
        ("zone;size\n007;1,5\n007;1.234\n", "--decimal"),
        ("zone;size\n007;5\xa0732,66\n", "remove thousands separators"),
        ("zone,size\n007,12%\n", "'12%' is not a number"),
        ("zone,size\né,1\n".encode("cp1252"), "--encoding"),
        (b"PK\x03\x04", "workbook"),
        (FORMS["parquet"][:-20], "Parquet file cannot be read"),
        (FORMS["gzip"][:-10], "cannot read"),
        ('# rows\n{"size": 1}\n', "line 1 is not a JSON object"),
        ('[{"size": 1}]', "one object per line"),
        ('{"size": 1, "zone": ""}\n{"size": \n', "line 2 is not a JSON object"),
        ('{"size": 1, "zone": ""}\n[1]\n', "line 2 is not a JSON object"),
        ('{"size": [1], "zone": ""}\n', "is not a number"),
    ],
)
def test_errors_name_their_cause(content, message, save_file):
    with pytest.raises(DataError, match=message):
        read_rows(save_file(content), INPUTS)


def test_a_key_that_changes_its_spelling_is_refused(save_file, small_chunks):
    rows = [{"size": 1, "zone": ""}] * 9 + [{"Size": 1, "zone": ""}]
    with pytest.raises(DataError, match="'size', others 'Size'"):
        read_rows(save_file(encode_json_lines(*rows)), INPUTS)


def test_later_blocks_of_json_lines_read_as_the_first(save_file, small_chunks):
    random = np.random.default_rng(0)
    sizes = (random.normal(size=60) * 10.0 ** random.integers(-300, 300, 60)).tolist()
    sizes = [None, None, 1, 2, 3, *sizes, 2**70, True, "4.5", None, float("inf"), 7, 5e-324]
    rows = [{"size": size, "zone": "a b"} for size in sizes] + [{"other": 1, "size": None}]
    batch = read_rows(save_file(encode_json_lines(*rows).replace("\n", "\n\n")), INPUTS)
    expected = [(None if size is None else float(size), "a b") for size in sizes]
    assert batch.features.rows() == [*expected, (None, None)]


def test_missing_files_and_directories(tmp_path):
    for path, message in (tmp_path / "absent.csv", "cannot read"), (tmp_path, "no Parquet part"):
        with pytest.raises(DataError, match=message):
            read_table(path)


def test_a_table_has_its_types_inferred(save_file):
    content = ",n,x,ok,zip,word,Code,drop\n0,1,1,true,007,a,1,\n1,NA,2.5,FALSE,120,NA,2,\n,,,,,,,\n"
    expected = {
        "n": [1, None],
        "x": [1.0, 2.5],
        "ok": [True, False],
        "zip": ["007", "120"],
        "word": ["a", None],
        "code": ["1", "2"],
    }
    table = read_table(save_file(content), text=["code"], skip=["drop"])
    assert_frame_equal(table, pl.DataFrame(expected))


def test_a_table_rejects_duplicate_names(save_file):
    with pytest.raises(DataError, match="more than one column is named 'a'"):
        read_table(save_file("a,b,a\n1,2,3\n"))
