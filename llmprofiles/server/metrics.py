"""Prometheus metrics. No label holds a client's own text, but for a model's name."""

from collections.abc import Callable, Mapping

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

from llmprofiles.base.errors import ConfigError, printable
from llmprofiles.protocols.messages import Usage
from llmprofiles.server.backend import GenerationRequest

_PREFIX = "llmprof"
_MOST_MODELS = 256
_LONGEST_LABEL = 200
_SECONDS = (0.01, 0.05, 0.25, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0)


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._requests = self._counter("requests", "Requests.", "route", "status")
        self._limits = self._counter("limits_hit", "Values that hit a limit.", "field", "action")
        self._notices = self._counter("notices", "Notices in replies.", "kind")
        self._engine_tokens = self._counter("tokens", "Tokens of the embedded engine.", "kind")
        self._model_tokens = self._counter("model_tokens", "Tokens.", "model", "key", "kind")
        self._upstream_up = Gauge(
            f"{_PREFIX}_upstream_up", "1 while it answers.", ["upstream"], registry=self._registry
        )
        self._seconds = Histogram(
            f"{_PREFIX}_request_seconds",
            "Time to the last byte.",
            ["route"],
            buckets=_SECONDS,
            registry=self._registry,
        )
        self._model_labels: dict[str, str] = {}
        self.count_engine_tokens(Usage())  # They then show from the start.

    def add_gauge(self, name: str, text: str, read: Callable[[], float]) -> None:
        Gauge(f"{_PREFIX}_{name}", text, registry=self._registry).set_function(read)

    def count_request(self, path: str, status: int, seconds: float) -> None:
        self._requests.labels(path, status).inc()
        self._seconds.labels(path).observe(seconds)

    def count_generation(self, request: GenerationRequest, key: str | None) -> None:
        if usage := request.usage:
            model = self._model_label(request)
            self._model_tokens.labels(model, key or "", "prompt").inc(max(usage.prompt_tokens, 0))
            completion_tokens = max(usage.completion_tokens, 0)
            self._model_tokens.labels(model, key or "", "completion").inc(completion_tokens)
        for notice in request.notices:
            self._notices.labels(notice.kind).inc()
            if notice.kind == "limited" and notice.origin and notice.origin.layer == "request":
                self._limits.labels(notice.field, "clamp").inc()

    def count_refusal(self, error: BaseException) -> None:
        if not isinstance(error, ConfigError):
            return
        for problem in error.problems:
            if problem.code == "over_limit":
                self._limits.labels(problem.field, "reject").inc()

    def count_engine_tokens(self, usage: Usage) -> None:
        self._engine_tokens.labels("prompt").inc(usage.prompt_tokens)
        self._engine_tokens.labels("completion").inc(usage.completion_tokens)

    def render(self, upstreams_up: Mapping[str, bool]) -> bytes:
        self._upstream_up.clear()
        for name, is_up in upstreams_up.items():
            self._upstream_up.labels(name).set(is_up)
        return generate_latest(self._registry)

    def _model_label(self, request: GenerationRequest) -> str:
        """An upstream has answered under this name, but some answer under any."""
        name = request.shown_model[:_LONGEST_LABEL]
        if name not in self._model_labels:
            if len(self._model_labels) >= _MOST_MODELS and not request.route.public_name:
                return "other"
            # The text format leaves control characters as they are.
            self._model_labels[name] = printable(name)
        return self._model_labels[name]

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(f"{_PREFIX}_{name}", text, labels, registry=self._registry)
