"""Files that could be misread give the right rows, or an error that names the remedy."""

import json
import os
from datetime import UTC, datetime

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.tables import read_table
from treesmith.errors import DataError
from treesmith.io import ReadOptions, infer_table, read_batches, read_rows, write_table
from treesmith.model.signature import Feature, Inputs

NAMED = Inputs((Feature("a"), Feature("b")), True, "float64")
UNNAMED = Inputs(tuple(Feature(f"f{index}") for index in range(4)), False, "float64")


@pytest.fixture(params=[1 << 16, 1], ids=["one block", "a block per line"])
def write_file(request, tmp_path, monkeypatch):
    monkeypatch.setattr("treesmith.io.text.BLOCK_SIZE", request.param)

    def write(content):
        if isinstance(content, list):
            monkeypatch.setattr("treesmith.io.text.HEAD_SIZE", request.param)
            monkeypatch.setattr("treesmith.io.text.HEAD_LINES", 0)
            content = "".join(json.dumps(record) + "\n" for record in content)
        (path := tmp_path / "rows").write_text(content)
        return path

    return write


def read_features(path, inputs=NAMED, **read_options):
    batches = read_batches(path, inputs, read_options=ReadOptions(**read_options))
    return [row for batch in batches for row in batch.features.rows()]


@pytest.mark.parametrize("marker", ["N/A", "#N/A", "n/a", "<NA>", "\\N", "None", "?", "."])
def test_usual_missing_markers(marker, write_file):
    assert read_features(write_file(f"a,b\n{marker},1\n")) == [(None, 1)]


@pytest.mark.parametrize("dtype", [pl.Int16, pl.Float32, pl.Float64, pl.String])
@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
def test_numeric_marker_applies_to_every_kind_of_column(ending, dtype, tmp_path):
    column = pl.Series([-999, 2]).cast(dtype)
    write_table(path := tmp_path / f"rows.{ending}", [pl.DataFrame(dict.fromkeys("abcw", column))])
    features = Feature("a"), Feature("b", "category", (1, 2)), Feature("c", "category", ("x", "2"))
    inputs, read_options = Inputs(features, True, "float64"), ReadOptions(na=["-999"])
    batch = read_rows(path, inputs, numeric_columns=["w"], read_options=read_options)
    assert batch.features.cast(pl.Float64).rows() == [(None,) * 3, (2,) * 3]
    assert batch.numbers.rows() == [(None,), (2,)]


@pytest.mark.parametrize("separator", [" ", "\t", ","])
@pytest.mark.parametrize("names", [['"1"', '"2"'], ['"7"', '"3"']])
def test_row_names_are_an_unnamed_index(separator, names, write_file):
    rows = [['"a"', '"b"'], [names[0], "0.5", "NA"], [names[1], "2", "3"]]
    path = write_file("".join(separator.join(row) + "\n" for row in rows))
    assert read_features(path) == [(0.5, None), (2, 3)]
    table = infer_table(path)
    assert table.frame.to_dict(as_series=False) == {"a": [0.5, 2], "b": [None, 3]}
    assert table.unnamed_positions == [1]


@pytest.mark.parametrize(
    "rows",
    ["1,2,3", "1,2,3\n1,4,5", "1,2,3\n2,4", "0.5,2,3\n1.5,4,5", "1,2,3\n2,4,5", "x,2,3\ny,4,5"],
)
def test_an_extra_cell_that_is_no_row_name_is_rejected(rows, write_file):
    with pytest.raises(DataError, match="line 2 has 3 cells"):
        read_features(write_file(f"a,b\n{rows}\n"))


def test_a_single_column_has_no_row_names(write_file):
    assert read_table(write_file("a\nJo Lee\nAl Ng\n"), needed=["a"]).rows() == [
        ("Jo Lee",),
        ("Al Ng",),
    ]
    with pytest.raises(DataError, match="line 2 has 2 cells"):
        read_table(write_file("a\n1,5\n2,25\n"), needed=["a"])


def test_a_trailing_separator_does_not_imply_row_names(write_file):
    assert read_features(write_file("a,b\n1,2,\n3,4,\n")) == [(1, 2), (3, 4)]


@pytest.mark.parametrize("marker", ["NuLL", "Na", "n/A", "NONE"])
def test_markers_match_in_any_case_only_among_numbers(marker, write_file):
    path = write_file(f"a,b,element\n{marker},1,{marker}\n2.5,3,Fe\n")
    assert read_features(path) == [(None, 1), (2.5, 3)]
    assert read_table(path).rows() == [(None, 1, marker), (2.5, 3, "Fe")]


def test_a_file_without_a_header_says_how_to_name_the_target(write_file):
    path = write_file("5,1.5,yes\n7,2.5,no\n")
    with pytest.raises(DataError, match=r"no header.*'label'.*column_1 to column_3"):
        read_table(path, needed=["label"])
    assert read_table(path, needed=["column_3"])["column_3"].to_list() == ["yes", "no"]


def test_currency_amounts(write_file):
    assert read_features(write_file('a,b\n"$1,250.50",-£80\n')) == [(1250.5, -80)]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('a,b,tags\n8.250,1,"3,7"\n', [(8.25, 1)]),
        ("a;b;version\n8,250;0,5;1.2\n", [(8.25, 0.5)]),
        ("a;b\n8.250;0.5\n", [(8.25, 0.5)]),
        ('a,b\n"1,008.64","1,234,567"\n', [(1008.64, 1234567)]),
        ("a;b\n1.008,64;1.234.567\n", [(1008.64, 1234567)]),
        ("a;b\n" + "1;2\n" * 210 + "1,5;2\n", [(1, 2)] * 210 + [(1.5, 2)]),
    ],
    ids=range(6),
)
def test_features_decide_the_decimal_mark(content, expected, write_file):
    assert read_features(write_file(content)) == expected


@pytest.mark.parametrize(
    "content",
    [
        'a,b,tags\n"8,250",30,"3,7"\n',
        "a;b\n8.250;30\n",
        "a\tb\tx\n8.250\t30\t0.5\n",
        "a;b\n8,250;3\n",
    ],
)
def test_ambiguous_decimal_mark_is_refused(content, write_file):
    with pytest.raises(DataError, match="--decimal"):
        read_features(path := write_file(content))
    assert read_features(path, decimal="," if "8," in content else ".")[0][0] == 8.25


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("null,,,0.5", (None, None, None, 0.5)),
        ("N/A,,,", (None,) * 4),
        ("null,NULL,#N/A,None", (None,) * 4),
        ("true,false,True,inf", (1, 0, 1, float("inf"))),
        ("gap,,,", (None,) * 4),
    ],
)
def test_first_row_without_a_header_is_kept(line, expected, write_file):
    path = write_file(f"{line}\n1,2,3,4\n")
    assert read_features(path, UNNAMED, na=["gap"]) == [expected, (1, 2, 3, 4)]


@pytest.mark.parametrize("line", ["0,1,2,3", "3,2,1,0", "-,-,-,-", "x,,,0.5", "x,,,", "1,2"])
def test_an_ambiguous_first_row_is_not_dropped(line, write_file):
    with pytest.raises(DataError, match=r"line 1|exactly 4 columns"):
        read_features(write_file(f"{line}\n" + "0.5,2,3,4\n" * 2), UNNAMED)


def test_generated_column_names_need_no_header(write_file):
    inputs = Inputs((Feature("column_1"), Feature("column_3")), True, "float64")
    assert read_features(write_file("1,2,3\n"), inputs) == [(1, 3)]


def test_all_missing_row_beside_an_unused_column(write_file):
    for content in "a,b,y\n1,,0\n,,\n1,2,0\n", "a,b,y\n1,2,0\n,,\n":
        with pytest.raises(DataError, match=r"line 3 .*--empty-rows"):
            read_features(path := write_file(content))
        assert read_features(path, empty_rows=True)[1] == (None, None)
    assert read_features(write_file("a,b,y\n1,,\n,,\n1,2,0\n"))[1] == (None, None)


def test_backslash_escapes(write_file):
    lines = [
        r'1,2,"5\" nail, \\ \"x\""',
        r"3,4,C:\dir",
        r'5,6,"a\",b"',
        '7,8,"\\"a\nb\\\\"',
        '9,0,""',
    ]
    batch = read_rows(write_file("a,b,c\n" + "\n".join(lines * 3)), NAMED, passthrough=["c"])
    expected = ['5" nail, \\ "x"', "C:\\dir", 'a",b', '"a\nb\\', ""]
    assert batch.passthrough["c"].fill_null("").to_list() == expected * 3
    batch = read_rows(write_file('a,b,c\n1,2,"C:\\"\n3,4,"\\\\x"\n'), NAMED, passthrough=["c"])
    assert batch.passthrough["c"].to_list() == ["C:\\", "\\\\x"]


@pytest.mark.parametrize(
    ("records", "inputs", "message"),
    [
        ([{"a": 1, "b": 2}] * 3 + [{"A": 1, "b": 2}], NAMED, "'a', others 'A'"),
        ([{"a": 1, "A": 1, "b": 2}] * 3 + [{"A": 1, "b": 2}], NAMED, "'a', others 'A'"),
        ([{"a": 1, "b": 2}] * 3 + [{}], NAMED, "line 4 has none of the keys"),
        ([{"a": 1, "b": 2, "x": 0}] * 3 + [{"x": 1}], NAMED, "line 4 has none of the keys"),
        ([{"a": 1}] * 3, NAMED, "no column 'b'"),
        ([dict.fromkeys("abc", 1), dict.fromkeys("bcd", 1)], UNNAMED, "order is unknown"),
        ([dict.fromkeys("abcd", 1), dict.fromkeys("dcba", 1)], UNNAMED, "same order"),
        ([dict.fromkeys("abcd", 1)] * 3 + [dict.fromkeys("abcde", 1)], UNNAMED, "no feature names"),
    ],
)
def test_inconsistent_records_are_refused(records, inputs, message, write_file):
    with pytest.raises(DataError, match=message):
        read_features(write_file(records), inputs)


def test_records_without_features_are_kept_or_skipped_on_request(write_file):
    path = write_file([{"a": 1, "b": 2}, {}, {"a": None}])
    assert read_features(path, empty_rows=True) == [(1, 2), (None, None), (None, None)]
    assert read_features(path, empty_rows=False) == [(1, 2), (None, None)]


def test_keys_that_first_appear_late(write_file):
    path = write_file([{"a": 1}] * 4 + [{"b": 2}, {"a": 3}])
    assert read_features(path) == [(1, None)] * 4 + [(None, 2), (3, None)]
    path = write_file([{"b": 2, "c": 3, "d": 4}] * 3 + [{"a": 1, "b": 2, "c": 3, "d": 4}])
    assert read_features(path, UNNAMED) == [(None, 2, 3, 4)] * 3 + [(1, 2, 3, 4)]


def test_two_spellings_of_a_key_in_a_table(write_file):
    with pytest.raises(DataError, match="'a', others 'A'"):
        read_table(write_file([{"a": 1}, {"A": 2}]))
    assert read_table(write_file([{"a": 1, "A": 2}, {"A": 3}])).rows() == [(1, 2), (None, 3)]


@pytest.mark.parametrize("others", [[1.0, 2.0], [None, None], [1, -2], ["1", "2"]])
@pytest.mark.parametrize("identifier", [2**53 + 1, 2**64 - 1, 2**70 + 1])
@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_kept_integers_are_not_rounded(others, identifier, ending, write_file, tmp_path):
    path = write_file(
        [{"id": id, "a": 1, "b": 2} for id in [*others, *others, identifier, *others]]
    )
    frames = (batch.passthrough for batch in read_batches(path, NAMED, passthrough=["id"]))
    write_table(output := tmp_path / f"out.{ending}", frames)
    table = pl.read_csv(output, infer_schema=False) if ending == "csv" else pl.read_parquet(output)
    assert str(table["id"].drop_nulls()[0 if others[0] is None else 4]) == str(identifier)


def test_sparse_records_are_read_in_bounded_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr("treesmith.io.json_lines.reader.MAX_CHUNK_CELLS", 1000)
    inputs = Inputs(tuple(Feature(f"k{index}") for index in range(50)), True, "float64")
    (path := tmp_path / "rows").write_text("".join(f'{{"k{i % 50}": {i}}}\n' for i in range(100)))
    assert max(batch.features.height for batch in read_batches(path, inputs)) <= 21
    expected = [tuple(row if row % 50 == k else None for k in range(50)) for row in range(100)]
    assert read_features(path, inputs) == expected


def test_limits_are_stated(tmp_path):
    (path := tmp_path / "rows").write_text("".join(f'{{"k{row}": 1}}\n' for row in range(10_000)))
    with pytest.raises(DataError, match="10,000 distinct keys"):
        read_table(path)
    path.write_text("," * 300_000 + "\n")
    with pytest.raises(DataError, match="over 250,000 cells"):
        read_table(path)


@pytest.mark.parametrize("filler", [" ", "x", "1"])
def test_long_comment_above_the_header(filler, tmp_path):
    (path := tmp_path / "rows").write_text("# " + filler * 300_000 + "!\na,b\n1,2\n")
    assert read_features(path) == [(1, 2)]


@pytest.mark.parametrize("pattern", ["", "*", "*/*.parquet", "**/part-*"])
def test_parquet_parts(pattern, tmp_path):
    for directory, name, frame in [
        ("b=5", "part-10.parquet", pl.DataFrame({"a": [3.5], "x": [0]})),
        ("b=5", "part-2.parquet", pl.DataFrame({"x": [0, 0], "a": [1, 2]})),
        ("b=5", "part-1.parquet", pl.DataFrame({"x": [0], "a": [0]}).clear()),
        ("b=__HIVE_DEFAULT_PARTITION__", "part-0.parquet", pl.DataFrame({"a": [4], "x": [0]})),
    ]:
        frame.write_parquet(tmp_path / directory / name, mkdir=True)
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "b=5" / ".part-2.parquet.crc").touch()
    expected = [(1, 5), (2, 5), (3.5, 5), (4, None)]
    assert read_features(tmp_path / pattern) == expected
    assert read_table(tmp_path / pattern).select("a", "b").rows() == expected


@pytest.mark.parametrize(
    ("name", "message"),
    [("z.csv", "z.csv is not Parquet"), ("z.parquet", "column 'b'"), ("_delta_log", "current")],
)
def test_parts_that_do_not_belong_are_refused(name, message, tmp_path):
    pl.DataFrame({"a": [1], "b": [2]}).write_parquet(tmp_path / "a.parquet")
    write_table(tmp_path / name, [pl.DataFrame({"a": [1]})])
    with pytest.raises(DataError, match=message):
        read_features(tmp_path)


def test_timestamp_with_a_fixed_offset(tmp_path):
    times = pa.array([0], pa.timestamp("us", "+05:30"))
    pq.write_table(pa.table({"a": [1], "b": [2], "time": times}), path := tmp_path / "rows")
    assert read_features(path) == [(1, 2)]
    kept = read_rows(path, NAMED, passthrough=["time"]).passthrough
    assert kept.item() == datetime(1970, 1, 1, tzinfo=UTC)
    assert kept.write_csv().startswith("time\n1970-01-01T00:00:00")
    assert read_table(path)["time"].item() == kept.item()
    assert "POLARS_IGNORE_TIMEZONE_PARSE_ERROR" not in os.environ


@pytest.mark.parametrize("dtype", [pl.Int64, pl.UInt64, pl.Decimal(38, 0)])
@pytest.mark.parametrize("integer_part", [0, 1])
def test_integers_are_not_rounded_across_parquet_parts(dtype, integer_part, tmp_path):
    identifier, parts = 2**53 + 1, tmp_path / "parts"
    for index in 0, 1:
        ids = pl.Series([identifier]).cast(dtype) if index == integer_part else [7.0]
        pl.DataFrame({"id": ids, "a": 1, "b": 2}).write_parquet(parts / str(index), mkdir=True)
    frames = (batch.passthrough for batch in read_batches(parts, NAMED, passthrough=["id"]))
    write_table(output := tmp_path / "out.parquet", frames)
    assert pl.read_parquet(output)["id"][integer_part] == str(identifier)
    assert read_table(parts, text=["id"])["id"][integer_part] == str(identifier)


@pytest.mark.parametrize("extra", ["", ', "x": {"a": "1:2"}', ', "x": null'])
@pytest.mark.parametrize("repeated_key", ['"a"', r'"\u0061" '])
def test_repeated_key_takes_its_last_value_in_every_block(repeated_key, extra, write_file):
    path = write_file([])
    path.write_text(f'{{"a": 1, "b": 2, {repeated_key}: 3{extra}}}\n' * 4)
    assert read_features(path) == [(3, 2)] * 4


def test_doubled_backslash_alone_is_ambiguous(write_file):
    def read_cells(path, **options):
        batch = read_rows(path, NAMED, passthrough=["c"], read_options=ReadOptions(**options))
        return batch.passthrough["c"].to_list()

    path = write_file("a,b,c\n" + r'1,2,"x\\y,z"')
    with pytest.raises(DataError, match="--backslash-escapes"):
        read_cells(path)
    assert read_cells(path, backslash_escapes=True) == [r"x\y,z"]
    assert read_cells(path, backslash_escapes=False) == [r"x\\y,z"]
    assert read_features(path) == [(1, 2)]
    assert read_cells(write_file("a,b,c\n" + r'1,2,"\\host\dir"')) == [r"\\host\dir"]
    assert read_cells(write_file("a,b,c\n" + r'1,2,"x""\\y"')) == [r'x"\\y']
    assert read_cells(write_file("a,b,c\n" + r"1,2,x\\y")) == [r"x\\y"]
