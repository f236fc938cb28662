"""The types and functions that a skops archive may name.

Each is allowed for one loader only, because the loader decides how it is used: `ObjectNode`
restores an XGBoost Booster from bytes, whereas `ConstructorFromReduceNode` would call the same
class with a path of the archive's choice. An allowed function may be called with any arguments, so
none of them reads or writes a file, imports a module or calls another function by name.
"""

import re
from collections.abc import Callable
from dataclasses import is_dataclass
from importlib import import_module

import numpy as np

_SCALAR_TYPES = r"builtins\.(bool|int|float|str|bytes|NoneType)"
_SPARSE_TYPES = r"scipy\.sparse\._(csr|csc|coo)\.(csr|csc|coo)_(matrix|array)"

# Qualified names that are allowed without importing anything.
_NAME_PATTERNS = {
    "JsonNode": [r"builtins\.str"],
    "ListNode": [r"builtins\.list"],
    "SetNode": [r"builtins\.set"],
    "TupleNode": [r"builtins\.tuple"],
    "SliceNode": [r"builtins\.slice"],
    "BytesNode": [r"builtins\.bytes"],
    "BytearrayNode": [r"builtins\.bytearray"],
    "DictNode": [r"builtins\.dict", r"collections\.OrderedDict", r"sklearn\.utils\._bunch\.Bunch"],
    "DefaultDictNode": [r"collections\.defaultdict"],
    "PartialNode": [r"functools\.partial"],
    "TypeNode": [
        _SCALAR_TYPES,
        r"builtins\.(object|list|tuple|set|dict)",
        r"collections\.OrderedDict",
    ],
    "NdArrayNode": [r"numpy\.ndarray"],
    "MaskedArrayNode": [r"numpy\.ma(\.core)?\.MaskedArray"],
    "DTypeNode": [r"numpy\.dtype"],
    "RandomStateNode": [r"numpy\.random\.mtrand\.RandomState"],
    "RandomGeneratorNode": [r"numpy\.random\._generator\.Generator"],
    "SparseMatrixNode": [_SPARSE_TYPES],
    "TreeNode": [r"sklearn\.tree\._tree\.Tree"],
    "LossNode": [r"sklearn\._loss\._loss\.Cy[A-Za-z]+"],
    "FunctionNode": [
        r"sklearn\.utils\.validation\.check_array",
        r"sklearn\.feature_selection\._univariate_selection\.(chi2|f_classif|[fr]_regression)",
        r"sklearn\.feature_selection\._mutual_info\.mutual_info_(classif|regression)",
        r"sklearn\.metrics\._(classification|ranking|regression)\.[a-z]\w+_(score|loss|error)",
        r"sklearn\.metrics\._scorer\._?[a-z]\w+_score",
        r"numpy\.(mean|median|min|max)",
    ],
    "ConstructorFromReduceNode": [r"builtins\.range"],
    "ObjectNode": [
        r"xgboost\.core\.Booster",
        r"xgboost\.sklearn\.XGB(Model|Ranker|(RF)?(Classifier|Regressor))",
        r"xgboost\.callback\.EarlyStopping",
        r"lightgbm\.basic\.Booster",
        r"lightgbm\.engine\.CVBooster",
        r"lightgbm\.sklearn\.LGBM(Model|Ranker|Classifier|Regressor)",
        r"catboost\.core\.CatBoost(Ranker|Classifier|Regressor)?",
        r"pandas(\.core\.dtypes\.dtypes)?\.CategoricalDtype",
        r"sklearn\._loss\.(link|loss)\.[A-Z]\w+",
        r"sklearn\.calibration\._CalibratedClassifier",
        r"sklearn\.compose\._column_transformer\.make_column_selector",
        r"sklearn\.ensemble\._hist_gradient_boosting\.predictor\.TreePredictor",
        r"sklearn\.metrics\._scorer\._(Curve|Multimetric|Passthrough)?Scorer",
        r"sklearn\.model_selection\._split\.[A-Z]\w+(Fold|Split|Out)",
        r"sklearn\.model_selection\._split\.KFold",
        r"sklearn\.utils\._metadata_requests\.(Method)?MetadataRequest",
    ],
}

# Modules whose estimators are allowed. Importing a test or a `__main__` module would run it, and
# a text vectorizer can open the files that its input names.
_ESTIMATOR_MODULES = re.compile(
    r"(sklearn|imblearn|treesmith\.train\.estimators)"
    r"(\.(?!__|tests?\b|conftest|externals|_build_utils|text\b|keras|tensorflow)\w+)+"
)
_MODEL_RECORD_MODULES = re.compile(r"treesmith\.model\.[a-z]\w+")
_UFUNC_MODULES = re.compile(r"numpy(\._?core\._multiarray_umath)?|scipy\.special(\._\w*ufuncs)?")


def is_allowed(loader: str, module: str, name: str) -> bool:
    if any(re.fullmatch(pattern, f"{module}.{name}") for pattern in _NAME_PATTERNS.get(loader, ())):
        return True
    return any(
        loader in loaders
        and re.fullmatch(modules, module)
        and is_match(getattr(import_module(module), name, None))
        for loaders, modules, is_match in _FAMILIES
    )


def _is_numpy_scalar_type(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, np.generic) and value is not np.void


def _is_ufunc(value: object) -> bool:
    return isinstance(value, np.ufunc)


def _is_estimator_class(value: object) -> bool:
    from sklearn.base import BaseEstimator

    return isinstance(value, type) and issubclass(value, BaseEstimator)


def _is_dataclass_type(value: object) -> bool:
    return isinstance(value, type) and is_dataclass(value)


# The loaders, the modules that may be imported for them, and the test of the named attribute.
_FAMILIES: tuple[tuple[set[str], re.Pattern[str] | str, Callable[[object], bool]], ...] = (
    ({"TypeNode", "NdArrayNode"}, "numpy", _is_numpy_scalar_type),
    ({"FunctionNode"}, _UFUNC_MODULES, _is_ufunc),
    ({"ObjectNode"}, _ESTIMATOR_MODULES, _is_estimator_class),
    ({"ObjectNode"}, _MODEL_RECORD_MODULES, _is_dataclass_type),
)
