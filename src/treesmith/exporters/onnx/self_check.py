"""Checks an export in ONNX Runtime against the reference evaluator."""

import numpy as np
import onnxruntime

from treesmith.errors import BuildError
from treesmith.exporters.onnx.graph import get_class_values
from treesmith.model import reference
from treesmith.model.arrays import Array
from treesmith.model.boundary_inputs import generate_boundary_inputs
from treesmith.model.ensemble import Ensemble

TEST_ROW_COUNT = 512
TOLERANCES = {"float32": 1e-6, "float64": 1e-14}
"""For ONNX Runtime's exp and pow: relative to the result, or to 1 if that is greater."""


def verify_export(content: bytes, ensemble: Ensemble) -> None:
    """Require identical raw scores, which implies that every row reached the same leaves."""
    rows = generate_boundary_inputs(ensemble, TEST_ROW_COUNT, ensemble.inputs.precision)
    results = _run_model(content, rows.astype(ensemble.inputs.precision))
    tolerance = TOLERANCES[ensemble.aggregation.precision]
    is_exact = ensemble.aggregation.curve == "none"
    raw = reference.predict_raw(ensemble, rows)
    prediction = reference.apply_link(ensemble, raw)
    matches = {
        "raw scores": _is_close(results["raw"], raw, 0 if is_exact else tolerance),
        "predictions": _is_close(results["prediction"], prediction, tolerance)
        | ~np.isfinite(prediction),
    }
    if label := ensemble.label:
        # A score that differs in its last bits may fall on the other side of a tie.
        name, scores = ("raw", raw) if label.scores == "raw" else ("prediction", prediction)
        comparable = (results[name] == scores).all(axis=1, keepdims=True)
        labels = get_class_values(ensemble)[reference.predict_class_index(ensemble, rows)]
        matches["labels"] = (results["label"] == labels) | ~comparable
    for result_name, is_equal in matches.items():
        if not is_equal.all():
            raise BuildError(
                f"ONNX Runtime {onnxruntime.__version__} gives other {result_name} than the model "
                f"for {(~is_equal.all(axis=1)).sum()} of {len(rows)} test rows, so nothing was "
                "written; upgrade onnxruntime, or compile the model instead"
            )


def _run_model(content: bytes, rows: Array) -> dict[str, Array]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # More threads would add the trees in another order.
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        results = session.run(None, {"input": rows})
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        raise BuildError(
            f"ONNX Runtime {onnxruntime.__version__} cannot run the export ({error!s:.200}), so "
            "nothing was written; upgrade onnxruntime"
        ) from error
    return dict(zip((output.name for output in session.get_outputs()), results, strict=True))


def _is_close(actual: Array, expected: Array, tolerance: float) -> Array:
    return np.isclose(actual, expected, tolerance, tolerance, equal_nan=True)
