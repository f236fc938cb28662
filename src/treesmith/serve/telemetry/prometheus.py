"""Renders the shared counters in Prometheus's text format. docs/operations.md lists the metrics."""

from collections.abc import Iterable, Mapping
from typing import get_args

from grpc import StatusCode
from prometheus_client import generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from treesmith.model.arrays import Array
from treesmith.serve.inference.model import ServedModel
from treesmith.serve.inference.registry import ModelRegistry
from treesmith.serve.telemetry.metrics import (
    DIFFERENCE_BOUNDS,
    NO_MODEL,
    SECONDS_BOUNDS,
    Event,
    Metrics,
    Offset,
    RowCounter,
    get_score_bounds,
    list_feature_labels,
)

_FAMILIES = {
    "requests": ("counter", "Inference requests and refused calls."),
    "rows": ("counter", "Rows scored."),
    "model_seconds": ("counter", "Time spent in the model itself."),
    "request_seconds": ("histogram", "From a whole request to its reply."),
    "score": ("histogram", "Predictions; for several classes, the highest probability."),
    "feature_missing": ("counter", "Missing values."),
    "feature_unseen": ("counter", "Categories that training never saw."),
    "unobserved_rows": ("counter", "Rows left out of the score and feature metrics."),
    "shadow_rows": ("counter", "Rows meant for the shadow version."),
    "shadow_disagreements": ("counter", "Rows to which the shadow gives another label or value."),
    "shadow_difference": ("histogram", "Absolute differences from the shadow's predictions."),
    "prediction_log_rows": ("counter", "Rows written to the prediction log."),
    "prediction_log_lost_rows": ("counter", "Sampled rows that are not in the prediction log."),
    "prediction_log_inexact_rows": ("counter", "Logged rows that cannot be replayed exactly."),
    "model_ready": ("gauge", "Whether a version is served."),
    "traffic_share": ("gauge", "A version's share of the requests that name no version."),
    "rollout_problems": ("gauge", "Unusable versions that the rollout settings name."),
    "events": ("counter", "Model loads, rollout changes, worker restarts and dropped spans."),
}

Labels = Mapping[str, str]


def render_metrics(metrics: Metrics, registry: ModelRegistry, has_prediction_log: bool) -> bytes:
    snapshot = _Snapshot()
    totals = metrics.sum_slot(NO_MODEL)
    snapshot.add_requests({"model": "", "version": ""}, totals)
    for event, total in zip(get_args(Event), totals[Offset.EVENTS :], strict=True):
        snapshot.add_value("events", {"event": event}, total)
    for entry in registry.get_index(ready_only=False):
        labels = {"model": entry["name"], "version": entry["version"]}
        snapshot.add_value("model_ready", labels, entry["state"] == "READY")
    for name, versions in registry.models.items():
        route, shares = registry.routes.get(name), registry.get_traffic_shares(name)
        snapshot.add_value("rollout_problems", {"model": name}, len(route.problems) if route else 0)
        for version, model in versions.items():
            labels = {"model": name, "version": version}
            snapshot.add_value("traffic_share", labels, shares.get(version, 0))
            if model.metrics_slot == NO_MODEL:
                continue
            totals = metrics.sum_slot(model.metrics_slot, len(list_feature_labels(model.signature)))
            snapshot.add_inference(labels, totals, model)
            snapshot.add_shadow(labels, totals, is_active=registry.shadows.get(name) is model)
            if has_prediction_log:
                snapshot.add_prediction_log(labels, totals)
    return generate_latest(snapshot)


class _Snapshot(Collector):
    def __init__(self) -> None:
        self._families = {
            name: Metric(f"treesmith_{name}", text, kind)
            for name, (kind, text) in _FAMILIES.items()
        }

    def collect(self) -> Iterable[Metric]:
        return [family for family in self._families.values() if family.samples]

    def add_value(self, name: str, labels: Labels, value: float) -> None:
        family = self._families[name]
        suffix = "_total" if family.type == "counter" else ""
        family.add_sample(family.name + suffix, dict(labels), float(value))

    def add_histogram(
        self, name: str, labels: Labels, bounds: tuple[float, ...], cells: Array
    ) -> None:
        family, counts = self._families[name], cells[1 : len(bounds) + 2].cumsum().tolist()
        for bound, count in zip([*map(str, bounds), "+Inf"], counts, strict=True):
            family.add_sample(f"{family.name}_bucket", {**labels, "le": bound}, count)
        family.add_sample(f"{family.name}_count", dict(labels), counts[-1])
        family.add_sample(f"{family.name}_sum", dict(labels), float(cells[0]))

    def add_requests(self, labels: Labels, totals: Array) -> None:
        for code in StatusCode:
            if totals[code.value[0]] or (labels["model"] and code is StatusCode.OK):
                self.add_value("requests", {**labels, "code": code.name}, totals[code.value[0]])

    def add_inference(self, labels: Labels, totals: Array, model: ServedModel) -> None:
        rows, signature = totals[Offset.ROWS :], model.signature
        self.add_requests(labels, totals)
        self.add_value("rows", labels, rows[RowCounter.SCORED])
        self.add_value("model_seconds", labels, totals[Offset.MODEL_SECONDS])
        self.add_histogram("request_seconds", labels, SECONDS_BOUNDS, totals[Offset.SECONDS :])
        self.add_histogram("score", labels, get_score_bounds(signature), totals[Offset.SCORES :])
        unobserved_count = rows[RowCounter.UNOBSERVED] + rows[RowCounter.OBSERVATION_FAILED]
        self.add_value("unobserved_rows", labels, unobserved_count)
        categorical = {
            feature.name
            for feature in signature.inputs.features
            if feature.categories or feature.hashes
        }
        counts = totals[Offset.FEATURES :].reshape(-1, 2).tolist()
        for name, (missing, unseen) in zip(list_feature_labels(signature), counts, strict=True):
            self.add_value("feature_missing", {**labels, "feature": name}, missing)
            if unseen or name in categorical:
                self.add_value("feature_unseen", {**labels, "feature": name}, unseen)

    def add_shadow(self, labels: Labels, totals: Array, is_active: bool) -> None:
        rows, cells = totals[Offset.ROWS :], totals[Offset.DIFFERENCES : Offset.EVENTS]
        results = {
            "compared": cells[1:].sum(),
            "dropped": rows[RowCounter.SHADOW_DROPPED] + rows[RowCounter.SHADOW_SKIPPED],
            "failed": rows[RowCounter.SHADOW_FAILED],
        }
        if is_active or any(results.values()):
            for result, count in results.items():
                self.add_value("shadow_rows", {**labels, "result": result}, count)
            self.add_value("shadow_disagreements", labels, rows[RowCounter.SHADOW_DISAGREED])
            self.add_histogram("shadow_difference", labels, DIFFERENCE_BOUNDS, cells)

    def add_prediction_log(self, labels: Labels, totals: Array) -> None:
        rows = totals[Offset.ROWS :]
        self.add_value("prediction_log_rows", labels, rows[RowCounter.LOG_WRITTEN])
        self.add_value("prediction_log_inexact_rows", labels, rows[RowCounter.LOG_INEXACT])
        causes = {
            "overload": rows[RowCounter.LOG_DROPPED] + rows[RowCounter.LOG_SKIPPED],
            "error": rows[RowCounter.LOG_FAILED],
        }
        for cause, count in causes.items():
            self.add_value("prediction_log_lost_rows", {**labels, "cause": cause}, count)
