"""Tables for encoding categories in C (codegen/library/categories.h)."""

from contextlib import suppress

import numpy as np

from treesmith.compiler.native.struct_packing import Fields, StructArray, get_constant
from treesmith.model.arrays import compute_offsets, compute_segment_ids
from treesmith.model.ensemble import Ensemble
from treesmith.model.signals import Category
from treesmith.model.signature import Feature, Inputs


def build_category_tables(ensemble: Ensemble) -> Fields:
    inputs, features = ensemble.inputs, ensemble.inputs.features
    names = [_list_names(feature) for feature in features]
    numbers = [_list_numbers(ensemble, index) for index in range(len(features))]
    texts = [text for pairs in names for text, _ in pairs]
    is_misreadable = [_needs_code_check(inputs, feature) for feature in features]
    kinds = {kind: get_constant(kind) for kind in ("number", "category", "hashed", "unused")}
    return {
        "has_misreadable_codes": any(is_misreadable),
        "codes_unconfirmed": inputs.codes_unconfirmed,
        "features": StructArray(
            "ts_feature",
            len(features),
            kind=[kinds[feature.kind if feature.is_used else "unused"] for feature in features],
            first_name=compute_offsets(list(map(len, names)))[:-1],
            names=list(map(len, names)),
            first_number=compute_offsets(list(map(len, numbers)))[:-1],
            numbers=list(map(len, numbers)),
            has_numeric_names=[_has_numeric_names(feature) for feature in features],
            refuses_unseen=[_is_unseen_refused(inputs, feature) for feature in features],
            respells=[inputs.unseen_policy == "default" and f.unseen != "error" for f in features],
            unseen_code=[_get_unseen_code(inputs, feature) for feature in features],
            null_code=[f.none_code if f.none == "category" else -1 for f in features],
            integers_only=[feature.is_used and feature.integers_only for feature in features],
            is_misreadable=is_misreadable,
        ),
        "names": StructArray(
            "ts_name",
            len(texts),
            text_start=compute_offsets(list(map(len, texts)))[:-1],
            text_size=list(map(len, texts)),
            code=[code for pairs in names for _, code in pairs],
        ),
        "numbers": StructArray.from_rows(
            "ts_number",
            ({"value": value, "code": code} for pairs in numbers for value, code in pairs),
        ),
        "texts": np.frombuffer(b"".join(texts), np.uint8),
    }


def _list_names(feature: Feature) -> list[tuple[bytes, int]]:
    """Sorted pairs of a category's UTF-8 text and its code, or a hashed feature's missing text."""
    texts = feature.categories if feature.missing_text is None else [feature.missing_text]
    categories = enumerate(texts or ())
    return sorted((str(value).encode(errors="surrogatepass"), code) for code, value in categories)


def _list_numbers(ensemble: Ensemble, index: int) -> list[tuple[float, int]]:
    """Sorted pairs of a number and the code of the category that it denotes, or of known hashes."""
    feature = ensemble.inputs.features[index]
    if feature.kind == "hashed":
        hashes = _find_hashes(ensemble, index) if feature.hashes is None else feature.hashes
        return [(value, value) for value in sorted(hashes)]
    codes: dict[float, int] = {}
    for code, value in enumerate(feature.categories or ()):
        if isinstance(value, str):
            with suppress(ValueError):
                if str(int(value)) == value and abs(int(value)) <= 2**53:
                    codes.setdefault(int(value), code)
        elif float(value) == value:
            codes[value] = code
    return sorted(codes.items())


def _find_hashes(ensemble: Ensemble, index: int) -> set[int]:
    """The hashes that splits and solvable key tables reveal, for a feature that lists none."""
    trees = ensemble.trees
    is_read = [
        isinstance(signal, Category) and signal.feature == index for signal in ensemble.signals
    ]
    is_member = np.array(is_read, bool)[trees.signal[compute_segment_ids(trees.set_start)]]
    hashes = set(trees.set_values[is_member].astype(np.int64).tolist())
    for table in ensemble.key_tables:
        for part in table.parts:
            if part.feature == index and part.test == "equals":
                hashes.add(int(part.value))
            elif part.feature == index and table.is_solvable:
                hashes.update(table.solve_hashes().tolist())
    return hashes


def _has_numeric_names(feature: Feature) -> bool:
    return bool(feature.categories) and not any(
        isinstance(value, str) for value in feature.categories or ()
    )


def _is_unseen_refused(inputs: Inputs, feature: Feature) -> bool:
    if feature.kind == "hashed":
        return inputs.unseen_policy == "error" and feature.max_unlisted_categories == 0
    rule = _get_unseen_rule(inputs, feature)
    return rule == "error" or (rule == "missing" and not feature.accepts_missing)


def _get_unseen_code(inputs: Inputs, feature: Feature) -> int:
    return feature.unseen_code if _get_unseen_rule(inputs, feature) == "code" else -1


def _get_unseen_rule(inputs: Inputs, feature: Feature) -> str:
    if inputs.unseen_policy not in ("default", "library"):
        return inputs.unseen_policy
    return inputs.unseen_category if feature.unseen == "inherit" else feature.unseen


def _needs_code_check(inputs: Inputs, feature: Feature) -> bool:
    """Whether a float column would misread a result of the library's encode function."""
    if not feature.is_used or feature.unseen != "inherit":
        return False
    misreads_unseen = feature.kind == "number" or inputs.unseen_category == "error"
    return feature.kind == "hashed" or (bool(feature.categories) and misreads_unseen)
