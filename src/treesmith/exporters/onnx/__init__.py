"""ONNX export. The file is written only after ONNX Runtime's results pass a self-check."""

from treesmith import extras
from treesmith.files import StrPath, write_bytes
from treesmith.model.ensemble import Ensemble
from treesmith.model.floating_point import use_default_floating_point_mode


@use_default_floating_point_mode()
def export(ensemble: Ensemble, path: StrPath) -> None:
    """Write a graph from the matrix `input` to `prediction`, `raw` and, if any, `label`."""
    extras.require_extra("onnx", "onnx", "onnxruntime")
    from treesmith.exporters.onnx import graph, self_check

    content = graph.build_model(ensemble).SerializeToString()
    self_check.verify_export(content, ensemble)
    write_bytes(path, content)
