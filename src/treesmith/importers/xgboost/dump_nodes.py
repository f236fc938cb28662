"""Parses the nodes of an XGBoost text or JSON dump."""

import math
import re

import msgspec

from treesmith.errors import ModelError
from treesmith.importers.parsing import Int32, decode_json, decode_nested_json
from treesmith.importers.validation import build_damage_error, convert_field
from treesmith.model.arrays import check_model

_TEXT_NODE = re.compile(
    r"""(?P<nodeid>\d+):
    (?: leaf=(?P<leaf>\[[^\]]*\]|[^,]+)
      | \[(?P<split>[^<\]]*?)(?:<(?P<threshold>[^\]]+)|:\{(?P<set>[\d,]*)\})?\]
        \ yes=(?P<yes>\d+),no=(?P<no>\d+)(?:,missing=(?P<missing>\d+))?(?:,gain=(?P<gain>[^,]+))?
    )(?:,cover=(?P<cover>[^,]+))?""",
    re.VERBOSE,
)
_BARE_INFINITY = re.compile(rb'("split_condition": *)(-?inf)')


class DumpNode(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    nodeid: Int32
    leaf: tuple[float, ...] = ()
    split: str | None = None
    split_condition: float | list[Int32] | None = None
    yes: Int32 = -1
    no: Int32 = -1
    missing: Int32 = -1
    gain: float = math.nan
    cover: float = math.nan


def read_nodes(content: bytes) -> list[list[DumpNode]]:
    """Return each tree's nodes, from a `dump_model` file or the JSON list of `get_dump`."""
    if re.match(rb'\s*\[\s*"', content):
        trees = decode_json(content, list[str])
        is_json = trees[0].lstrip().startswith("{")
        content = (f"[{','.join(trees)}]" if is_json else "\n".join(trees)).encode()
    if re.match(rb'(\s|booster\[0\]:?|[\[{"])*bias', content[:100]):
        raise ModelError(
            "a dump of gblinear rounds its weights; use booster.save_model('model.json')"
        )
    if re.search(rb"leaf\W+[^\]\n]{0,100}, \.\.\., ", content[:100_000]):
        raise ModelError(
            "the dump abbreviates its vector leaves; use booster.save_model('model.json')"
        )
    if not content.lstrip().startswith(b"["):
        return _parse_text_trees(content.decode())
    roots = decode_nested_json(_BARE_INFINITY.sub(rb'\1"\2"', content))
    check_model(roots, "it has no trees")
    return list(map(_parse_json_tree, roots))


def _parse_json_tree(root: object) -> list[DumpNode]:
    nodes = convert_field([root], list[dict[str, object]], "tree")
    for node in nodes:
        if "children" in node:
            nodes += convert_field(node.pop("children"), list[dict[str, object]], "tree")
        node.pop("depth", None)
        if node.get("split") is not None:
            node["split"] = str(node["split"])  # Version 1 writes the column index as a number.
        elif not isinstance(node.get("leaf"), list):
            node["leaf"] = [node.get("leaf")]
    return convert_field(nodes, list[DumpNode], "tree")


def _parse_text_trees(text: str) -> list[list[DumpNode]]:
    if re.search(r"(leaf|cover)=[^,\s]*\Z", text[-100:]):
        raise ModelError(
            "the dump ends in a leaf value, so it may be cut short; if it is complete, "
            "end it with a line break as XGBoost does"
        )
    trees: list[list[DumpNode]] = []
    header_count = 0
    for line_number, line in enumerate(re.split("\r\n?|\n", text), 1):
        line = line.strip()
        if match := _TEXT_NODE.fullmatch(line):
            if match["nodeid"] == "0":
                trees.append([])
            check_model(trees, "its first tree has no root")
            trees[-1].append(_parse_text_node(match, line_number))
        elif re.fullmatch(rf"booster\[{len(trees)}\]:?", line):
            header_count += 1
        elif line:
            raise build_damage_error(f"line {line_number} is not a node")
    check_model(trees and header_count in (0, len(trees)), "the dump is cut short")
    return trees


def _parse_text_node(match: re.Match[str], line_number: int) -> DumpNode:
    fields: dict[str, object] = {
        name: text for name, text in match.groupdict().items() if text is not None
    }
    if "leaf" in fields:
        fields["leaf"] = [value.strip() for value in match["leaf"].strip("[]").split(",")]
    elif "threshold" in fields:
        fields["split_condition"] = fields.pop("threshold")
    elif fields.pop("set", None) is not None:
        fields["split_condition"] = [code for code in match["set"].split(",") if code]
    return convert_field(fields, DumpNode, f"line {line_number}")
