"""The responses of Triton's statistics extension, which perf_analyzer reads."""

from treesmith.serve.inference.model import ServedModel
from treesmith.serve.inference.service import Service

_NANOSECONDS = 1e9


def collect_statistics(service: Service, name: str, version: str) -> dict[str, object]:
    """An empty `name` selects every model, and an empty `version` every version."""
    registry = service.registry
    if name and (version or name not in registry.models):
        models = [registry.get_model(name, version)]
    else:
        names = [name] if name else registry.models
        models = [model for name in names for model in registry.models[name].values()]
    return {"model_stats": [_describe_model(service, model) for model in models]}


def _describe_model(service: Service, model: ServedModel) -> dict[str, object]:
    totals = service.metrics.get_totals(model.metrics_slot)

    def describe_duration(count: int, seconds: float = 0) -> dict[str, int]:
        return {"count": count, "ns": round(seconds * _NANOSECONDS)}

    # Only the whole request and the model are timed. Triton's other phases report no time.
    durations = {
        "success": describe_duration(totals.success_count, totals.seconds),
        "fail": describe_duration(totals.failure_count),
        "queue": describe_duration(totals.success_count),
        "compute_input": describe_duration(totals.success_count),
        "compute_infer": describe_duration(totals.success_count, totals.model_seconds),
        "compute_output": describe_duration(totals.success_count),
        "cache_hit": describe_duration(0),
        "cache_miss": describe_duration(0),
    }
    return {
        "name": model.name,
        "version": model.version,
        "last_inference": round(totals.last_inference_time * 1000),
        "inference_count": totals.row_count,
        "execution_count": totals.success_count,
        "inference_stats": durations,
    }
