"""Other inference engines. Each factory returns a single-threaded scorer, or None."""

import json
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workloads import Workload
from tests.support.public_data import CACHE, load_cached
from treesmith.model.arrays import Array

Scorer = Callable[[Array], Any]

# Above this, peers that generate C for every node take many minutes to compile.
MAX_COMPILED_LEAVES = 100_000
MAX_LLEAVES_LEAVES = 50_000


def create_library_scorer(workload: Workload) -> Scorer:
    model = workload.model
    if workload.library == "XGBoost":
        model.set_param({"nthread": 1})
        return lambda rows: model.inplace_predict(rows)
    if workload.library == "LightGBM":
        return lambda rows: model.predict(rows, num_threads=1)
    predict = getattr(model, "predict_proba", model.predict)
    if workload.library == "CatBoost":
        return lambda rows: predict(rows, thread_count=1)
    return predict


def create_onnx_scorer(workload: Workload) -> Scorer | None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    graph = load_cached(f"{workload.name}-onnx", lambda: convert_to_onnx(workload))
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    name, outputs = session.get_inputs()[0].name, [session.get_outputs()[-1].name]
    return lambda rows: session.run(outputs, {name: rows})


def convert_to_onnx(workload: Workload) -> bytes:
    """Convert with each library's usual converter, omitting the slow final ZipMap."""
    import sklearn.linear_model

    # skl2onnx imports two estimators that scikit-learn has removed. They are unused here.
    for name in ("PassiveAggressiveClassifier", "PassiveAggressiveRegressor"):
        vars(sklearn.linear_model).setdefault(name, type(name, (), {}))
    import onnx
    import onnxmltools
    import skl2onnx
    from onnxmltools.convert.common.data_types import FloatTensorType

    types = [("rows", FloatTensorType([None, workload.rows.shape[1]]))]
    if workload.library == "XGBoost":
        model = onnxmltools.convert_xgboost(workload.model, initial_types=types)
    elif workload.library == "LightGBM":
        model = onnxmltools.convert_lightgbm(workload.model, initial_types=types, zipmap=False)
    elif workload.library == "CatBoost":
        with tempfile.TemporaryDirectory() as directory:
            workload.model.save_model(f"{directory}/model.onnx", format="onnx")
            model = onnx.load(f"{directory}/model.onnx")
        if (last := model.graph.node[-1]).op_type == "ZipMap":
            scores = onnx.helper.make_tensor_value_info(last.input[0], onnx.TensorProto.FLOAT, None)
            model.graph.output[-1].CopyFrom(scores)
            model.graph.node.pop()
    else:
        options = {"zipmap": False} if hasattr(workload.model, "classes_") else None
        model = skl2onnx.to_onnx(workload.model, workload.rows[:1], options=options)
    return bytes(model.SerializeToString())


def create_onedal_scorer(workload: Workload) -> Scorer | None:
    import daal4py
    import daal4py.mb

    daal4py.daalinit(1)
    source = workload.model
    if workload.library == "scikit-learn":
        import treelite

        source = treelite.sklearn.import_model(source)
    model = daal4py.mb.convert_model(source)
    return model.predict_proba if model.is_classifier_ else model.predict


def create_lignum_scorer(workload: Workload) -> Scorer | None:
    import lignum

    if workload.library == "scikit-learn":
        return None
    model = lignum.load(str(workload.source))
    return lambda rows: model.predict(rows, n_jobs=1)


def create_compiled_lignum_scorer(workload: Workload) -> Scorer | None:
    import lignum

    if (
        workload.library not in ("XGBoost", "LightGBM")
        or _count_leaves(workload) > MAX_COMPILED_LEAVES
    ):
        return None
    library = CACHE / f"{workload.name}-lignum.so"
    if not library.exists():
        lignum.load(str(workload.source)).compile(library=str(library))
    model = lignum.load(str(workload.source), compiled=str(library))
    return lambda rows: model.predict(rows, n_jobs=1)


def create_tl2cgen_scorer(workload: Workload) -> Scorer | None:
    import tl2cgen
    import treelite

    if workload.library == "CatBoost" or _count_leaves(workload) > MAX_COMPILED_LEAVES:
        return None
    library = CACHE / f"{workload.name}-tl2cgen.so"
    if not library.exists():
        convert = {
            "XGBoost": treelite.frontend.from_xgboost,
            "LightGBM": treelite.frontend.from_lightgbm,
            "scikit-learn": treelite.sklearn.import_model,
        }[workload.library]
        settings = {"parallel_comp": 16, "quantize": 1}
        tl2cgen.export_lib(convert(workload.model), "gcc", library, params=settings, nthread=1)
    predictor = tl2cgen.Predictor(library, nthread=1)
    dtype = predictor.threshold_type
    return lambda rows: predictor.predict(tl2cgen.DMatrix(rows.astype(dtype, copy=False)))


PEERS: dict[str, Callable[[Workload], Scorer | None]] = {
    "ONNX Runtime": create_onnx_scorer,
    "oneDAL": create_onedal_scorer,
    "lignum": create_lignum_scorer,
    "lignum compiled": create_compiled_lignum_scorer,
    "TL2cgen": create_tl2cgen_scorer,
}


def create_peer_scorers(workload: Workload) -> dict[str, Scorer]:
    scorers = {workload.library: create_library_scorer(workload)}
    for name, create_scorer in PEERS.items():
        try:
            with warnings.catch_warnings(action="ignore"):
                if scorer := create_scorer(workload):
                    scorer(workload.rows[:2])
                    scorers[name] = scorer
        except Exception as error:  # The peers' errors share no narrower base class.
            reason = str(error).strip().partition("\n")[0][:120]
            print(f"{name} cannot score {workload.name}: {reason}", file=sys.stderr)
    return scorers


def time_lleaves(workload: Workload, batches: list[int]) -> list[float] | None:
    """Time lleaves in a separate virtual environment: it needs an older llvmlite than Numba."""
    if workload.library != "LightGBM" or _count_leaves(workload) > MAX_LLEAVES_LEAVES:
        return None
    python = CACHE / "lleaves" / "bin" / "python"
    if not python.exists():
        # That llvmlite has no build for Python 3.14 or later.
        subprocess.run(["uv", "venv", "-q", "--python", "<3.14", python.parents[1]], check=True)
        install = ["uv", "pip", "install", "-q", "--python", str(python)]
        subprocess.run([*install, "lleaves", "llvmlite<0.45"], check=True)
    np.save(rows := CACHE / f"{workload.name}-rows.npy", workload.rows)
    command = list(
        map(str, [python, "-m", "benchmarks.lleaves_peer", workload.source, rows, *batches])
    )
    process = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    if process.returncode:
        print(f"lleaves cannot score {workload.name}: {process.stderr[-120:]}", file=sys.stderr)
        return None
    return list(json.loads(process.stdout))


def _count_leaves(workload: Workload) -> int:
    import treesmith

    return load_cached(
        f"{workload.name}-leaves", lambda: len(treesmith.load(workload.source).trees.value)
    )
