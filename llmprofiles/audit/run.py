"""An audit identifies the server, and then runs every probe on each of its routes."""

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from llmprofiles.audit.apis import APIS, Values
from llmprofiles.audit.output_probes import ForcingProbes, TokenCapProbe
from llmprofiles.audit.report import (
    PENALTY_FIELDS,
    PROBED_FIELDS,
    TRUNCATION_FIELDS,
    AuditReport,
    ProbeResult,
    ProbeStopped,
    StatedDefault,
    inconclusive,
    run_probe,
)
from llmprofiles.audit.sampling_probes import (
    FINAL_CONTROL_REQUESTS,
    FirstTokenProbes,
    ReferenceReply,
    UnsteadyReplies,
    WholeReplyProbes,
    find_greedy,
)
from llmprofiles.audit.server import AuditedRoute, AuditedServer, identify
from llmprofiles.base.errors import EngineError
from llmprofiles.settings.fields import fields_of
from llmprofiles.upstream.client import BlockingClient

MAX_REQUESTS_PER_ROUTE = 60

_DEFAULT_HOLDS = {"honoured": True, "ignored": False, "refused": None, "inconclusive": None}


@dataclass(frozen=True, kw_only=True)
class _RouteResults:
    """This is what the probes found on one route."""

    fields: dict[str, ProbeResult]
    """These say whether a field is honoured when a request sets it."""
    defaults: dict[str, ProbeResult]
    """These say whether a stated default is honoured when a request does not."""


def request_limit(apis: Sequence[str], max_requests: int | None) -> int:
    """Return the most requests that an audit of these APIs will send."""
    limit = MAX_REQUESTS_PER_ROUTE * len(apis)
    if max_requests is None:
        return limit
    return min(limit, max_requests)


def audit(
    client: BlockingClient,
    apis: Sequence[str] = tuple(APIS),
    *,
    model: str | None = None,
    key: str | None = None,
    max_requests: int | None = None,
    unprobed: Collection[str] = (),
    on_route: Callable[[str], None] | None = None,
    on_request: Callable[[], None] | None = None,
) -> AuditReport:
    """Audit a server on each of `apis`, and raise `EngineError` if none of them answers.

    `key` is the client's key, for an API that wants it in a header of its own. The `unprobed`
    fields are listed as inconclusive. `on_route` gets each route's path as its turn comes, and
    `on_request` is called after each request.
    """
    server = AuditedServer(client, limit=request_limit(apis, max_requests), on_request=on_request)
    identity = identify(server, model)
    defaults = _testable_defaults(identity.defaults)

    routes = {}
    claims = []
    skipped = {}
    for position, name in enumerate(apis):
        api = APIS[name](model=identity.model, key=key, tool=identity.tool)
        route = AuditedRoute(server, api)
        if on_route is not None:
            on_route(api.wire.path)
        fair_share = math.ceil(server.requests_left / (len(apis) - position))
        try:
            with server.limited_to(min(fair_share, MAX_REQUESTS_PER_ROUTE)):
                results = _audit_route(route, defaults)
        except ProbeStopped as stopped:
            skipped[name] = stopped.result.evidence
            continue
        routes[name] = _reported_fields(route, results, unprobed)
        claims.extend(_stated_defaults(name, defaults, results))

    if not routes:
        lines = [f"{client.url} generated nothing; check the URL and --model"]
        for name, reason in skipped.items():
            lines.append(f"  {APIS[name].wire.path}: {reason}")
        raise EngineError("\n".join(lines), code="nothing_generated")
    return AuditReport(
        url=client.url,
        kind=identity.kind,
        model=identity.model,
        routes=routes,
        claims=claims,
        skipped=skipped,
        requests=server.requests_sent,
    )


def _audit_route(route: AuditedRoute, defaults: Values) -> _RouteResults:
    """Run every probe on one route. If the route answers nothing, raise `ProbeStopped`."""
    cap_probe = TokenCapProbe(route)
    if not cap_probe.find_cap():
        untested = inconclusive("no token cap holds here, so nothing more was sent")
        fields = dict.fromkeys(PROBED_FIELDS, untested)
        fields["n_predict"] = cap_probe.run({})
        return _RouteResults(fields=fields, defaults=dict.fromkeys(defaults, untested))

    greedy = find_greedy(route)
    if not route.plain_replies:  # The server accepts none of the settings that make a reply greedy.
        with suppress(ProbeStopped):
            route.plain_replies.append(route.generate({}))

    # Replies are compared first: a schema or the thinking switch may change the prompt, and with it
    # the rounding.
    compared = None
    baseline = ReferenceReply(values={}, text="")
    if greedy is not None:
        compared = _compare_whole_replies(route, greedy, defaults)
        baseline = greedy

    fields = {"n_predict": cap_probe.run(baseline.values, baseline.text)}
    fields |= ForcingProbes(route, baseline.values).run()
    if compared is None:
        compared = _compare_first_tokens(route, defaults)
    return _RouteResults(fields=fields | compared.fields, defaults=compared.defaults)


def _compare_whole_replies(
    route: AuditedRoute, greedy: ReferenceReply, defaults: Values
) -> _RouteResults | None:
    """Test the sampling fields and the defaults. Return None unless the greedy text is steady."""
    probes = WholeReplyProbes(route, greedy)
    server = route.server
    default_results = {}
    try:
        with server.limited_to(server.requests_left - FINAL_CONTROL_REQUESTS):
            fields = probes.run()
            for field, value in defaults.items():
                default_results[field] = run_probe(probes.check_default, field, value, fields)
        probes.check_steady()
    except (UnsteadyReplies, ProbeStopped):
        return None
    return _RouteResults(fields=fields, defaults=default_results)


def _compare_first_tokens(route: AuditedRoute, defaults: Values) -> _RouteResults:
    """Test the sampling fields where whole replies cannot be compared, nor defaults tested."""
    untested = inconclusive("greedy replies do not repeat")
    return _RouteResults(
        fields=FirstTokenProbes(route).run(), defaults=dict.fromkeys(defaults, untested)
    )


def _testable_defaults(stated: Values) -> Values:
    """Return the defaults that shape a reply, without a stage that is off there and by default."""
    table = fields_of()
    defaults = {}
    for field in ("temperature", *TRUNCATION_FIELDS, *PENALTY_FIELDS):
        if field not in stated:
            continue
        is_off_as_usual = stated[field] == table.defaults[field] == table.off_value(field)
        if not is_off_as_usual:
            defaults[field] = stated[field]
    return defaults


def _reported_fields(
    route: AuditedRoute, results: _RouteResults, unprobed: Collection[str]
) -> dict[str, ProbeResult]:
    """Return a route's results in the report's order, each with the server's notice about it."""
    no_probe = inconclusive("there is no probe for this field")
    fields = {}
    for field in (*PROBED_FIELDS, *unprobed):
        result = results.fields.get(field, no_probe)
        fields[field] = replace(result, reported=route.notices.get(field))
    return fields


def _stated_defaults(route: str, defaults: Values, results: _RouteResults) -> list[StatedDefault]:
    return [
        StatedDefault(
            route=route,
            field=field,
            claimed=defaults[field],
            holds=_DEFAULT_HOLDS[result.verdict],
            evidence=result.evidence,
        )
        for field, result in results.defaults.items()
    ]
