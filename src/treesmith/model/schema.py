"""The records of a saved model, and the migrations from each released format version.

To change a record, change `SCHEMA` and add a migration, which also raises `VERSION`.
"""

from collections.abc import Callable
from typing import Any

Document = dict[str, Any]

_FIELDS = {
    "Ensemble": "inputs signals trees aggregation output label origin key_tables expression",
    "Inputs": "features named precision zero_band accepts_missing absent unseen_category "
    "narrows_integer_arrays codes_are_values unplaced_categories unseen_policy codes_unconfirmed "
    "type_groups polars_float32 absent_keys key_separator integer_rules",
    "IntegerRule": "features refused_types narrowing",
    "Feature": "name kind categories hashes max_unlisted_categories integers_only is_used "
    "accepts_missing bounds excluded_value allowed_values encoded_values unseen none missing_text",
    "Number": "feature missing transform",
    "Category": "feature rounding missing known transform",
    "Statistic": "table values",
    "KeyTable": "parts keys",
    "KeyPart": "feature test value missing_passes transform",
    "Transform": "steps float32_steps",
    "StepFunction": "edges values missing_value",
    "Trees": "leaf_start root output signal threshold missing_left left right set_start "
    "set_values value leaf_id cover gain linear",
    "LinearLeaves": "constant term_start signal coefficient",
    "Aggregation": "precision start method tree_weights divisor curve scale bias offset hidden "
    "float32_count",
    "Expression": "operations precision raw prediction class_index raw_description "
    "is_raw_probability",
    "Operation": "operator precision arguments constants",
    "Output": "link divisor scale shift",
    "LabelRule": "rule scores cut classes",
    "Origin": "library version objective rounds stored_rounds estimator best_rounds members "
    "mlflow_method",
}
SCHEMA = {record: tuple(fields.split()) for record, fields in _FIELDS.items()}
"""The stored fields of each record, in the current version."""


def _migrate_1_to_2(document: Document) -> None:
    document["inputs"] |= {"unseen_policy": "default", "codes_unconfirmed": False}
    document["inputs"] |= {"type_groups": [], "absent_keys": "error", "key_separator": None}
    document["inputs"] |= {"polars_float32": "float32", "integer_rules": []}
    for feature in document["inputs"]["features"]:
        feature |= {"max_unlisted_categories": None, "integers_only": False, "is_used": True}
        feature |= {"accepts_missing": True, "bounds": None, "allowed_values": None}
        feature |= {"excluded_value": None, "encoded_values": None}
        feature |= {"unseen": "inherit", "none": "missing", "missing_text": None}
    key_parts = [part for table in document["key_tables"] for part in table["parts"]]
    for reader in document["signals"] + key_parts:
        if reader["type"] != "Statistic":
            reader["transform"] = None
    document["expression"] = None
    document["aggregation"]["float32_count"] = 0
    document["origin"] |= {"best_rounds": None, "members": [], "mlflow_method": ""}


_MIGRATIONS: tuple[Callable[[Document], None], ...] = (_migrate_1_to_2,)
VERSION = len(_MIGRATIONS) + 1


def migrate(version: int, document: Document) -> Document:
    """Bring a document of format `version` to the current version, in place."""
    for migration in _MIGRATIONS[version - 1 :]:
        migration(document)
    return document
