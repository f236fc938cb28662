"""Value metrics, the shadow and the prediction log, on a service in the test's own process."""

import asyncio
import resource
import signal
import stat
from itertools import groupby
from time import perf_counter

import numpy as np
import polars as pl
import pytest
from prometheus_client.parser import text_string_to_metric_families

import treesmith as ts
from tests.cli.conftest import run_cli  # noqa: F401
from tests.serve.repository_support import get_registry, load_repository, write_files
from tests.serve.support import DIABETES, PATIENTS, assert_same
from tests.support.loan_pipelines import LOANS, RECORDS, compile_pipeline
from treesmith.errors import TreesmithError
from treesmith.serve.inference.request import ValidatedRequest
from treesmith.serve.inference.service import Service
from treesmith.serve.observation import batches, observer, shadow
from treesmith.serve.observation.log_files import LogFiles, prepare_log_directory
from treesmith.serve.observation.prediction_log import PredictionLog
from treesmith.serve.settings import PredictionLogSettings
from treesmith.serve.telemetry import metrics


class LocalService:
    """Serves `predictors` as versions of the model `m`. Its queues run only in `flush_queues`."""

    def __init__(self, directory, *predictors, settings="", max_bytes=1 << 30, **log_options):
        self.models, self.log = directory / "models", directory / "log"
        files = {f"m/{n}/model.so": bytes(p.library.content) for n, p in enumerate(predictors, 1)}
        write_files(self.models, files | {"m/settings.toml": settings})
        repository = load_repository(self.models)
        options = {"format": "parquet", "sample": 1, "flush_seconds": 0} | log_options
        log_settings = PredictionLogSettings(self.log, max_bytes=max_bytes, **options)
        files = LogFiles(self.log, max_bytes, 1, 1)
        log = PredictionLog(log_settings, files, repository.metrics)
        self.observer = observer.Observer(repository.metrics, log)
        limits = type("Limits", (), {"max_pending_bytes": 1 << 30})
        self.service = Service(limits, repository.metrics, get_registry(repository), self.observer)

    def score_rows(self, x, offset=None, outputs=("prediction",), request_id=""):
        model = self.service.select_model("m", "", request_id)
        row_count = model.predictor.encode(x).row_count
        request = ValidatedRequest(model, row_count, outputs, has_offset=offset is not None)
        request.max_inline_bytes = 1 << 30
        arguments = 100, lambda: (x, offset), list, perf_counter(), request_id, ""
        return self.service.infer(request, *arguments)[0]

    def flush_queues(self):
        self.observer.queue.flush()
        self.observer.shadow_scorer.queue.flush()
        self.observer.prediction_log.queue.flush()

    def read_metrics(self, name, label=None):
        """Return a metric's total, or its nonzero totals by the value of `label`."""
        self.flush_queues()
        text = asyncio.run(self.service.collect_metrics()).decode()
        totals = {}
        for family in text_string_to_metric_families(text):
            for sample in family.samples:
                if sample.name == f"treesmith_{name}" and sample.value:
                    key = sample.labels.get(label)
                    totals[key] = totals.get(key, 0) + sample.value
        return totals if label else totals.get(None, 0)

    def list_log_files(self):
        self.flush_queues()
        return sorted(path for path in self.log.rglob("*") if path.is_file())


def read_log(path):
    return (
        pl.read_parquet(path)
        if path.suffix == ".parquet"
        else pl.read_ndjson(path, infer_schema_length=None)
    )


def to_columns(frame):
    return {name: column.to_numpy() for name, column in frame.items()}


def list_requests(name, models):
    """Return a Predictor and (x, offset) pairs that cover its kinds of input."""
    if name in ("churn", "species"):
        x = models.x[:60].copy()
        x[0, 0], x[1, 2], x[2] = np.inf, -np.inf, np.nan
        inputs = [x, x[:1], x[1:2], x / np.float64(3), (x[3:, [0, 0, 2, 3]] * 3).astype(int)]
        offsets = np.linspace(-1, 1, 60 * (3 if name == "species" else 1)).reshape(60, -1)
        requests = [(x, offsets), (x[:2], np.array(0.5))]
        return getattr(models, name), [(x, None) for x in inputs] + requests
    if name in ("rent", "hashed"):
        records = models.frame.head(40).astype({"city": object}).to_dict("records")
        records += [{"city": "Bergen", "size": None, "offset": 1, "secret": "x"}]
        records += [{"city": None, "size": 0.1, "offset": 2}] * (name == "rent")
        codes = np.array([[0, 0.5, 1], [3, np.nan, 2], [1, -0.5, 8]])
        inputs = [
            records,
            *records[-3:],
            to_columns(models.frame.head(40).astype({"city": object})),
            codes,
        ]
        return getattr(models, name), [(x, None) for x in inputs] + [(records, np.array(2.0))]
    if name == "vectorizer":
        inputs = [RECORDS, RECORDS[0], {"rate": 1.0}, {"home": "boat", "term": 12}]
        return compile_pipeline(name), [(x, None) for x in inputs]
    narrow = LOANS.astype({"income": "float32", "rate": "float32"})
    records = LOANS.assign(channel=LOANS["channel"].fillna("web")).to_dict("records")
    unseen = records[0] | {"home": "boat", "term": 24, "channel": None}
    inputs = [
        to_columns(frame.assign(channel="shop").astype({"channel": object}))
        for frame in (LOANS, narrow)
    ]
    return compile_pipeline(name), [(x, None) for x in [*inputs, records, records[1], unseen]]


@pytest.mark.parametrize("log_format", ["parquet", "jsonl"])
@pytest.mark.parametrize(
    "name", ["churn", "species", "rent", "hashed", "ignore", "calibrated", "vectorizer"]
)
def test_predict_replays_the_log(tmp_path, sample_models, run_cli, name, log_format):  # noqa: F811
    predictor, requests = list_requests(name, sample_models)
    local = LocalService(tmp_path, predictor, format=log_format)
    replies = {
        str(index): local.score_rows(x, offset, request_id=str(index))
        for index, (x, offset) in enumerate(requests)
    }
    sources, replayed = {}, {}
    for directory, group in groupby(local.list_log_files(), lambda path: path.parent):
        assert "inexact" not in directory.name
        logs = {path: read_log(path) for path in group}
        if log_format == "parquet":
            logs = {directory: pl.concat(logs.values(), how="vertical_relaxed")}
        sources |= logs
    for path, log in sources.items():
        assert not {"secret", "note"} & set(log.columns)
        options = ["-o", output := tmp_path / "replayed.parquet", "--keep", "request_id"]
        if "-offset" in str(path.relative_to(local.log)):
            offsets = [
                n
                for n in log.columns
                if "offset" in n and n not in local.service.registry.defaults["m"].features
            ]
            options += ["--offset", ",".join(offsets)]
        run_cli("predict", local.models / "m/1/model.so", path, *options)
        result = pl.read_parquet(output)
        output.unlink()
        served = log.select("^served_.*$").to_numpy().astype(predictor.signature.precision)
        assert_same(result.drop("request_id").to_numpy(), served)
        for (request_id,), rows in result.group_by("request_id"):
            replayed[request_id] = rows.drop("request_id").to_numpy()
    assert replayed.keys() == replies.keys()
    for request_id, reply in replies.items():
        assert_same(replayed[request_id].reshape(reply.shape), reply)
    assert local.read_metrics("prediction_log_rows_total") == sum(map(len, replies.values()))
    assert local.read_metrics("unobserved_rows_total") == 0


def test_rows_that_no_file_can_express_are_kept_apart(tmp_path):
    """The pipeline tells NaN from None in `channel`, and a file has one null."""
    local = LocalService(tmp_path, predictor := compile_pipeline("ignore"))
    expected = local.score_rows(to_columns(LOANS))
    inexact_count = (
        predictor.predict(LOANS.replace({"channel": {np.nan: None}})) != expected
    ).sum()
    exact, inexact = sorted(local.list_log_files(), key=lambda path: len(path.parent.name))
    assert inexact.parent.name == f"{exact.parent.name}-inexact"
    assert read_log(inexact).height == inexact_count > 0
    assert read_log(exact).height == len(LOANS) - inexact_count
    assert local.read_metrics("prediction_log_inexact_rows_total") == inexact_count


@pytest.fixture(scope="module")
def diabetes():
    return ts.compile(DIABETES, rounds=10)


def test_the_log_is_sampled_private_and_bounded(tmp_path, diabetes):
    write_files(tmp_path, {"log/m/1/old/mine-worker1.jsonl": "a user's file"})
    local = LocalService(tmp_path, diabetes, format="jsonl", sample=0.25, max_bytes=100_000)
    for index in range(10):
        local.score_rows(np.tile(PATIENTS, (40, 1)), request_id=str(index))
        local.flush_queues()
    paths = local.list_log_files()
    paths.remove(tmp_path / "log/m/1/old/mine-worker1.jsonl")
    assert 80_000 < sum(path.stat().st_size for path in paths) <= 100_000
    assert read_log(paths[0])["request_id"][0] > "5" and read_log(paths[-1])["request_id"][0] == "9"
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o600}
    assert stat.S_IMODE(paths[0].parent.stat().st_mode) == 0o700
    written_count = local.read_metrics("prediction_log_rows_total")
    assert written_count == pytest.approx(100 * len(PATIENTS), rel=0.2)
    # After a restart with fewer workers, the limit covers the earlier files too.
    LogFiles(local.log, 10, 1, 1).write_file(("../m", "", "build"), "jsonl", b"0123456789")
    assert [path.parent.name for path in local.list_log_files()] == ["build", "old"]


def test_a_failed_write_is_counted_and_leaves_no_file(tmp_path, diabetes, caplog):
    local = LocalService(tmp_path, diabetes)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    local.score_rows(PATIENTS)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1024, limits[1]))
    try:
        paths = local.list_log_files()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert paths == [] and "prediction log is losing rows" in caplog.messages
    assert local.read_metrics("prediction_log_lost_rows_total", "cause") == {"error": len(PATIENTS)}
    local.score_rows(PATIENTS[:3])
    assert [read_log(path).height for path in local.list_log_files()] == [3]


@pytest.mark.parametrize("name", ["rent", "hashed"])
def test_text_that_every_row_repeats_is_bounded(tmp_path, sample_models, name):
    local = LocalService(tmp_path, getattr(sample_models, name))
    columns = {"city": "Bergen", "size": np.ones(1000), "offset": 1}
    local.score_rows(columns | {"city": "x" * 100_000})
    local.score_rows(columns, request_id="x" * 100_000)
    local.score_rows(columns, request_id="x" * 1000)
    assert [read_log(path).height for path in local.list_log_files()] == [1000]
    assert local.read_metrics("prediction_log_lost_rows_total", "cause") == {"error": 2000}


@pytest.mark.parametrize("name", ["rent", "hashed"])
def test_an_unpaired_surrogate_is_logged_escaped(tmp_path, sample_models, name):
    local = LocalService(tmp_path, getattr(sample_models, name))
    local.score_rows({"city": "é\ud800", "size": 1.0, "offset": 1})
    (path,) = local.list_log_files()
    assert read_log(path)["city"].to_list() == ["é\\ud800"]


def test_every_created_log_directory_is_private(tmp_path):
    prepare_log_directory(tmp_path / "a/b/log", [])
    assert [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")] == [0o700] * 3


def test_the_log_directory_must_be_usable(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(TreesmithError, match="cannot write to --prediction-log"):
        prepare_log_directory(tmp_path / "file", [])
    with pytest.raises(TreesmithError, match="inside the model repository"):
        prepare_log_directory(tmp_path / "log", [tmp_path])


@pytest.mark.parametrize("name", ["rent", "hashed"])
def test_missing_and_unseen_values_are_counted_apart(tmp_path, sample_models, name):
    local = LocalService(tmp_path, getattr(sample_models, name))
    record = {"city": "Oslo", "size": 1.0, "offset": 1}
    local.score_rows(record | {"city": "Bergen", "invented": None})
    local.score_rows(record | {"size": None, "city": " Oslo"})
    local.score_rows([record, record | {"city": "Bergen", "size": float("nan")}])
    local.score_rows({"CITY": "Köln", "Size": None, "offset": 3})
    local.score_rows(np.array([[99, np.nan, np.nan]]))
    expected = {"size": 4, "offset": 1}
    if name == "rent":
        local.score_rows(record | {"city": None})
        local.score_rows(np.array([[np.nan, 0, 0], [3, 0, 0]], np.float32))
        expected["city"] = 2
    assert local.read_metrics("feature_missing_total", "feature") == expected
    assert local.read_metrics("feature_unseen_total", "feature") == {"city": 3}


def test_feature_labels_are_bounded(tmp_path, diabetes, monkeypatch):
    monkeypatch.setattr(metrics, "MAX_FEATURE_LABELS", 2)
    monkeypatch.setattr(batches, "MAX_SLICE_CELLS", 10)
    local = LocalService(tmp_path, diabetes)
    local.score_rows(np.full((3, 10), np.nan))
    assert local.read_metrics("feature_missing_total", "feature") == {"age": 3, "sex": 3, "": 24}


@pytest.mark.parametrize("name", ["churn", "species", "rent"])
def test_the_score_histogram_counts_every_row(tmp_path, sample_models, name):
    predictor = getattr(sample_models, name)
    local = LocalService(tmp_path, predictor)
    x = np.abs(sample_models.x[:, : len(predictor.signature.inputs.features)]).round()
    for row in x[:50]:
        local.score_rows(row[None])
    local.score_rows(x[50:], outputs=["raw"])
    scores = predictor.predict(x).reshape(len(x), -1).max(axis=1).astype(float)
    buckets = local.read_metrics("score_bucket", "le")
    assert buckets == {bound: (scores <= float(bound)).sum() for bound in buckets}
    assert len(buckets) > 1 and buckets["+Inf"] == len(x)
    assert local.read_metrics("score_sum") == pytest.approx(scores.sum())


def test_the_shadow_reports_label_disagreement(tmp_path, sample_models, monkeypatch):
    monkeypatch.setattr(batches, "MAX_SLICE_CELLS", 500)
    primary, x = sample_models.churn, sample_models.x
    candidate = ts.compile(sample_models.directory / "churn.json", rounds=1)
    local = LocalService(tmp_path, primary, candidate, settings="shadow_version = 2")
    assert_same(local.score_rows(x), primary.predict(x))
    expected = (primary.predict_label(x) != candidate.predict_label(x)).sum()
    assert local.read_metrics("shadow_disagreements_total", "version") == {"2": expected}
    assert local.read_metrics("shadow_rows_total", "result") == {"compared": len(x)}
    differences = np.abs(primary.predict(x) - candidate.predict(x).astype(float))
    assert local.read_metrics("shadow_difference_sum") == pytest.approx(differences.sum())
    assert local.read_metrics("rows_total", "version") == {"1": len(x)}


def test_a_shadow_that_refuses_a_request_fails_only_its_rows(tmp_path, caplog):
    versions = compile_pipeline("ignore"), compile_pipeline("error")
    local = LocalService(tmp_path, *versions, settings='shadow_version = 2\naccept_inputs = "any"')
    record = LOANS.iloc[0].to_dict()
    for home in "own", "a private value", "rent":
        local.score_rows(record | {"home": home})
    assert local.read_metrics("shadow_rows_total", "result") == {"compared": 2, "failed": 1}
    assert local.read_metrics("shadow_disagreements_total") == 0
    assert "a private value" not in str([vars(record) for record in caplog.records])


@pytest.mark.parametrize("module", [observer, shadow])
def test_a_full_queue_drops_and_counts(tmp_path, diabetes, monkeypatch, module):
    monkeypatch.setattr(module, "MAX_QUEUE_BYTES", 1)
    local = LocalService(tmp_path, diabetes, diabetes, settings="shadow_version = 2")
    for x in PATIENTS[:2], PATIENTS[:5].astype(np.float32):
        assert_same(local.score_rows(x), diabetes.predict(x))
    assert local.read_metrics("shadow_rows_total", "result") == {"compared": 2, "dropped": 5}
    lost_count = 5 * (module is observer)
    assert local.read_metrics("unobserved_rows_total") == lost_count
    assert local.read_metrics("prediction_log_lost_rows_total") == lost_count
