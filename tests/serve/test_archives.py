"""The service reads skops archives and MLflow directories, and never unpickles."""

import pickle

import numpy as np
import pytest
import skops.io

from tests.importers.archives.estimators import FRAME, fit_estimator
from tests.serve.repository_support import (
    MODEL,
    get_output,
    load_repository,
    poll_twice,
    write_files,
)
from treesmith.errors import TreesmithError

ROWS = FRAME.to_numpy()
METADATA = "flavors: {sklearn: {pickled_model: model.skops}}"


class Tripwire:
    def __reduce__(self):
        return pytest.fail, ("the pickle was loaded",)


def assert_serves(repository, estimator):
    assert not repository.failures
    np.testing.assert_array_equal(get_output(repository, "m", x=ROWS), estimator.predict(FRAME))


@pytest.mark.parametrize("name", ["m.skops", "m/model.skops", "m/2/model.skops"])
def test_a_skops_archive_is_a_version(tmp_path, name):
    estimator = fit_estimator("boosting")
    sidecar = name.replace(".skops", ".pkl")
    write_files(tmp_path, {name: skops.io.dumps(estimator), sidecar: pickle.dumps(Tripwire())})
    assert_serves(load_repository(tmp_path), estimator)


@pytest.mark.parametrize(("directory", "root"), [("m", "m"), ("m", ""), ("m/2", "")])
def test_an_mlflow_directory_is_a_version(tmp_path, directory, root):
    estimator = fit_estimator("boosting")
    files = {"MLmodel": METADATA, "model.skops": skops.io.dumps(estimator)}
    write_files(tmp_path / directory, files | {"other.txt": MODEL, "extra_files/old.txt": MODEL})
    repository = load_repository(tmp_path / root)
    assert_serves(repository, estimator)

    replacement = type(estimator)(n_estimators=2).fit(FRAME, FRAME["debt"])
    skops.io.dump(replacement, tmp_path / directory / "model.skops")
    poll_twice(repository)
    assert_serves(repository, replacement)


@pytest.mark.parametrize(
    ("files", "options"),
    [
        ({}, {}),
        ({}, {"trust_pickle": True}),
        ({"settings.toml": "trust_pickle = true"}, {}),
        ({"MLmodel": METADATA.replace("skops", "pkl"), "settings.toml": "trust_pickle = true"}, {}),
    ],
)
def test_pickles_are_never_loaded(tmp_path, files, options):
    write_files(tmp_path / "m" / "1", files | {"model.pkl": pickle.dumps(Tripwire())})
    with pytest.raises(TreesmithError, match="never unpickles"):
        load_repository(tmp_path, **options)
