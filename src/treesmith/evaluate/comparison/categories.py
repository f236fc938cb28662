"""Makes text categories independent of how the rows are split."""

from collections import Counter
from typing import Any

import polars as pl

from treesmith.runtime.inputs import frames
from treesmith.runtime.inputs.columns import DictionaryColumn


def rename_spelling_variants(x: Any) -> object:
    """Number the categories that differ only in case or padding, such as `OSLO` and `Oslo`.

    A model fitted on all rows treats them as separate categories, but a fold's model that saw
    only one would reject the other as a misspelling.
    """
    if not (frame := frames.as_frame(x)):
        return x
    is_pandas = frames.is_instance(x, "pandas", "DataFrame")
    for index, label in enumerate(frame.labels):
        column = frame.read_column(index, str(label))
        # A pandas categorical gives every fold all of its categories.
        if not isinstance(column, DictionaryColumn) or (is_pandas and column.categorical):
            continue
        texts = sorted({value for value in column.values if isinstance(value, str)})
        counts = Counter(text.strip().casefold() for text in texts)
        variants = [text for text in texts if counts[text.strip().casefold()] > 1]
        names = {text: f"{text} #{number}" for number, text in enumerate(variants)}
        if names and is_pandas:
            x = x.replace({label: names})
        elif names:
            x = pl.DataFrame(x).with_columns(pl.nth(index).cast(pl.String).replace(names))
    return x
