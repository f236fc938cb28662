"""How labelled rows and columns are matched to features."""

from collections import namedtuple
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.support.converters import AGE, COLOUR, SIZE, assert_converts, create_converter
from treesmith.errors import DataError
from treesmith.model.signature import Feature, Inputs
from treesmith.runtime.inputs.names import match_features

FRAME = pd.DataFrame({"colour": ["blue", "red"], "age": [1, 2], "size": [0.5, 1.5]})
UNNAMED = Inputs(tuple(Feature(f"f{index}") for index in range(3)), False, "float32")


@pytest.mark.parametrize(
    "rows",
    [
        list(FRAME.itertuples()),
        tuple(FRAME.itertuples(index=False)),
        [row for _, row in FRAME.iterrows()],
        [FRAME.iloc[0].to_dict(), FRAME.iloc[1, ::-1]],
    ],
)
def test_labelled_rows_are_matched_by_name(rows):
    convert = create_converter(SIZE, AGE, COLOUR)
    assert_converts(convert, rows, [[0.5, 1, 2], [1.5, 2, 0]])
    assert_converts(convert, rows[0], [[0.5, 1, 2]])


def test_labelled_and_unlabelled_rows_cannot_be_mixed():
    with pytest.raises(DataError, match="row 0 is a list without labels"):
        create_converter(SIZE, AGE)([[1, 2], namedtuple("Row", "age size")(2, 1)])


def test_renamed_namedtuple_fields_need_the_other_fields_in_order():
    convert = create_converter(Feature("body mass"), AGE)
    frame = pd.DataFrame({"body mass": [70], "age": [30]})
    assert_converts(convert, list(frame.itertuples(index=False)), [[70, 30]])
    with pytest.raises(DataError, match="no column 'body mass'"):
        convert(list(frame.iloc[:, ::-1].itertuples(index=False)))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["f0", "f2", "f1"], "another order"),
        (["f2", "id", "f1", "f0"], "another order"),
        ([2, 1, 0], "another order"),
        (["1", "3", "2"], "another order"),
        (["input__1", "input__0", "input__2"], "another order"),
        (["", "a", "b"], "row index"),
        (["Unnamed: 0", "0", "1"], "row index"),
        (["a", "b", "ofset"], "resembles 'offset'"),
        (["a", "Offset", "c"], "resembles 'offset'"),
    ],
)
def test_labels_that_contradict_position_are_refused(labels, message):
    with pytest.raises(DataError, match=message):
        match_features(UNNAMED, labels, reserved=["offset"])


@pytest.mark.parametrize(
    "labels", [[0, 1, 2], [1, 2, 3], [2020, 2019, 2018], [0, 1, "age"], ["c", "onset", "a"]]
)
def test_other_labels_go_by_position(labels):
    assert match_features(UNNAMED, labels, reserved=["offset"]) == [0, 1, 2]


def test_a_spare_index_column_and_stored_names_are_not_checked():
    assert match_features(UNNAMED, ["", "a", "b", "c"], skipped_indices=[0]) == [1, 2, 3]
    assert match_features(replace(UNNAMED, named=True), ["f2", "f1", "f0"]) == [2, 1, 0]


def test_named_inputs_need_confirmed_codes():
    features, row = (SIZE, Feature("zone", "category")), {"size": 0.5, "zone": 3}
    convert = create_converter(*features, codes_unconfirmed=True)
    for x in row, [row, row], pd.Series(row), pd.DataFrame([row]):
        with pytest.raises(DataError, match=r"'zone'.*category_codes=True \(--category-codes\)"):
            convert(x)
        assert create_converter(*features)(x).row_count
    assert_converts(convert, np.array([[0.5, 3]]), [[0.5, 3]])
