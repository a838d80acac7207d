"""The course of an audit."""

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from llmprofiles.audit import claims, token_cap
from llmprofiles.audit.apis import APIS
from llmprofiles.audit.findings import PROBED, Claim, Finding, Report, Undecided
from llmprofiles.audit.first_token import FirstTokens
from llmprofiles.audit.forcing import Forcing
from llmprofiles.audit.greedy import Comparisons, Greedy, Unsteady, find_greedy
from llmprofiles.audit.route import Route
from llmprofiles.audit.server import Server
from llmprofiles.base.errors import EngineError
from llmprofiles.upstream.client import BlockingClient

MOST_PER_ROUTE = 60
_LAST_CONTROL = 2

Outcome = tuple[dict[str, Finding], list[Claim]]


def most_requests(apis: Sequence[str], limit: int | None) -> int:
    return min(MOST_PER_ROUTE * len(apis), limit or MOST_PER_ROUTE * len(apis))


def audit(
    client: BlockingClient,
    apis: Sequence[str] = tuple(APIS),
    *,
    model: str | None = None,
    key: str | None = None,
    limit: int | None = None,
    unprobed: Collection[str] = (),
    progress: Callable[[str, int], None] = lambda path, sent: None,
) -> Report:
    """`unprobed` fields are listed as inconclusive. Raises if no API answers."""
    most, path = most_requests(apis, limit), ""
    server: Server = Server(client, key, most, lambda: progress(path, server.sent))
    identity = server.identify(model)
    routes, claimed, skipped = {}, [], {}
    for place, name in enumerate(apis):
        route, path = Route(server, identity, APIS[name]), APIS[name].path
        share = math.ceil((most - server.sent) / (len(apis) - place))
        server.most = server.sent + min(share, MOST_PER_ROUTE)
        try:
            findings, its_claims = _audit_route(route)
        except Undecided as undecided:
            skipped[name] = undecided.finding.evidence
            continue
        no_probe = Finding("inconclusive", "there is no probe for this field")
        routes[name] = {
            field: findings.get(field, no_probe)._replace(reported=route.reported.get(field))
            for field in (*PROBED, *unprobed)
        }
        claimed += its_claims
    if not routes:
        reasons = "".join(f"\n  {APIS[name].path}: {why}" for name, why in skipped.items())
        raise EngineError(f"{client.url} generated nothing; check the URL and --model{reasons}")
    return Report(client.url, identity.kind, identity.model, routes, claimed, skipped, server.sent)


def _audit_route(route: Route) -> Outcome:
    tried, is_short = token_cap.open_route(route)
    if not is_short:
        why = "no token cap holds here, so nothing more was sent"
        found = dict.fromkeys(PROBED, Finding("inconclusive", why))
        found["n_predict"] = token_cap.judge(route, tried, {})
        return found, claims.untested(route, why)
    greedy = find_greedy(route)
    if not route.plain:  # It takes none of the settings that make a reply greedy.
        with suppress(Undecided):
            route.plain.append(route.ask({}))
    compared = _compare(route, greedy) if greedy else None
    values, text = greedy or ({}, "")
    # A schema or the thinking switch may change the prompt, and with it the rounding.
    found = {"n_predict": token_cap.judge(route, tried, values, text)}
    found |= Forcing(route, values).run()
    findings, claimed = compared or (
        FirstTokens(route).run(),
        claims.untested(route, "greedy replies do not repeat"),
    )
    return found | findings, claimed


def _compare(route: Route, greedy: Greedy) -> Outcome | None:
    """None unless the greedy reply is still the same at the end."""
    comparisons = Comparisons(route, greedy)
    try:
        route.server.most -= _LAST_CONTROL
        try:
            findings = comparisons.run()
            claimed = claims.tested(comparisons, findings)
        finally:
            route.server.most += _LAST_CONTROL
        comparisons.check_again()
    except (Unsteady, Undecided):
        return None
    return findings, claimed
