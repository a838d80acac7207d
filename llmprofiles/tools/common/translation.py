"""A resolution's values on their way to another tool, and what is lost on the way."""

from collections.abc import Collection, Iterable
from itertools import combinations
from typing import Any, Literal, NamedTuple

from llmprofiles.base.errors import HOSTS_OWN, Notice, quote
from llmprofiles.core.content import Json
from llmprofiles.core.resolution import Resolution
from llmprofiles.settings import chain, thinking
from llmprofiles.settings.config import MOST_PROBS
from llmprofiles.settings.stages import DEFAULT_ORDER, STAGES
from llmprofiles.tools.common.tool import Tool

LONG_WINDOW = 131_072
"""Stands for the whole context where its size is unknown. llama.cpp allocates the window."""

_WINDOWS = tuple(stage.window for stage in STAGES.values() if stage.window)
_IN_EITHER_ORDER = ({"top_k", "temperature"}, {"top_k", "min_p"})

Cause = Literal["tool_cannot", "format_cannot"]
IN_FORMAT: Cause = "format_cannot"
"""The tool could, but the format that is being written cannot."""


class Gap(NamedTuple):
    """A setting that acts here, and that the tool lacks or would run differently."""

    field: str
    reason: str
    cause: Cause = "tool_cannot"


class Translation:
    """Each method bends `values` to one trait of the tool, and records any gap."""

    def __init__(
        self, tool: Tool, resolution: Resolution, values: dict[str, Any], *, shifts: bool = False
    ) -> None:
        """`shifts` says that the tool decides by itself whether to shift its context."""
        self.tool = tool
        self.resolution = resolution
        self.values = values
        self.gaps: list[Gap] = []
        self.replaced: dict[str, Any] = {}
        """The values that run there in place of ours."""
        self.reworded: str | None = None
        """A field that takes effect there by way of another."""
        self.template_arguments = dict(resolution.template_arguments)
        """Those that nobody has taken for the tool yet."""
        self.context_size = resolution.runtime.n_ctx or LONG_WINDOW
        """The size that a window of the whole context is written as."""
        self._shifts = shifts
        self._resized: list[Notice] = []

    def fit(self, also: Collection[str] = ()) -> None:
        """Apply all that `tool` says. `also` are fields that the caller has its own place for."""
        tool, values = self.tool, self.values
        if tool.order:
            self._fix_order()
        elif "samplers" in values:
            values["samplers"] = [s for s in values["samplers"] if STAGES[s].field in tool.keys]
        if tool.has_no_window:
            self._drop_window()
        if not values.keys().isdisjoint(thinking.FIELDS):
            self._fit_thinking()
        if not values.keys() <= tool.keys.keys():
            for field in [f for f in values if f not in tool.keys and f not in also]:
                self.drop(field, tool.why_not(field))
        if values.get("n_predict") == 0:
            values["n_predict"] = 1
            self.gap("n_predict", f"{tool.title} always generates a token, so 1 is used instead")
        for field, bounds in tool.ranges.items():
            self.clamp(field, *bounds)
        if tool.most_stops and len(values.get("stop", ())) > tool.most_stops:
            values["stop"] = self.replaced["stop"] = values["stop"][: tool.most_stops]
            reason = f"{tool.title} takes {tool.most_stops} strings, so the first ones are used"
            self.gap("stop", reason)
        for field in _WINDOWS:
            if values.get(field) == -1:
                self._size_window(field)

    def bound_sizes(self) -> None:
        """Bound the values for which a server sets memory aside, however large they are."""
        for field in _WINDOWS:
            self._bound(field, self.context_size, "the context has no more tokens")
        self._bound("n_probs", MOST_PROBS, "no more are reported")

    def notices(self, *, placed: bool) -> list[Notice]:
        """`placed` also says where each value was set."""
        found = []
        for field, reason, cause in self.gaps:
            value, origin = self.resolution.value(field), self.resolution.origin(field)
            is_short = isinstance(value, int | float) or field in thinking.FIELDS
            lead = f"{field} {quote(value)}" if is_short else field
            message = f"{lead}{f' ({origin.short})' * placed} does not carry over: {reason}"
            code = HOSTS_OWN if field in self.resolution.fields.added else cause
            found.append(Notice("unsupported", field, message, origin, code=code))
        if self.template_arguments:
            lead = f"{thinking.TEMPLATE_KEY} {quote(list(self.template_arguments))} is ignored"
            message = f"{lead}: {self.tool.title} passes no variables to a chat template here"
            found.append(Notice("unsupported", thinking.TEMPLATE_KEY, message))
        return found + self._resized

    def take_template_arguments(self, mode: str | None = None, effort: str | None = None) -> Json:
        """The part of a request that gives a chat template these, and the request's other ones."""
        found = self.template_arguments | thinking.template_arguments(mode, effort)
        self.template_arguments = {}
        return {thinking.TEMPLATE_KEY: found} if found else {}

    def acts(self, field: str) -> bool:
        if self._shifts and field in ("n_keep", "n_discard"):
            return True
        return self.resolution.effect(field).acts

    def gap(self, field: str, reason: str, cause: Cause = "tool_cannot") -> None:
        if self.acts(field):
            self.gaps.append(Gap(field, reason, cause))

    def drop(self, field: str, reason: str, cause: Cause = "tool_cannot") -> None:
        if field not in self.values:
            return
        value, fields = self.values.pop(field), self.resolution.fields
        # A default that only tunes something asks for nothing by itself.
        tunes = field in fields.sampling and fields.specs[field].off is None
        if not tunes or value != fields.built_in_defaults[field]:
            self.gap(field, reason, cause)

    def clamp(self, field: str, low: float, high: float) -> None:
        if field in self.values and not low <= (value := self.values[field]) <= high:
            bound = type(value)(low if value < low else high)
            self.values[field] = self.replaced[field] = bound
            side = "at least" if value < low else "at most"
            self.gap(field, f"{self.tool.title} takes {side} {bound:g}, which is used instead")

    def be_greedy(self, decider: str) -> None:
        """Say with temperature 0 what the stage `decider` says by leaving one token."""
        self._switch_off(decider)
        self.values["temperature"] = 0.0
        if chain.deciding_stage(self.resolution.config) is STAGES[decider]:
            del self.values[decider]
            self.reworded = decider

    def biases_by_id(self) -> dict[int, float]:
        """Take out `logit_bias` as one sum for each token, where a ban is minus infinity."""
        sums: dict[int, float] = {}
        biases = self.values.pop("logit_bias", ())
        for token, bias in biases:
            if isinstance(token, int):
                sums[token] = sums.get(token, 0.0) + (float("-inf") if bias is False else bias)
        if texts := [token for token, _ in biases if isinstance(token, str)]:
            reason = f"{self.tool.title} takes only token ids, so {quote(texts)} is left out"
            self.gap("logit_bias", reason)
        return sums

    def _fit_thinking(self) -> None:
        """Leave out what holds there by itself, and bring the effort to a level that it has."""
        tool, values = self.tool, self.values
        mode = values.get("reasoning")
        is_its_only_way = "reasoning" not in tool.keys and tool.thinks is (mode == "on")
        if mode == "auto" or is_its_only_way:
            values.pop("reasoning", None)
        # A model may think on though it is told not to. Then the effort and the budget must hold.
        switch = tool.keys.get("reasoning") if mode == "off" else None
        is_off = tool.thinks is False or bool(switch and tool.thinks)
        has_one_key = switch and switch == tool.keys.get("reasoning_effort")
        if (is_off and mode == "off") or has_one_key or values.get("reasoning_effort") is None:
            values.pop("reasoning_effort", None)
        if is_off:
            values.pop("reasoning_budget", None)
        effort, place = values.get("reasoning_effort"), thinking.EFFORTS.index
        if effort and effort not in tool.efforts and "reasoning_effort" in tool.keys:
            lower = [level for level in tool.efforts if place(level) < place(effort)]
            level = lower[-1] if lower else tool.efforts[0]
            values["reasoning_effort"] = self.replaced["reasoning_effort"] = level
            self.gap(
                "reasoning_effort", f"{tool.title} has no {effort}, so {level} is used instead"
            )

    def _bound(self, field: str, most: int, reason: str) -> None:
        value = self.values.get(field, 0)
        if value > most and field in self.tool.keys and field not in self.tool.ranges:
            self.values[field] = self.replaced[field] = most
            message = f"{field} {value} is sent as {most}, since {reason}"
            self._resized.append(Notice(kind="adjusted", field=field, message=message))

    def _size_window(self, field: str) -> None:
        """Spell "the whole context" as a number, since -1 is refused or read as off."""
        size = self.context_size
        self.values[field] = self.replaced[field] = size
        if self.resolution.origin(field).chosen or self.acts(field):
            message = f"{field} -1 is written as {size}, since {self.tool.title} needs a size"
            self._resized.append(Notice("adjusted", field, message, code="tool_cannot"))

    def _drop_window(self) -> None:
        window = self.values.pop("repeat_last_n", -1)
        if self.resolution.config.repeat_last_n == 0:
            self._switch_off("penalties")
        elif window != -1 and any(
            self.acts(field) for field in self._switches("penalties") if field in self.tool.keys
        ):
            self.gap("repeat_last_n", self.tool.why_not("repeat_last_n"))

    def _fix_order(self) -> None:
        """The tool runs each stage of its order that is on, and has no other stages."""
        config, running, order = self.resolution.config, self.resolution.chain, self.tool.order
        had_mirostat = config.mirostat
        if had_mirostat and "mirostat" not in order:
            self.drop("mirostat", f"{self.tool.title} has none, so the stages that it replaced run")
            config = config.model_copy(update={"mirostat": 0})
            running = chain.build_chain(config)
        route = ("temperature",) if config.mirostat else config.samplers
        for name in order:
            if name in running or name not in DEFAULT_ORDER or not STAGES[name].is_on(config):
                continue
            # These two change nothing after the pick is settled here, but may come before it there.
            is_idle = name in ("penalties", "typ_p") or name not in route
            # Mirostat runs the temperature, whatever the list says.
            if is_idle and not (had_mirostat and name == "temperature"):
                self._switch_off(name)
        decider = chain.deciding_stage(config) if running[-1] == "greedy" else None
        if decider and decider.name in ("top_k", "min_p") and decider.name not in order:
            self.be_greedy(decider.name)
        if self.values.pop("samplers", None) is not None and self.tool.order_is_known:
            self._compare_order([stage for stage in running if stage in order])

    def _switches(self, stage: str) -> Iterable[str]:
        specs = self.resolution.fields.sampling.items()
        return (field for field, spec in specs if spec.stage == stage and spec.off is not None)

    def _switch_off(self, stage: str) -> None:
        for field in self._switches(stage):
            off = self.resolution.fields.off_value(field)
            if self.resolution.value(field) != off and field != "dynatemp_range":
                self.values[field] = off

    def _compare_order(self, ours: list[str]) -> None:
        theirs = sorted(ours, key=self.tool.order.index)
        if any(
            theirs.index(first) > theirs.index(second) and {first, second} not in _IN_EITHER_ORDER
            for first, second in combinations(ours, 2)
        ):
            reason = f"{self.tool.title} runs {' → '.join(theirs)}, not {' → '.join(ours)}"
            self.gaps.append(Gap("samplers", reason))
