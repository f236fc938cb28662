"""Parses LightGBM's text format: a header, `name=list` lines for each tree, and a footer."""

import io
import re

from numpy.typing import DTypeLike

from treesmith.errors import ModelError
from treesmith.importers.lightgbm.features import has_possible_codes
from treesmith.importers.lightgbm.stored import StoredModel
from treesmith.importers.lightgbm.trees import UNUSED_FIELDS, USED_FIELDS
from treesmith.importers.parsing import decode_python_json, parse_lists
from treesmith.importers.tree_lists import TreeLists
from treesmith.importers.validation import convert_field
from treesmith.model.arrays import Array, check_model
from treesmith.model.signature import Value

_TRUNCATED = "the file is cut short"
_PANDAS_LINE = b"pandas_categorical:"
_BLANK_LINES_PER_TREE = 2
_SPACED_BY_LEAF = (b"leaf_features", b"leaf_coeff")
_UNUSED = {name.encode() for name in UNUSED_FIELDS}
_USED = {name.encode(): name for name in USED_FIELDS if name.encode() not in _SPACED_BY_LEAF}


def read_text(content: bytes) -> StoredModel:
    lines = io.BytesIO(content if b"\n" in content else content.replace(b"\r", b"\n"))
    blocks: list[dict[str, bytes]] = [block := {}]
    # Each block's size as LightGBM wrote it, regardless of later changes to whitespace.
    block_sizes = [0]
    for line in filter(None, map(bytes.strip, lines)):
        name, _, value = line.partition(b"=")
        size = len(line) + 1
        if name in _USED:
            block[_USED[name]] = value
        elif name == b"Tree":
            check_model(
                value == b"%d" % (len(blocks) - 1), f"tree {len(blocks) - 1} is out of order"
            )
            blocks.append(block := {})
            block_sizes.append(_BLANK_LINES_PER_TREE)
        elif name in (b"end of trees", b"feature importances:"):
            break
        elif name in _SPACED_BY_LEAF:
            # One space follows each number, and another follows each leaf.
            numbers = value.split()
            block[name.decode()] = b" ".join(numbers)
            leaf_count = len(block.get("num_features", b"").split())
            size += sum(map(len, numbers)) + len(numbers) + leaf_count - len(value)
        elif name not in _UNUSED:
            block[name.decode()] = value
        block_sizes[-1] += size
    else:
        check_model(False, _TRUNCATED)
    header = {name: value.decode() for name, value in blocks[0].items()}
    footer = list(filter(None, map(bytes.strip, lines)))
    stored = StoredModel(
        header=header,
        feature_names=_pop_list(header, "feature_names"),
        feature_infos=_pop_list(header, "feature_infos"),
        pandas_categorical=_read_pandas_categorical(footer),
        trees=TreeLists(blocks[1:], _join_text_lists),
        is_from_data_file=any(re.fullmatch(rb"\[data: .+\]", line) for line in footer),
    )
    if "tree_sizes" in header:
        _check_tree_sizes(header["tree_sizes"].split(), block_sizes[1:])
    # Every version that writes "end of trees" also writes its parameters.
    if name == b"end of trees" and "tree_sizes" in header and has_possible_codes(stored):
        check_model(
            stored.pandas_categorical is not None or footer[-1:] == [b"end of parameters"],
            "the file lacks LightGBM's last line, so it may be cut short of its categories",
        )
    return stored


def _pop_list(header: dict[str, str], name: str) -> list[str]:
    return convert_field(header.pop(name, None), str, name).split(" ")


def _check_tree_sizes(stated_sizes: list[str], actual_sizes: list[int]) -> None:
    check_model(len(stated_sizes) == len(actual_sizes), "some of its trees are missing")
    for index, (stated, actual) in enumerate(zip(stated_sizes, actual_sizes, strict=True)):
        if stated != str(actual):
            raise ModelError(
                f"the model is damaged: tree {index} has {actual} bytes, but tree_sizes states "
                f"{stated:.20}; save it again, or delete the tree_sizes line if you edited a tree"
            )


def _read_pandas_categorical(footer: list[bytes]) -> list[list[Value]] | None:
    """Read the last line's category lists. A file truncated in its footer may have lost them."""
    for line in footer:
        if line.startswith(_PANDAS_LINE):
            text = line.removeprefix(_PANDAS_LINE)
            if text == b"null":
                return []
            return decode_python_json(text, list[list[Value]], "pandas_categorical line")
    if b"parameters:" in footer:
        check_model(footer[-1] == b"end of parameters", _TRUNCATED)
    elif footer:
        check_model(re.fullmatch(rb".*=\d+|feature.importances:", footer[-1]), _TRUNCATED)
    return None


def _join_text_lists(lists: list[bytes | None], dtype: DTypeLike) -> tuple[Array, Array]:
    return parse_lists([text or b"" for text in lists], b" ", dtype)
