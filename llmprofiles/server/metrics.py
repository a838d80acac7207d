"""Prometheus metrics. No label ever holds a client's own text."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from llmprofiles.errors import ConfigError, Notice
from llmprofiles.policy import REFUSAL_HINT

if TYPE_CHECKING:
    from llmprofiles.engine import Generation

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_SECONDS = (0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300)


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._ours: dict[str, Any] = {"namespace": "llmprof", "registry": self._registry}
        self._requests = Counter("requests", "Requests.", ["route", "status"], **self._ours)
        self._seconds = Histogram(
            "request_seconds", "Time to the last byte.", ["route"], buckets=_SECONDS, **self._ours
        )
        self._limits = Counter(
            "limits_hit", "Values that a limit stopped.", ["field", "action"], **self._ours
        )
        self._notices = Counter("notices", "Notices in replies.", ["kind"], **self._ours)
        self._tokens = Counter("tokens", "Tokens of the embedded engine.", ["kind"], **self._ours)
        self._children: dict[tuple[str, int], tuple[Counter, Histogram]] = {}

    def gauge(self, name: str, text: str, read: Callable[[], float]) -> None:
        Gauge(name, text, **self._ours).set_function(read)

    def count_request(self, route: str, status: int, seconds: float) -> None:
        if (children := self._children.get((route, status))) is None:
            children = self._requests.labels(route, status), self._seconds.labels(route)
            self._children[route, status] = children
        children[0].inc()
        children[1].observe(seconds)

    def count_notices(self, notices: Iterable[Notice]) -> None:
        for notice in notices:
            self._notices.labels(notice.kind).inc()
            if notice.kind == "limited" and notice.origin and notice.origin.layer == "request":
                self._limits.labels(notice.field, "clamp").inc()

    def count_refusal(self, error: ConfigError) -> None:
        for problem in error.problems:
            if problem.hint == REFUSAL_HINT:
                self._limits.labels(problem.field, "reject").inc()

    def count_tokens(self, generation: "Generation") -> None:
        self._tokens.labels("prompt").inc(len(generation.prompt_tokens))
        self._tokens.labels("completion").inc(len(generation.details))

    def render(self) -> bytes:
        return generate_latest(self._registry)
