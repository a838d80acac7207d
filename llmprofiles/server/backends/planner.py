"""From a client's body to the body for another server. No I/O happens here."""

from collections.abc import Hashable, Iterable, Iterator
from functools import lru_cache, partial
from typing import Literal

from llmprofiles.base.errors import ConfigError, Notice, Problem
from llmprofiles.base.origin import Origin
from llmprofiles.core.content import Json, with_system_prompt
from llmprofiles.core.layer import Setting
from llmprofiles.core.resolution import Resolution
from llmprofiles.core.stack import Stack
from llmprofiles.resolver import Resolver
from llmprofiles.server.backends.request_keys import THINKING_TURNED_OFF, KeySifter, UnknownKeys
from llmprofiles.server.calls import Call, Outline, Plan
from llmprofiles.server.router import Offer
from llmprofiles.server.wire import Report, dumps, merged
from llmprofiles.settings import thinking
from llmprofiles.settings.config import SamplingConfig
from llmprofiles.settings.fields import FIXED_AT_LOAD, OTHER_IN_SLOT
from llmprofiles.settings.scalars import Invalid, is_blank
from llmprofiles.tools.common.server import GRAMMAR_SLOT, ServerKind, ServerSettings
from llmprofiles.tools.common.translation import LONG_WINDOW, Gap, Translation

SET_HERE = ("profile", "env", "cli")
_OURS_TO_APPLY = ("model", "system_prompt")
_CASES_KEPT = 64
_CONTEXT_SIZES_KEPT = 8
_ALL_PASS = UnknownKeys()
_NEVER_SHOWN = {*FIXED_AT_LOAD, "context_shift"} - {"n_ctx"}
"""No server tells these."""


def on_top_of(theirs: ServerSettings, resolver: Resolver) -> Stack:
    """Our layers over a server's own settings, less the runtime fields that cannot get there."""
    base, layer = resolver.resolve(), theirs.model.layer
    fixed = [f for f in base.fields.runtime if f not in (*theirs.tool.keys, *_OURS_TO_APPLY)]
    notices = tuple(
        Notice("no_effect", field, f"{field} ({origin.short}) has no effect: set it upstream")
        for field in fixed
        if (origin := base.origin(field)).layer in SET_HERE
    )
    model = theirs.model._replace(layer=layer._replace(notices=layer.notices + notices))
    return resolver.stack.without(fixed)._replace(model=model)


class ServerPlanner:
    """The planner for any server but our own."""

    def __init__(
        self,
        offer: Offer,
        server: ServerKind,
        theirs: ServerSettings,
        unknown_keys: UnknownKeys = _ALL_PASS,
    ) -> None:
        self.offer = offer
        self._server = server
        self._theirs = theirs
        self._unknown_keys = unknown_keys
        self._passed = {key for key in unknown_keys.passed if not server.other_keys.reads(key)}
        self._with_context = lru_cache(_CONTEXT_SIZES_KEPT)(self._new_with_context)
        self._make = partial(_CasePlanner, server, theirs, unknown_keys)
        self._by_case: dict[Hashable, _CasePlanner] = {}

    def check(self) -> None:
        """Raise `ConfigError` if the server would not hold to a limit, be it in a block."""
        for base in self.offer.resolver.cases():
            self._make(base).check()

    def plan(self, settings: Json, outline: Outline) -> Plan:
        if not self._passed.isdisjoint(settings):
            settings = _without(settings, self._passed)
        if size := self._clients_context(settings):
            key = size.origin.source
            plan = self._with_context(size).plan(_without(settings, {key}), outline)
            return plan._replace(dropped=plan.dropped | {key})
        plan = self._plan(settings, outline)
        told = [notice for notice in plan.report.notices if notice.code == THINKING_TURNED_OFF]
        if told and self.offer.stack.blocks:  # The blocks must be those of the mode that runs.
            return self._plan(settings | {"reasoning": "off"}, outline).with_notices(told)
        return plan

    def _clients_context(self, settings: Json) -> Setting | None:
        """Return the request's context size, if the server takes one and the operator set none."""
        key = self._theirs.tool.keys.get("n_ctx")
        if key is None or is_blank(settings.get(key)):
            return None
        if self.offer.resolver.resolve(settings).origin("n_ctx").layer in SET_HERE:
            return None
        origin = Origin("request", key)
        try:
            size = self.offer.stack.fields.specs["n_ctx"].validate(settings[key])
        except Invalid as error:
            raise ConfigError(Problem(f"{key} {error.reason}", origin, "n_ctx")) from None
        return Setting(size, origin) if size else None

    def _new_with_context(self, size: Setting) -> "ServerPlanner":
        """The client's size takes the place of the model's own."""
        model = self.offer.stack.model
        layer = model.layer._replace(settings={**model.layer.settings, "n_ctx": size})
        offer = self.offer.on(self.offer.stack._replace(model=model._replace(layer=layer)))
        return ServerPlanner(offer, self._server, self._theirs, self._unknown_keys)

    def _plan(self, settings: Json, outline: Outline) -> Plan:
        resolution = self.offer.resolver.resolve(settings)
        if (planner := self._by_case.get(resolution.case)) is None:
            if len(self._by_case) >= _CASES_KEPT:
                self._by_case.clear()
            planner = self._by_case[resolution.case] = self._make(resolution.base)
        return planner.plan(settings, resolution, outline)


class _CasePlanner:
    """For the requests that get the same `when` blocks, and so have one `base`."""

    def __init__(
        self,
        server: ServerKind,
        theirs: ServerSettings,
        unknown_keys: UnknownKeys,
        base: Resolution,
    ) -> None:
        self._server, self._theirs, self._base = server, theirs, base
        self._unknown_keys = unknown_keys
        rules = {field: self._when_sent(field) for field in base.fields.specs}
        self._always_sent = frozenset(field for field, rule in rules.items() if rule == "always")
        self._never_sent = frozenset(field for field, rule in rules.items() if rule == "never")
        self._unknown = frozenset(
            field
            for field in theirs.hidden | _NEVER_SHOWN
            if not self._is_set_here(field) and not self._is_held_off(field)
        )
        self._context_size = self._largest_context()
        self._usual_values = {f: base.value(f) for f in base.fields.specs if f in self._always_sent}
        tool = theirs.tool
        self._lacking = {f: tool.why_not(f) for f in base.fields.sampling if f not in tool.keys}

    def check(self) -> None:
        base = self._base
        translation = self._translate(base, base.config, self._always_sent)
        self._server.spell(translation, "chat")
        absent = (
            Gap(field, reason)
            for field, reason in self._lacking.items()
            if base.fields.specs[field].off is not None or field == "reasoning_budget"
        )
        gaps = {gap.field: gap for gap in (*absent, *translation.gaps)}.values()
        self._enforce(gaps, translation, "drop the limit, or use an upstream that can hold it")

    def plan(self, settings: Json, resolution: Resolution, outline: Outline) -> Plan:
        sifter = self._sift(settings, resolution, outline)
        config, dropped, tools = sifter.config, sifter.dropped, outline.tools_key
        sent = self._always_sent
        if more := resolution.asked.keys() - sent - self._never_sent:
            sent = sent | more
        if self._passes_response_format(resolution, outline):
            sent = sent.difference(GRAMMAR_SLOT)
            dropped.remove("response_format")
        if config.reasoning != resolution.config.reasoning:
            sent = sent | {"reasoning"}
        idle = sifter.idle_thinking() if outline.form != "chat" else []
        sent = _with_slot(sent, config, has_tools=bool(tools) and tools not in dropped)
        translation = self._translate(resolution, config, sent)
        for field in thinking.FIELDS if outline.form != "chat" else ():
            translation.values.pop(field, None)
        translation.bound_sizes()
        spelt = self._server.spell(translation, outline.form) | sifter.extra
        is_empty = config.n_predict == 0 and self._settle_empty(sifter, translation, spelt, outline)
        if translation.gaps:
            self._enforce(
                translation.gaps, translation, "change the request's settings, or its route"
            )
        # Whether the server shifts its context is its own affair.
        notices = [n for n in sifter.notices if n.code != "because_of_context_shift"]
        return Plan(
            resolution,
            config.model_copy(update=translation.replaced) if translation.replaced else config,
            Report.of(notices + idle + translation.notices(placed=False)),
            self._unknown - sent,
            self._lacking,
            self._idle(translation),
            dumps(spelt),
            frozenset(dropped | (settings.keys() & spelt.keys())),
            is_empty,
        )

    def _sift(self, settings: Json, resolution: Resolution, outline: Outline) -> KeySifter:
        sifter = KeySifter(settings, resolution, self._server)
        sifter.sift(self._unknown_keys, has_tools=bool(outline.tools_key))
        sifter.weigh_copies(outline.prompts)
        if outline.tools_key:
            sifter.weigh_tools(outline.tools_key, may_be_hidden="grammar" in self._unknown)
        if (clash := self._theirs.thought_clash) and outline.form == "chat":
            sifter.weigh_thinking(clash, "reasoning" in self._theirs.tool.keys)
        if self._server.keeps_thinking_keys:
            sifter.keep_thinking_keys()
        return sifter

    def _settle_empty(
        self, sifter: KeySifter, translation: Translation, spelt: Json, outline: Outline
    ) -> bool:
        """Whether we answer a length of 0 ourselves. With `echo`, the server may have to."""
        translation.gaps = [gap for gap in translation.gaps if gap.field != "n_predict"]
        if sifter.passes("echo"):
            if self._server.to_score_a_prompt and outline.form == "text":
                spelt.update(self._server.to_score_a_prompt)
                return False
            sifter.ignore("echo", f"{self._theirs.tool.title} cannot, with a length of 0")
        return True

    def _passes_response_format(self, resolution: Resolution, outline: Outline) -> bool:
        """Its name, `strict` and `description` are the client's own, unless a limit has a say."""
        return (
            self._server.keeps_response_format
            and outline.form == "chat"
            and resolution.origin("json_schema") == Origin("request", "response_format")
            and resolution.limits_by_field.keys().isdisjoint(GRAMMAR_SLOT)
        )

    def _largest_context(self) -> int:
        """Return the size of the server's context, or the most that it can be."""
        largest = self._base.stack.model.context_length or LONG_WINDOW
        size = self._base.runtime.n_ctx
        if "n_ctx" in self._unknown or not size:
            return largest
        if self._base.origin("n_ctx").layer == "request":
            return min(size, largest)
        return size

    def _when_sent(self, field: str) -> Literal["always", "if asked", "never"]:
        base, spec = self._base, self._base.fields.specs[field]
        is_set_here, is_taken = self._is_set_here(field), field in self._theirs.tool.keys
        if field in base.fields.runtime:
            return "always" if is_set_here and is_taken and field != "model" else "never"
        if is_set_here:
            return "always"
        is_hidden = field in self._theirs.hidden
        if is_hidden and spec.clearable and self._is_locked(field):
            return "never"  # The lock holds the server's own value, which we must not clear.
        if field in base.limits_by_field:
            return "if asked" if self._is_held_off(field) else "always"
        if is_hidden or not is_taken or self._theirs.applies_its_own:
            return "if asked"
        if spec.clearable and spec.is_off(base.value(field)) and self._server.clears_by_stand_in:
            return "if asked"
        return "always"

    def _is_set_here(self, field: str) -> bool:
        layer = self._base.origin(field).layer
        # The one value of a request's in the base is its context size.
        return layer in (*SET_HERE, "request") or field in self._base.fields.host_defaults

    def _is_held_off(self, field: str) -> bool:
        """Whether a limit holds `field` at the off value that the server uses anyway."""
        base = self._base
        is_left = field in self._theirs.hidden and field in base.limits_by_field
        return (
            is_left
            and self._server.defaults_are_off
            and base.fields.is_off(field, base.value(field))
        )

    def _is_locked(self, field: str) -> bool:
        slot = (field, OTHER_IN_SLOT.get(field))
        return any(limit.locked and limit.field in slot for limit in self._base.limits)

    def _translate(
        self, resolution: Resolution, config: SamplingConfig, sent: frozenset[str]
    ) -> Translation:
        known = vars(config)
        if (
            sent is self._always_sent and config is resolution.config
        ):  # Only what was asked differs.
            values = self._usual_values | {
                field: known[field] for field in resolution.asked.keys() & sent
            }
        else:
            known = known | vars(resolution.runtime)
            values = {field: value for field, value in known.items() if field in sent}
        translation = Translation(self._theirs.tool, resolution, values, shifts=True)
        translation.context_size = self._context_size
        return translation

    def _idle(self, translation: Translation) -> dict[str, str]:
        idle = dict(self._lacking)
        # A stage that `samplers` leaves out is sent as off, so only a gap keeps that from acting.
        for field in ("samplers", translation.reworded or ""):
            idle.pop(field, None)
        return idle | {g.field: g.reason for g in translation.gaps if g.field in self._lacking}

    def _enforce(self, gaps: Iterable[Gap], translation: Translation, hint: str) -> None:
        if problems := [p for gap in gaps for p in self._unenforced(gap, translation, hint)]:
            raise ConfigError(*problems)

    def _unenforced(self, gap: Gap, translation: Translation, hint: str) -> Iterator[Problem]:
        field, base = gap.field, self._base
        if field in ("n_predict", "n_probs"):  # Servers only ever lower these.
            return
        # What runs there: the nearest value that it takes, or no such stage at all.
        spec, held = base.fields.specs[field], base.value(field)
        runs = spec.off if field in self._lacking else translation.values.get(field)
        if field in thinking.FIELDS:
            runs = translation.replaced.get(field, base.fields.built_in_defaults[field])
            if runs is None or (self._theirs.tool.thinks is False and field != "reasoning"):
                return  # The model has no such thing to bound.
        for limit in base.limits_by_field.get(field, ()):
            holds = (field in thinking.FIELDS or isinstance(runs, int | float)) and (
                limit.admits(runs, held) or (limit.locked and spec.is_off(held))
            )
            if not holds:
                message = f"the limit on {field} ({limit}) cannot be enforced: {gap.reason}"
                yield Problem(message, limit.origin, field, hint)


def _without(settings: Json, keys: set[str]) -> Json:
    return {key: value for key, value in settings.items() if key not in keys}


def _with_slot(sent: frozenset[str], config: SamplingConfig, has_tools: bool) -> frozenset[str]:
    """A grammar and a schema fill one slot, so to send either is to settle both."""
    if sent.isdisjoint(GRAMMAR_SLOT):
        return sent
    if has_tools and config.grammar is None and config.json_schema is None:
        return sent.difference(GRAMMAR_SLOT)
    return sent.union(GRAMMAR_SLOT)


def passed_on(call: Call) -> Json:
    """The client's body without its settings, and with the model that is to run."""
    body = call.body.copy()
    for key in call.plan.dropped:
        body.pop(key, None)
    if call.model is not None:
        body["model"] = call.model
    return body


def outgoing(call: Call, server: ServerKind) -> bytes:
    """The client's body, with the resolved settings in place of its own."""
    body = passed_on(call)
    if call.form == "chat" and (system := call.resolution.runtime.system_prompt):
        body = with_system_prompt(body, system)
    may_truncate = call.reading.may_truncate or call.resolution.runtime.context_shift
    return merged(server.content(call.form, body, may_truncate), call.plan.settings)
