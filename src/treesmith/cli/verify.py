"""`treesmith verify`: checks a build against the source library and the reference evaluator."""

from pathlib import Path
from typing import Annotated, Unpack

import typer

from treesmith import api
from treesmith.cli.data_options import SampleFile, with_read_options
from treesmith.cli.options import ModelOrLibrary, with_load_options
from treesmith.errors import BuildError, DataError
from treesmith.evaluate import verify
from treesmith.evaluate.samples import read_samples
from treesmith.importers import load
from treesmith.importers.oracles import NoOracleError, create_oracle
from treesmith.io import ReadOptions
from treesmith.options import LoadOptions
from treesmith.runtime.predictor import Predictor


@with_read_options
@with_load_options
def run(
    model: ModelOrLibrary,
    data: SampleFile = None,
    library: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A library built from MODEL.", show_default="a new one"),
    ] = None,
    *,
    read_options: ReadOptions,
    **load_options: Unpack[LoadOptions],
) -> None:
    """Check that a build predicts what the source library does, on every instruction set."""
    if api.is_built(model):
        if data or library:
            raise DataError(
                f"{model} is a built library, with no model to compare with; run "
                f"`treesmith verify MODEL [DATA] --library {model}`"
            )
        predictor = api.open_model(model, **load_options)
        print(predictor.signature.summarize())
        for variant in verify.run_self_tests(predictor):
            print(f"{variant} against the library's known rows: identical")
        return
    ensemble = load(model, **load_options)
    predictor = Predictor(library) if library else api.compile(ensemble, all_variants=True)
    if field := verify.find_signature_mismatch(predictor, ensemble):
        raise BuildError(
            f"{library} and {model} differ in their {field}; give the options that the library "
            "was compiled with, or compile it again"
        )
    print(ensemble.signature.summarize())

    hashed_texts: dict[int, str] = {}
    try:
        oracle = create_oracle(model, hashed_texts, **load_options)
    except NoOracleError as reason:
        oracle = None
        print(f"Not compared with the model's own library: {reason}.")
    oracles = verify.complete_oracles(ensemble, oracle, may_be_stale=library is not None)
    if data:
        samples = read_samples(predictor, data, read_options, hashed_texts)
    else:
        samples = verify.generate_samples(ensemble)
    if not (results := verify.verify_predictions(predictor, ensemble, oracles, samples)):
        raise DataError(f"{data} has no rows to compare; omit it to use generated rows")
    print(*results, sep="\n")
    if any(result.mismatch_count for result in results):
        raise BuildError("the predictions differ, so do not use this build")
