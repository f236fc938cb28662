"""The JSON file that LightGBM's `CVBooster.save_model` writes."""

import msgspec

from treesmith.importers import lightgbm
from treesmith.importers.composites.averages import load_models
from treesmith.model.ensemble import Ensemble
from treesmith.options import LoadOptions


class _StoredFolds(msgspec.Struct):
    boosters: list[str]


def from_bytes(content: bytes, options: LoadOptions) -> Ensemble:
    texts = msgspec.json.decode(content, type=_StoredFolds).boosters
    return load_models([text.encode() for text in texts], options, lightgbm.from_bytes)
