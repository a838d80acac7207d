"""An audit's results are held here as data, with the conclusions that can be drawn from them."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from llmprofiles.audit.apis import APIS
from llmprofiles.protocols.messages import Json
from llmprofiles.tools.registry import UPSTREAMS

Verdict = Literal["honoured", "ignored", "refused", "inconclusive"]

TRUNCATION_FIELDS = ("top_k", "top_p", "min_p", "typical_p")
PENALTY_FIELDS = ("repeat_penalty", "presence_penalty", "frequency_penalty")
PROBED_FIELDS = (
    "temperature",
    *TRUNCATION_FIELDS,
    *PENALTY_FIELDS,
    "seed",
    "stop",
    "n_predict",
    "logit_bias",
    "json_schema",
    "grammar",
    "reasoning",
)
"""Each of these fields has a probe. A report lists them in this order."""


@dataclass(frozen=True, kw_only=True)
class ProbeResult:
    """This is the verdict on one field on one route."""

    verdict: Verdict
    evidence: str
    reported: str | None = None
    """This is the server's own notice about the field, if it sent one."""
    spellings: Mapping[str, "ProbeResult"] = dataclasses.field(default_factory=dict)
    """The token cap also has a result for each of its keys."""

    @property
    def is_ignored_in_any_spelling(self) -> bool:
        """Tell whether a client could send the field and have it ignored."""
        results = [self, *self.spellings.values()]
        return any(result.verdict == "ignored" for result in results)

    def to_dict(self) -> Json:
        """Return the result as `--format json` prints it."""
        data: Json = {"verdict": self.verdict, "evidence": self.evidence}
        if self.reported:
            data["reported"] = self.reported
        if self.spellings:
            data["spellings"] = _results_to_dict(self.spellings)
        return data


def honoured(evidence: str) -> ProbeResult:
    """Return the result for a setting that changed the reply as it should."""
    return ProbeResult(verdict="honoured", evidence=evidence)


def ignored(evidence: str) -> ProbeResult:
    """Return the result for a setting that did nothing."""
    return ProbeResult(verdict="ignored", evidence=evidence)


def inconclusive(evidence: str) -> ProbeResult:
    """Return the result for a setting that the replies prove nothing about."""
    return ProbeResult(verdict="inconclusive", evidence=evidence)


class ProbeStopped(Exception):
    """A probe cannot go on, because a request was refused or failed, or because its control did."""

    def __init__(self, evidence: str, *, verdict: Verdict = "inconclusive") -> None:
        super().__init__(evidence)
        self.result = ProbeResult(verdict=verdict, evidence=evidence)

    @property
    def is_refusal(self) -> bool:
        """Tell whether the server called the request invalid."""
        return self.result.verdict == "refused"


def run_probe(probe: Callable[..., ProbeResult], *arguments: Any) -> ProbeResult:
    """Call a probe and return its result, even if it stops early."""
    try:
        return probe(*arguments)
    except ProbeStopped as stopped:
        return stopped.result


@dataclass(frozen=True, kw_only=True)
class StatedDefault:
    """This is a default that the server claims to have, and whether one route really uses it."""

    route: str
    field: str
    claimed: Any
    holds: bool | None
    """It is None if the claim could not be tested."""
    evidence: str


@dataclass(frozen=True, kw_only=True)
class UnmetRequirement:
    """A route does not honour a field that the user requires."""

    route: str
    name: str
    """It is a field, or one spelling of the token cap."""
    result: ProbeResult


@dataclass(frozen=True, kw_only=True)
class AuditReport:
    """This is all that an audit found. A route goes by the name of its API."""

    url: str
    kind: str | None
    """It is a value of `--upstream-kind`, or `llmprofiles`, or None if the server did not tell."""
    model: str | None
    routes: dict[str, dict[str, ProbeResult]]
    """Each route that answered has a result for each field. There is at least one route."""
    claims: list[StatedDefault]
    skipped: dict[str, str]
    """These routes gave no reply. Each has its reason."""
    requests: int

    @property
    def fields(self) -> list[str]:
        """Return the fields that have results, which are the same on every route."""
        first_route = next(iter(self.routes.values()))
        return list(first_route)

    def routes_where(self, field: str, verdict: Verdict) -> list[str]:
        """Return the routes on which a field got this verdict."""
        return [
            route for route, results in self.routes.items() if results[field].verdict == verdict
        ]

    def unmet(self, required: Collection[str]) -> list[UnmetRequirement]:
        """Return each required field or spelling that a route does not honour."""
        unmet = []
        for route, results in self.routes.items():
            cap = results["n_predict"]
            by_name = {**cap.spellings, **results}
            for name in required:
                # Another API's spelling of the cap stands for this route's own.
                result = by_name.get(name, cap)
                if result.verdict != "honoured":
                    unmet.append(UnmetRequirement(route=route, name=name, result=result))
        return unmet

    def fixed_by_gateway(self) -> list[str]:
        """Return the fields that some route loses, and that would hold behind our gateway.

        The gateway sends every chat to one route of the server, so it fixes what holds there.
        """
        if self.kind not in UPSTREAMS:
            return []
        server_kind = UPSTREAMS[self.kind]
        route_of_api = {api.wire: name for name, api in APIS.items()}
        gateway_route = route_of_api[server_kind.apis["chat"]]
        fields = [
            field for field in self._lost_fields(gateway_route) if field in server_kind.tool.keys
        ]
        if gateway_route not in self.routes:
            return fields
        results = self.routes[gateway_route]
        return [field for field in fields if results[field].verdict == "honoured"]

    def to_dict(self) -> Json:
        """Return the report as `--format json` prints it."""
        return {
            "url": self.url,
            "kind": self.kind,
            "model": self.model,
            "routes": {route: _results_to_dict(results) for route, results in self.routes.items()},
            "claims": [dataclasses.asdict(claim) for claim in self.claims],
            "skipped": self.skipped,
            "requests": self.requests,
        }

    def _lost_fields(self, gateway_route: str) -> list[str]:
        """Return the fields that a route ignores, or whose default is false off the gateway's."""
        lost = []
        for claim in self.claims:
            if claim.holds is False and claim.route != gateway_route:
                lost.append(claim.field)
        for results in self.routes.values():
            for field, result in results.items():
                if result.is_ignored_in_any_spelling:
                    lost.append(field)
        return list(dict.fromkeys(lost))


def _results_to_dict(results: Mapping[str, ProbeResult]) -> Json:
    return {name: result.to_dict() for name, result in results.items()}
