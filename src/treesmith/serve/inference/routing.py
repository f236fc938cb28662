"""Which version answers a request that names none, and which version shadows it."""

import random
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import accumulate


@dataclass(frozen=True)
class Route:
    """A model's rollout settings, as the supervisor resolved them against the built versions."""

    default_version: str | None
    """None if no version may stand in for the one that the settings name."""
    shares: dict[str, float] = field(default_factory=dict)
    """Fractions of the traffic, in version order. An unusable version's goes to the default."""
    shadow_version: str | None = None
    problems: dict[str, str] = field(default_factory=dict)
    """For each version that the settings name but that cannot take its role: the cause."""


class TrafficSplitter[T]:
    """Selects a target by weight. A request id selects the same one in every process.

    An id maps to a fixed point in [0, 1), and the targets own consecutive intervals. Raising the
    last target's share therefore moves ids only towards it.
    """

    def __init__(self, model_name: str, shares: Sequence[tuple[T, float]]) -> None:
        self.shares = shares
        self._targets = [target for target, _ in shares]
        self._bounds = list(accumulate(share for _, share in shares))[:-1]
        self._salt = model_name.encode() + b"\0"  # Each model's canary gets different callers.

    def select_target(self, request_id: str) -> T:
        if request_id:
            key = self._salt + request_id.encode()
            point = int.from_bytes(blake2b(key, digest_size=6).digest()) / (1 << 48)
        else:
            point = random.random()
        return self._targets[bisect_right(self._bounds, point)]
