"""Prometheus metrics. No label holds a client's own text, but for a model's name.

Counts are plain numbers until they are scraped: the library's own cost a gateway 2% of its speed.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate
from typing import Any

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from llmprofiles.base.errors import ConfigError, printable
from llmprofiles.server.calls import Call

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_MOST_MODELS = 256
_SECONDS = (0.01, 0.05, 0.25, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0)


class Metrics:
    """The engine's thread counts tokens, and the event loop does all else."""

    def __init__(self) -> None:
        self._gauges: list[tuple[str, str, Callable[[], float]]] = []
        self._requests: Counter[tuple[str, int]] = Counter()
        self._buckets: dict[str, list[int]] = defaultdict(lambda: [0] * (len(_SECONDS) + 1))
        self._seconds: dict[str, float] = defaultdict(float)
        self._limits: Counter[tuple[str | None, str]] = Counter()
        self._notices: Counter[tuple[str]] = Counter()
        self._tokens = {("prompt",): 0, ("completion",): 0}
        self._models: set[str] = set()
        self._used: Counter[tuple[str, str, str]] = Counter()
        self.upstreams: Callable[[], Mapping[str, bool]] = dict
        """Whether each is up."""
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def gauge(self, name: str, text: str, read: Callable[[], float]) -> None:
        self._gauges.append((name, text, read))

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests[route, status] += 1
        self._buckets[route][bisect_left(_SECONDS, seconds)] += 1
        self._seconds[route] += seconds

    def count_call(self, call: Call, key: str | None) -> None:
        if tokens := call.tally.tokens:
            # An upstream has answered under this name, but some answer under any.
            is_known = (
                call.name or call.shown_model in self._models or len(self._models) < _MOST_MODELS
            )
            self._models.add(model := call.shown_model[:200] if is_known else "other")
            self._used[model, key or "", "prompt"] += tokens[0]
            self._used[model, key or "", "completion"] += tokens[1]
        for kind, field, _, origin, *_ in call.plan.report.notices:
            self._notices[(kind,)] += 1
            if kind == "limited" and origin and origin.layer == "request":
                self._limits[field, "clamp"] += 1

    def count_refusal(self, error: ConfigError) -> None:
        for problem in error.problems:
            if problem.code == "over_limit":
                self._limits[problem.field, "reject"] += 1

    def count_tokens(self, prompt: int, completion: int) -> None:
        self._tokens[("prompt",)] += prompt
        self._tokens[("completion",)] += completion

    def collect(self) -> Iterator[Metric]:
        yield _counter("requests", "Requests.", ["route", "status"], self._requests)
        yield _counter("limits_hit", "Values that hit a limit.", ["field", "action"], self._limits)
        yield _counter("notices", "Notices in replies.", ["kind"], self._notices)
        yield _counter("tokens", "Tokens of the embedded engine.", ["kind"], self._tokens)
        yield _counter("model_tokens", "Tokens.", ["model", "key", "kind"], self._used)
        up = GaugeMetricFamily("llmprof_upstream_up", "1 while it answers.", labels=["upstream"])
        for name, is_up in self.upstreams().items():
            up.add_metric([name], is_up)
        yield up
        text, bounds = "Time to the last byte.", [*map(str, _SECONDS), "+Inf"]
        times = HistogramMetricFamily("llmprof_request_seconds", text, labels=["route"])
        for route, counts in self._buckets.items():
            buckets = list(zip(bounds, accumulate(counts), strict=True))
            times.add_metric([route], buckets, self._seconds[route])
        yield times
        for name, text, read in self._gauges:
            yield GaugeMetricFamily(f"llmprof_{name}", text, float(read()))

    def render(self) -> bytes:
        return generate_latest(self._registry)


def _counter(name: str, text: str, labels: list[str], counts: dict[Any, int]) -> Metric:
    family = CounterMetricFamily(f"llmprof_{name}", text, labels=labels)
    for values, count in counts.items():
        # The text format leaves control characters as they are, and a client names the model.
        family.add_metric([printable(str(value)) for value in values], count)
    return family
