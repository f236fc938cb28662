"""treesmith's saved models and fitted estimators."""

from treesmith.model.ensemble import Ensemble
from treesmith.model.serialization import deserialize_record
from treesmith.options import LoadOptions


def from_bytes(content: bytes, options: LoadOptions) -> Ensemble:
    return deserialize_record(content, Ensemble)


def from_object(model: object, options: LoadOptions) -> Ensemble:
    ensemble = getattr(model, "ensemble_", model)
    assert isinstance(ensemble, Ensemble)
    return ensemble
