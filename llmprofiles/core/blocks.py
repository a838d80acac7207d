"""The operator's layers under each set of `when` blocks, and a request on top of them."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from itertools import product
from operator import is_

from llmprofiles.base.errors import ConfigError, Notice, Problem, quote
from llmprofiles.base.origin import Origin
from llmprofiles.core.conditions import Condition, last_part, may_hold_together
from llmprofiles.core.fold import Fold, fold
from llmprofiles.core.layer import Layer
from llmprofiles.core.limits import Limit, combine, is_possible
from llmprofiles.core.policy import Breach, Policy, broken_by
from llmprofiles.core.resolution import Resolution
from llmprofiles.core.stack import Stack, applied_once
from llmprofiles.settings.config import changed
from llmprofiles.settings.fields import OTHER_IN_SLOT
from llmprofiles.settings.model_ref import show_model

NO_MODEL = "no_model"
"""The code of the notice that a profile goes by the model, and none is named."""

_MOST_NAMES = 1024
_LONGEST_NAME = 1024
_MOST_FOLDS = 256
_MOST_COMBINATIONS = 1000


class Blocks:
    """Threads may share it: two that miss at once only do the same work twice."""

    def __init__(self, stack: Stack) -> None:
        """Raises `ConfigError` if some model or mode would meet a broken block."""
        # A server joins profiles that were loaded apart, and these may share a base.
        stack = stack._replace(profiles=tuple(applied_once(stack.profiles)))
        self.stack = stack
        self._blocks = stack.blocks
        self._conditions = {block[-1] for block in self._blocks}
        named = [layer.settings["model"] for layer in stack.layers if "model" in layer.settings]
        self._named: str | None = show_model(named[-1].value, True) if named else None
        by_model = (x for x in stack.profiles if x.limits and any(test.model for test in x.when))
        self._skipped_limits = tuple(map(_skipped, by_model))[:1]
        self._folds: dict[Hashable, Fold] = {}
        self._picked: dict[tuple[str | None, str | None], Fold] = {}
        if self._blocks and any(layer.limits for layer in stack.layers):
            self._check_blocks()
        self._plain = self.pick()
        self.base: Resolution = _without_a_request(self._plain)
        """A request that sets nothing and names no model gets this."""

    def resolve(self, request: Layer, model: object = None) -> Resolution:
        """Put a request's settings on top, within the limits. Raises `ConfigError`."""
        changes = {field: setting.value for field, setting in request.settings.items()}
        folded = self._plain
        if self._blocks:
            folded = self.pick(model, changes.get("reasoning"))
        base = folded.config
        policy = folded.policy
        if request.template_arguments:
            request = policy.hold_template_arguments(request)
        if changes.get("stop"):
            changes["stop"] = tuple(dict.fromkeys(base.stop + changes["stop"]))
        breaches = {}
        if policy.limits:
            breaches = policy.hold_request(request.settings, changes, base)
        for field, other in OTHER_IN_SLOT.items():
            if changes.get(field) is not None:
                changes[other] = None
        return Resolution(changed(base, changes), folded, request, breaches)

    def under(self, block: Collection[Condition]) -> Resolution:
        """Return what a request that sets nothing gets if just these conditions hold."""
        return _without_a_request(self.assuming(block))

    def every_base(self) -> list[Resolution]:
        """Return the plain result, and one for each block that can apply."""
        possible = filter(may_hold_together, self._blocks)
        return [self.base, *map(self.under, possible)]

    def pick(self, model: object = None, mode: str | None = None) -> Fold:
        """For the `model` and the `reasoning` that a request asks for."""
        name = (
            self._named or (model if isinstance(model, str) else None) or self.stack.assumed_model
        )
        if (found := self._picked.get((name, mode))) is None:
            found = self._pick(name and last_part(name), mode)
            if len(self._picked) >= _MOST_NAMES:
                self._picked.clear()
            if len(name or "") <= _LONGEST_NAME:
                self._picked[name, mode] = found
        return found

    def assuming(
        self, holding: Collection[Condition], by_other_names: frozenset[Condition] = frozenset()
    ) -> Fold:
        """With the blocks whose conditions are all among `holding`.

        `by_other_names` hold only for another name of the model than the one that was asked for.
        """
        blocks = tuple(
            n for n, block in enumerate(self._blocks) if all(x in holding for x in block)
        )
        case = (blocks, by_other_names)
        if (found := self._folds.get(case)) is None:
            stack = self.stack.only(holding)
            if by_other_names:
                stack = stack.outranking(by_other_names)
            found = fold(stack, case)
            if len(self._folds) >= _MOST_FOLDS:
                self._folds.clear()
            self._folds[case] = found
        return found

    def _pick(self, name: str | None, asked: str | None) -> Fold:
        names = [last_part(other) for other in self.stack.model.names]
        if name is not None:
            names.insert(0, name)
        fitting = [condition for condition in self._conditions if condition.fits_model(*names)]
        by_other_names = frozenset(x for x in fitting if not x.fits_model(*names[:1]))

        def in_mode(mode: str | None) -> Fold:
            holding = {condition for condition in fitting if condition.fits_mode(mode)}
            return self.assuming(holding, by_other_names)

        found = in_mode(in_mode(None).config.reasoning)
        if (
            asked
            and asked != found.config.reasoning
            and found.policy.admits_mode(asked, found.config)
        ):
            found = in_mode(asked)
            # The mode is settled, so no limit of the blocks that it brought may take it back.
            config = changed(found.config, {"reasoning": asked})
            found = found._replace(config=config, case=(found.case, asked))
        applied = found.stack.profiles
        if not names and self._skipped_limits:
            found = found._replace(notices=found.notices + self._skipped_limits)
        if any(layer.settings and any(x.model for x in layer.when) for layer in applied):
            return found
        notices = tuple(
            _unknown(name, layer.known_models[0].origin)
            for layer in applied
            if self._blocks and layer.known_models and set(layer.known_models).isdisjoint(fitting)
        )
        return found._replace(notices=found.notices + notices) if notices else found

    def _check_blocks(self) -> None:
        problems = list(_contradictions(self.stack.profiles))
        for block in filter(may_hold_together, self._blocks):
            try:
                self.assuming(block)
            except ConfigError as error:
                problems += error.problems
        if problems:
            raise ConfigError(*dict.fromkeys(problems))
        by_field: dict[str, list[tuple[Limit, tuple[Condition, ...]]]] = {}
        for layer in self.stack.layers:
            for limit in layer.limits:
                by_field.setdefault(limit.field, []).append((limit, layer.when))
        for limits in by_field.values():
            _check_together(limits)


def _without_a_request(folded: Fold) -> Resolution:
    return Resolution(folded.config, folded, Layer(), {})


def _check_together(limits: list[tuple[Limit, tuple[Condition, ...]]]) -> None:
    """Raise `ConfigError` if blocks that can apply at once leave one field no value."""
    always = [limit for limit, when in limits if not when]
    pending = [(always, tuple[Condition, ...](), [x for x in limits if x[1]])]
    # Ranges can clash only in pairs, but lists of allowed values in any number.
    most = len(limits) if any(limit.allowed for limit, _ in limits) else len(always) + 2
    for _ in range(_MOST_COMBINATIONS):
        if not pending:
            break
        chosen, conditions, rest = pending.pop(0)
        for place, (limit, when) in enumerate(rest, 1):
            together, met = [*chosen, limit], (*conditions, *when)
            if not is_possible(combine(together)):
                if may_hold_together(met):
                    Policy(together)  # It words the clash.
            elif len(together) < most and may_hold_together(met):
                pending.append((together, met, rest[place:]))


def _contradictions(layers: Sequence[Layer]) -> Iterator[Problem]:
    """A block's values that break a limit in or around it, in its own file. Others clamp."""
    for outer, inner in product([x for x in layers if x.limits], [x for x in layers if x.when]):
        if len(outer.when) > len(inner.when) or not all(map(is_, outer.when, inner.when)):
            continue
        for limit in outer.limits:
            setting = inner.settings.get(limit.field)
            is_of_its_file = setting and _file(setting.origin) == _file(limit.origin)
            if setting and is_of_its_file and not limit.admits(setting.value, setting.value):
                yield broken_by(limit.field, Breach(setting, limit))


def _file(origin: Origin) -> str:
    return origin.span.file if origin.span else origin.source


def _skipped(layer: Layer) -> Notice:
    origin = layer.when[0].origin
    message = f"no model is named, so limits that go by the model do not apply ({origin.short})"
    return Notice("info", "model", message, origin, code=NO_MODEL)


def _unknown(name: str | None, origin: Origin) -> Notice:
    file = Origin("profile", _file(origin)).short
    if name is None:
        message = f"{file} goes by the model, and none is named, so its blocks set nothing"
        return Notice("info", "model", message, origin, code=NO_MODEL)
    return Notice("info", "model", f"{file} has no values for the model {quote(name)}", origin)
