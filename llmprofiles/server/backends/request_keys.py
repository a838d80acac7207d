"""The keys of a request that are no field of ours: which pass, and which would void a limit."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from llmprofiles.base.errors import ConfigError, HTTPError, Notice, quote
from llmprofiles.base.origin import Origin
from llmprofiles.core import content
from llmprofiles.core.content import Json
from llmprofiles.core.limits import Limit, combine
from llmprofiles.core.policy import refusal
from llmprofiles.core.resolution import Resolution
from llmprofiles.parsing.request import request_reader
from llmprofiles.settings import thinking
from llmprofiles.settings.config import SamplingConfig
from llmprofiles.settings.fields import FieldTable
from llmprofiles.settings.foreign_names import (
    FOREIGN_SAMPLERS,
    FOREIGN_SPELLINGS,
    NESTS,
    foreign_is_off,
)
from llmprofiles.settings.scalars import is_blank
from llmprofiles.tools.common.server import ANY_FIELD, GRAMMAR_SLOT, ServerKind, ThoughtClash
from llmprofiles.tools.ollama.server import ONLY_OLLAMAS
from llmprofiles.tools.registry import SERVERS

THINKING_TURNED_OFF = "thinking_turned_off"

_TOOL_KEYS = ("tools", "tool_choice", "parallel_tool_calls", "functions", "function_call")
_READ_HERE = ("n", "n_cmpl", "profile", "api_key")  # Some clients put their key in the body.
_NEVER_PASSED = frozenset({*FOREIGN_SAMPLERS, *FOREIGN_SPELLINGS, *NESTS, *_READ_HERE})
_IDLE_ANYWHERE = frozenset({"stream_options", "user", "metadata", "store", "parallel_tool_calls"})


@dataclass(frozen=True)
class UnknownKeys:
    """What becomes of the keys that a server is not known to read. Any might void a limit."""

    left_out: Literal["always", "under a limit", "never"] = "never"
    passed: frozenset[str] = frozenset()
    """The operator lets these through in any case."""
    how_to_pass: str = ""


@lru_cache(maxsize=1024)
def _stays_here(key: str, fields: FieldTable, server: ServerKind) -> bool:
    name = key.casefold().replace("-", "_")
    if name in fields.spellings or request_reader(fields).reads(name):
        return True
    if server.other_keys.reads(key):
        return False
    # Some servers read `Temperature` and `N` as well.
    is_respelt = name != key and any(kind.other_keys.reads(name) for kind in SERVERS.values())
    return is_respelt or name in _NEVER_PASSED


class KeySifter:
    """Settles them for one request. The outcome is `config`, `dropped`, `extra` and `notices`."""

    def __init__(self, body: Json, resolution: Resolution, server: ServerKind) -> None:
        self._body, self._server, self._keys = body, server, server.other_keys
        self._limits, self._asked = resolution.limits_by_field, resolution.asked
        self.config: SamplingConfig = resolution.config
        self.extra: Json = {}
        self.notices = list(resolution.notices)
        self._fields = fields = resolution.fields
        self._reader = request_reader(fields)
        self.dropped = body.keys() & fields.spellings.keys()
        self._others = [key for key in body if key not in self.dropped]
        if self._others:
            self.dropped.update(
                k for k in self._others if len(k) < 64 and _stays_here(k, fields, server)
            )
            self._settle_notices()

    def _settle_notices(self) -> None:
        found, self.notices = self.notices, []
        for notice in found:
            if notice.origin and notice.origin.layer == "request":
                key = notice.origin.source
                if key not in self.dropped and self._keys.reads(key):
                    continue  # It is not ours, but it is this server's.
                self.dropped.add(key)  # What is said to be ignored must be.
            self.notices.append(notice)

    def sift(self, unknown: UnknownKeys, has_tools: bool) -> None:
        keys = self._keys
        only_known = unknown.left_out == "always" or (
            unknown.left_out == "under a limit" and bool(self._limits)
        )
        for key in self._others:
            value = self._body[key]
            if key in self.dropped:
                if is_blank(value):
                    continue
                if not key.islower():
                    self.ignore(key, "keys are written in lower case")
                elif "-" in key and not self._reader.reads(key):
                    self.ignore(key, "its words are joined by _")
            elif keys.reads(key):
                if key in keys.voids and self._asks(key, value):
                    self._weigh(key, has_tools)
            elif key in keys.skipped:
                self.dropped.add(key)
                if self._asks(key, value):
                    self.ignore(key, keys.skipped[key])
            elif key in ONLY_OLLAMAS and self._server.can_be_upstream:
                self.dropped.add(key)
                if not is_blank(value):
                    self.ignore(key, "only Ollama reads it")
            elif keys.is_all:
                self.dropped.add(key)
                if not is_blank(value) and key not in _IDLE_ANYWHERE:
                    self.ignore(key, f"{self._server.tool.title} has no such key")
            elif only_known:
                self._leave_out_unknown(key, unknown.how_to_pass)
            elif self._asks(key, value):  # The server may not be of the kind that it is said to be.
                self._withhold_if_limited(key, _voided_on_any_server(key))

    def _leave_out_unknown(self, key: str, how_to_pass: str) -> None:
        self.dropped.add(key)
        value = self._body[key]
        if self._asks(key, value) and self._withhold_if_limited(key, _voided_on_any_server(key)):
            return
        if not is_blank(value):
            self.ignore(key, f"{self._server.tool.title} is not known to read it; {how_to_pass}")

    def weigh_tools(self, key: str, may_be_hidden: bool) -> None:
        """Tools bring a grammar of their own, which takes the place of any other."""
        field = self._constraint()
        if (field or may_be_hidden) and (limits := self._limits_on(GRAMMAR_SLOT)):
            self._stop(key, f"{key} would void a limit", limits, "they are left out")
            self.dropped.update(_TOOL_KEYS)
            return
        if field and field not in self._asked:
            self._displace(field, key, "take")
        if not self._server.forces_a_call and self._body.get("tool_choice") not in (None, "auto"):
            lead = f"tool_choice is not forced: {self._server.tool.title} cannot"
            message = f"{lead}, so the model may also answer without a call"
            origin = Origin("request", "tool_choice")
            self.notices.append(Notice("unsupported", "tool_choice", message, origin))

    def weigh_thinking(self, clash: ThoughtClash, can_turn_off: bool) -> None:
        """For a server at which a grammar or a schema and a thought do not go together."""
        has_own = any(map(self.passes, self._keys.own_grammar))
        field, mode, limits = clash.field, self.config.reasoning, self._limits_on(clash.voids)
        if mode == "off" or not (has_own or self._constraint() == field):
            return
        if not can_turn_off or (mode == "on" and not limits):
            hint = "turn reasoning off to be sure of it" if can_turn_off else None
            message = f"{clash.reason}; {hint}" if hint else clash.reason
            self.notices.append(Notice("conflict", field, message, hint=hint))
            return
        for limit in self._limits.get("reasoning", ()) if mode == "on" else ():
            if not limit.admits("off", mode):
                raise _refusal(field, f"{clash.reason}, and the model must think", limit)
        if mode == "on":
            lead = f"thinking with {field} would void a limit"
            is_asked = "reasoning" in self._asked
            strict = [limit._replace(reject=limit.reject and is_asked) for limit in limits]
            self._stop("reasoning", lead, strict, "thinking is turned off", THINKING_TURNED_OFF)
        else:
            message = f"thinking is turned off, as {clash.reason}"
            self.notices.append(Notice("adjusted", field, message, code=THINKING_TURNED_OFF))
        self.config = self.config.model_copy(update={"reasoning": "off"})

    def weigh_copies(self, prompts: int) -> None:
        """Several replies take a seed each, and share the cap."""
        key, choices = content.choices(self._body) if self._others else ("n", 1)
        if choices == prompts == 1:
            return
        key = key if choices > 1 else "prompt"
        if self._server.one_reply:
            raise HTTPError(
                400, f"{key}: {self._server.tool.title} gives one reply to a request", key
            )
        if choices > 1 and self.config.seed != -1:
            choices = self._weigh_seeds(key, choices)
        if choices > 1:
            self.extra["n"] = choices
        if limits := self._limits.get("n_predict"):
            self._share_cap(key, choices * prompts, limits)

    def keep_thinking_keys(self) -> None:
        """For a server that may read the client's own spellings, unless a limit has a say."""
        if self._limits_on(thinking.FIELDS):
            return
        fields, config = self._fields.spellings, self.config
        overruled = {_key_of(notice) for notice in self.notices if notice.kind == "conflict"}
        operators = {
            field
            for field in thinking.FIELDS
            if field not in self._asked and getattr(config, field) not in thinking.LEFT_TO_THE_MODEL
        }
        kept = {
            key: value
            for key, value in self._body.items()
            if key in thinking.KEYS or fields.get(key) in thinking.FIELDS
            if not is_blank(value) and key not in overruled | operators
        }
        self.extra |= kept
        self.notices = [
            x for x in self.notices if x.kind != "unsupported" or _key_of(x) not in kept
        ]

    def idle_thinking(self) -> list[Notice]:
        """A raw prompt has no thinking, but for a budget between marks that the client names."""
        idle = list(thinking.only_in_chats(self.config))
        if (raw := self._server.raw_budget) and self.passes(raw.mark):
            self.extra[raw.key] = self.config.reasoning_budget
            return [notice for notice in idle if notice.field != "reasoning_budget"]
        return idle

    def passes(self, key: str) -> bool:
        return bool(self._body.get(key)) and key not in self.dropped

    def _weigh_seeds(self, key: str, choices: int) -> int:
        """How many replies there may be. Each after the first runs on the next seed."""
        seed, limits = self.config.seed, self._limits.get("seed", ())
        later = range(seed + 1, seed + choices)
        if broken := [
            x for x in limits if not all(x.admits(s, seed) for s in (*later[:64], later[-1]))
        ]:
            lead = f"{choices} replies need a seed each, which would void a limit"
            self._stop(key, lead, broken, "one is given")
            return 1
        message = (
            f"seed {seed} is for the first of {choices} replies; the others get those after it"
        )
        self.notices.append(Notice("adjusted", "seed", message, Origin("request", key)))
        return choices

    def _share_cap(self, key: str, copies: int, limits: Sequence[Limit]) -> None:
        limit, each = combine(limits), self.config.n_predict
        cap = each if limit.locked else max(limit.allowed or (), default=limit.max)
        if cap is None or cap < 0 or -1 in (limit.allowed or ()) or each * copies <= cap:
            return
        share = int(cap // copies)
        lead = f"{copies} replies of {each} tokens each break a limit"
        if not share or not limit.admits(share, each):
            raise _refusal(key, lead, limits[-1])
        # A request that names no length asks for whatever there is.
        strict = [x._replace(reject=x.reject and "n_predict" in self._asked) for x in limits]
        self._stop(key, lead, strict, f"each gets {share}")
        self.config = self.config.model_copy(update={"n_predict": share})

    def _asks(self, key: str, value: Any) -> bool:
        if isinstance(value, bool):
            return value != (key in self._keys.on_by_default)
        return not (foreign_is_off(key, value) if key in FOREIGN_SAMPLERS else is_blank(value))

    def _weigh(self, key: str, has_tools: bool) -> None:
        if self._withhold_if_limited(key, self._keys.voids[key]):
            return
        field, title = self._constraint(), self._server.tool.title
        if key in self._keys.fatal_with_grammar and (field or has_tools):
            self.ignore(key, f"together with {field or 'tools'}, it can abort {title}")
        elif key in self._keys.own_grammar and field in self._asked:
            self.ignore(key, f"the request's {field} takes its place")
        elif key in self._keys.own_grammar and field:
            self._displace(field, key, "takes")

    def _constraint(self) -> str | None:
        return next((name for name in GRAMMAR_SLOT if getattr(self.config, name) is not None), None)

    def _displace(self, field: str, key: str, verb: str) -> None:
        self.config = self.config.model_copy(update={field: None})
        message = f"the default {field} is not applied, as {key} {verb} its place"
        self.notices.append(Notice("conflict", field, message, Origin("request", key)))

    def _withhold_if_limited(self, key: str, fields: Collection[str]) -> bool:
        if limits := self._limits_on(fields):
            self._stop(key, f"{key} would void a limit", limits, "it is left out")
            self.dropped.add(key)
        return bool(limits)

    def _limits_on(self, fields: Collection[str]) -> list[Limit]:
        named = self._limits if ANY_FIELD[0] in fields else fields
        return [x for field, limits in self._limits.items() if field in named for x in limits]

    def ignore(self, key: str, reason: str) -> None:
        origin = Origin("request", key)
        self.dropped.add(key)
        if all(notice.origin != origin for notice in self.notices):
            message = f"{quote(key)} is ignored: {reason}"
            self.notices.append(Notice("unsupported", key[:64], message, origin))

    def _stop(
        self, key: str, lead: str, limits: Sequence[Limit], outcome: str, code: str | None = None
    ) -> None:
        if strict := [limit for limit in limits if limit.reject]:
            raise _refusal(key, lead, strict[-1])
        limit = min(limits, key=lambda x: float("inf") if x.max is None else x.rank(x.max))
        message = f"{lead}: {limit.stated}, so {outcome}"
        self.notices.append(
            Notice("limited", limit.field, message, Origin("request", key), code=code)
        )


def _voided_on_any_server(key: str) -> list[str]:
    return [field for kind in SERVERS.values() for field in kind.other_keys.voids.get(key, ())]


def _key_of(notice: Notice) -> str | None:
    """The key of the body that it is about."""
    origin = notice.origin
    return origin.source.partition(".")[0] if origin and origin.layer == "request" else None


def _refusal(key: str, lead: str, limit: Limit) -> ConfigError:
    return ConfigError(refusal(f"{lead}: {limit.stated}", Origin("request", key), limit.field))
