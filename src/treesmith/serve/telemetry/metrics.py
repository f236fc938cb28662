"""Counters in shared memory.

Each process writes only its own shard, and each counter has one writing thread, so updates need no
lock. Any worker can report totals for the server, and a restarted worker continues from its
predecessor's counts. A slot is the offset of one model version's counters within a shard.
"""

import logging
import mmap
import os
import tempfile
import time
from bisect import bisect_left
from collections.abc import Hashable
from enum import IntEnum
from itertools import accumulate
from time import perf_counter
from typing import Literal, NamedTuple, get_args

import numpy as np
from grpc import StatusCode

from treesmith.model.arrays import Array
from treesmith.model.signature import Signature

logger = logging.getLogger(__name__)

Event = Literal[
    "loaded", "load_failed", "worker_restarted", "rollout_changed", "rollout_failed", "span_dropped"
]

SECONDS_BOUNDS = (
    *(1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3),
    *(0.01, 0.05, 0.25, 1.0, 10.0),
)
PROBABILITY_BOUNDS = (0.001, 0.01, *(step / 20 for step in range(1, 20)), 0.99, 0.999, 1.0)
VALUE_BOUNDS = (
    *(-float(f"1e{exponent}") for exponent in range(6, -3, -1)),
    0.0,
    *(float(f"{digit}e{exponent}") for exponent in range(-2, 7) for digit in (1, 2, 5)),
)
"""Fixed, like all bounds, so that the histograms of two versions can be compared."""
DIFFERENCE_BOUNDS = (0.0, 1e-6, 1e-4, 1e-3, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 10.0, 100.0, 1e4)

MAX_FEATURE_LABELS = 256
"""Further features of a model are counted together."""

SHARD_SIZE = 1 << 23


class RowCounter(IntEnum):
    """What happened to scored rows after their reply. The values are offsets from `Offset.ROWS`."""

    SCORED = 0
    UNOBSERVED = 1
    """The observer's queue was full."""
    OBSERVATION_FAILED = 2
    SHADOW_SKIPPED = 3
    """Unobserved rows, in the slot of the shadow version."""
    SHADOW_DROPPED = 4
    SHADOW_FAILED = 5
    SHADOW_DISAGREED = 6
    LOG_SKIPPED = 7
    """Unobserved rows, times the sample rate."""
    LOG_DROPPED = 8
    LOG_FAILED = 9
    LOG_WRITTEN = 10
    LOG_INEXACT = 11
    LOG_UNSAMPLED = 12


def _count_histogram_cells(bounds: tuple[float, ...]) -> int:
    """A histogram is its sum, then one count per bound, then the count above the last bound."""
    return len(bounds) + 2


class Offset:
    """Offsets within a slot. The request counts come first, indexed by status code."""

    ROWS, MODEL_SECONDS, LAST_TIME, SECONDS, SCORES, DIFFERENCES, EVENTS, FEATURES = accumulate(
        [
            len(StatusCode),
            len(RowCounter),
            1,
            1,
            *map(_count_histogram_cells, (SECONDS_BOUNDS, VALUE_BOUNDS, DIFFERENCE_BOUNDS)),
            len(get_args(Event)),
        ]
    )


_ROWS, _MODEL_SECONDS, _LAST_TIME = Offset.ROWS, Offset.MODEL_SECONDS, Offset.LAST_TIME
_SECONDS, _SECONDS_BUCKETS = Offset.SECONDS, Offset.SECONDS + 1

NO_MODEL = 0
"""The slot for requests to unknown models, so that clients cannot create label values."""
_MAX_SLOT_SIZE = Offset.FEATURES + 2 * (MAX_FEATURE_LABELS + 1)


class Totals(NamedTuple):
    """The inference calls of one version, in all workers."""

    success_count: int
    failure_count: int
    row_count: int
    seconds: float
    model_seconds: float
    last_inference_time: float
    """A Unix time; 0 before the first call."""


def create_shared_memory(shard_count: int) -> int:
    """Return the file descriptor of a sparse, zero-filled array of counters."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("treesmith-metrics")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, shard_count * SHARD_SIZE * 8)
    return descriptor


def get_score_bounds(signature: Signature) -> tuple[float, ...]:
    return PROBABILITY_BOUNDS if signature.labels or signature.link == "sigmoid" else VALUE_BOUNDS


def list_feature_labels(signature: Signature) -> list[str]:
    """Return the label of each used feature's counters. The label "" stands for all the rest."""
    names = [feature.name for feature in signature.inputs.features if feature.is_used]
    return names if len(names) <= MAX_FEATURE_LABELS else [*names[:MAX_FEATURE_LABELS], ""]


class Metrics:
    def __init__(self, descriptor: int, shard_index: int) -> None:
        self._shards = np.frombuffer(mmap.mmap(descriptor, 0)).reshape(-1, SHARD_SIZE)
        self._shard = self._shards[shard_index]
        self._counters = self._shard.data.cast("B").cast("d")
        self._slot_views: dict[int, memoryview[float]] = {}
        self._slots: dict[Hashable, int] = {}
        self._next_slot = NO_MODEL + _MAX_SLOT_SIZE

    def assign_slot(self, key: Hashable, signature: Signature) -> int:
        """Return a version's slot. It survives a swap that keeps its layout. Supervisor only."""
        labels = list_feature_labels(signature)
        key = (key, get_score_bounds(signature), *labels)
        if key not in self._slots:
            if self._next_slot + _MAX_SLOT_SIZE > SHARD_SIZE:
                logger.warning("no metrics for further versions; restart the server")
                return NO_MODEL
            self._slots[key] = self._next_slot
            self._next_slot += Offset.FEATURES + 2 * len(labels)
        return self._slots[key]

    def count_success(self, slot: int, row_count: int, model_seconds: float, start: float) -> None:
        try:
            counters = self._slot_views[slot]
        except KeyError:
            counters = self._slot_views[slot] = self._counters[slot:]
        counters[_LAST_TIME] = now = perf_counter()
        seconds = now - start
        counters[0] += 1
        counters[_ROWS] += row_count
        counters[_MODEL_SECONDS] += model_seconds
        counters[_SECONDS] += seconds
        counters[_SECONDS_BUCKETS + bisect_left(SECONDS_BOUNDS, seconds)] += 1

    def count_failure(self, slot: int, code: StatusCode) -> None:
        self._counters[slot + code.value[0]] += 1

    def count_event(self, event: Event) -> None:
        self._counters[Offset.EVENTS + get_args(Event).index(event)] += 1

    def count_rows(self, slot: int, counter: RowCounter, row_count: float) -> None:
        self._counters[slot + _ROWS + counter] += row_count

    def count_values(self, offset: int, bounds: tuple[float, ...], values: Array) -> None:
        """Add `values` to the histogram at `offset`. NaN is above every bound, and not summed."""
        counts = np.bincount(np.searchsorted(bounds, values))
        self._shard[offset] += values.sum(dtype=np.float64, where=np.isfinite(values))
        self._shard[offset + 1 : offset + 1 + len(counts)] += counts

    def count_features(self, slot: int, counts: Array) -> None:
        """Add the missing and unseen counts, of shape (used features, 2)."""
        if len(counts) > MAX_FEATURE_LABELS:
            counts = np.vstack([counts[:MAX_FEATURE_LABELS], counts[MAX_FEATURE_LABELS:].sum(0)])
        start = slot + Offset.FEATURES
        self._shard[start : start + counts.size] += counts.reshape(-1)

    def get_shard_row_counts(self, slot: int) -> Array:
        """Return this process's counts and its predecessors', indexed by `RowCounter`."""
        counts: Array = self._shard[slot + _ROWS : slot + _MODEL_SECONDS].copy()
        return counts

    def sum_slot(self, slot: int, feature_count: int = 0) -> Array:
        """Return the counters of a slot, summed over all processes."""
        totals: Array = self._shards[:, slot : slot + Offset.FEATURES + 2 * feature_count].sum(0)
        return totals

    def get_totals(self, slot: int) -> Totals:
        totals = self.sum_slot(slot).tolist()
        last_time = float(self._shards[:, slot + _LAST_TIME].max())  # One clock for all processes.
        return Totals(
            success_count=int(totals[0]),
            failure_count=int(sum(totals[1:_ROWS])),
            row_count=int(totals[_ROWS]),
            seconds=totals[_SECONDS],
            model_seconds=totals[_MODEL_SECONDS],
            last_inference_time=last_time and time.time() - (perf_counter() - last_time),
        )
