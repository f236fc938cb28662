"""Importers, which convert each library's models to an Ensemble. `load` selects the importer."""

import codecs
import os
import struct
from importlib import import_module
from pathlib import Path
from typing import Unpack

import msgspec
import numpy as np

from treesmith.errors import ModelError
from treesmith.files import StrPath, read_bytes
from treesmith.importers import sources
from treesmith.importers.options import (
    apply_common_options,
    apply_member_options,
    reject_inapplicable_options,
)
from treesmith.importers.overrides import reject_overrides
from treesmith.model.ensemble import Ensemble
from treesmith.model.floating_point import use_default_floating_point_mode
from treesmith.options import LoadOptions, validate_load_options

# Decoders raise these for malformed bytes. Importers validate everything else explicitly, so any
# other exception is a bug and propagates.
_DECODE_ERRORS = (msgspec.DecodeError, struct.error, UnicodeDecodeError, RecursionError)


@use_default_floating_point_mode()
@np.errstate(all="ignore")
def load(source: object, **options: Unpack[LoadOptions]) -> Ensemble:
    """Read a model from a file's path or bytes, an MLflow model directory, or a fitted object.

    A list of those gives the mean of their predictions. A file's format is detected from its
    content, and reading it never needs the library that wrote it. `LoadOptions` describes the
    options.
    """
    validated = validate_load_options(options)
    if isinstance(source, list | tuple):
        from treesmith.importers.composites.averages import load_models

        ensemble = load_models(source, validated, _load_source)
    else:
        ensemble = _load_source(source, validated)
    return apply_common_options(ensemble, validated)


def _load_source(source: object, options: LoadOptions) -> Ensemble:
    if isinstance(source, str) and source.startswith(("tree\n", '{"')):
        raise ModelError("a string is taken as a path; pass a model's text as text.encode()")
    if isinstance(source, str | os.PathLike):
        try:
            return _load_path(source, options)
        except ModelError as error:
            raise ModelError(f"{source}: {error}") from error
    if isinstance(source, bytes | bytearray | memoryview):
        return _load_bytes(bytes(source), options)
    return _load_object(source, options)


def _load_path(path: StrPath, options: LoadOptions) -> Ensemble:
    if not Path(path).is_dir():
        return _load_bytes(read_bytes(path), options)
    from treesmith.importers.archives.mlflow import from_directory

    return from_directory(Path(path), options, _load_bytes)


def _load_bytes(content: bytes, options: LoadOptions) -> Ensemble:
    content = content.removeprefix(codecs.BOM_UTF8)
    importer = sources.detect_content_source(content)
    reject_inapplicable_options(options, importer.options, importer.title)
    try:
        return import_module(importer.module).from_bytes(content, options)
    except _DECODE_ERRORS as error:
        raise ModelError(
            f"this is damaged, or is not {importer.title} ({error!s:.200}); it may be cut short or "
            "edited, so save it again from its source"
        ) from error


def _load_object(model: object, options: LoadOptions) -> Ensemble:
    reject_overrides(model)
    importer = sources.detect_object_source(model)
    module = import_module(importer.module)
    if importer is sources.LIGHTGBM and "boosters" in vars(model):  # A CVBooster.
        from treesmith.importers.composites.averages import load_models

        return load_models(vars(model)["boosters"], options, _load_object)
    if importer is sources.SKLEARN and not module.is_tree_model(model):
        from treesmith.importers.composites import estimators

        def import_member(member: object) -> Ensemble:
            return apply_member_options(_load_object(member, options), options)

        if estimators.is_composite(model):
            return estimators.import_estimator(model, import_member, options)
    reject_inapplicable_options(options, importer.options, importer.title)
    try:
        return module.from_object(model, options)
    except _DECODE_ERRORS as error:
        raise ModelError(
            f"cannot decode the model in this {type(model).__name__} ({error!s:.200}); "
            "save it to a file with its library and load that"
        ) from error
