"""The middleware's back end, which is the app that it wraps."""

from dataclasses import replace

from llmprofiles.base.errors import quote
from llmprofiles.core.conditions import last_part
from llmprofiles.core.layer import Stack
from llmprofiles.protocols.api import HTTPError, ParsedRequest
from llmprofiles.protocols.ollama import OllamaApi
from llmprofiles.resolver import ExportableResolution
from llmprofiles.server.backend import Backend, GenerationRequest, ModelRoute
from llmprofiles.server.config import ServedProfile
from llmprofiles.settings.fields import FieldTable
from llmprofiles.tools.apps import APP_ROUTES
from llmprofiles.tools.common.server import ServerKind, ServerSettings
from llmprofiles.tools.ollama.server import plain_name
from llmprofiles.upstream.planner import Planner
from llmprofiles.upstream.request_keys import UnknownKeys
from llmprofiles.upstream.server_info import ChosenModel

_UNKNOWN_KEYS = UnknownKeys(
    left_out="under a limit", how_to_pass="pass_keys on the middleware lets it through"
)


class AppBackend(Backend):
    """It only plans requests. The middleware then hands them to the app."""

    can_truncate = True  # That is the app's own affair.

    def __init__(self, kind: ServerKind, fields: FieldTable) -> None:
        self.name = kind.name
        self._usual_settings = kind.assumed(fields, True)
        self._kinds = {self._usual_settings: kind}
        self._settings_by_api = {}
        for api, route_class in APP_ROUTES.items():
            route = route_class(kind, api)
            settings = route.assumed(fields, True)
            self._kinds[settings] = route
            self._settings_by_api[api] = settings

    def check(self, stack: Stack) -> None:
        """Only the app's own kind is checked, since it may have none of the other APIs' routes."""
        self.planner(stack, self._usual_settings).check()

    async def choose_model(self, request: ParsedRequest, route: ModelRoute) -> ChosenModel:
        """The app loads its own model, so the client's word for it passes."""
        name = route.model or route.profile.named_model
        if request.settings.get("model") == "":
            name = ""
        return ChosenModel(
            name=name,
            running=_name_for_blocks(request, name),
            settings=self._settings_by_api.get(request.api, self._usual_settings),
        )

    def shown_model(self, model: ChosenModel, profile: ServedProfile) -> str:
        if model.name == profile.named_model:
            return profile.name or profile.shown_model or ""
        return profile.name or model.name or ""

    def planner(self, stack: Stack, theirs: ServerSettings) -> Planner:
        """What the model's file says stands for what the app does not tell."""
        from_file = stack.model.layer
        layer = from_file._replace(settings={**theirs.model.layer.settings, **from_file.settings})
        stack = stack._replace(model=stack.model._replace(layer=layer))
        known = replace(theirs, hidden=theirs.hidden - from_file.settings.keys())
        return Planner(stack, self._kinds[theirs], known, _UNKNOWN_KEYS, ExportableResolution)


def _name_for_blocks(request: ParsedRequest, name: str | None) -> str | None:
    if name and isinstance(request.api, OllamaApi):
        return plain_name(name)
    return name


def check_limits_by_model(request: GenerationRequest) -> None:
    """Refuse a request on which the app could run a model without that model's limits.

    Only the app knows which model it runs, so the request's name for it is all there is to go by.
    """
    profile = request.route.profile
    asked = last_part(_name_for_blocks(request.parsed, request.route.model) or "")
    for conditions in profile.limits_by_model():
        place = conditions[0].origin.short
        if not asked and not profile.named_model:
            message = f"no model is named, and limits go by the model ({place})"
            hint = 'send "model", or set model on the middleware'
            raise HTTPError(400, f"{message}; {hint}", code="model_required", param="model")
        if not asked or not profile.named_model:
            continue
        # The blocks go by the operator's model, but the app is told the client's.
        named = last_part(profile.named_model)
        fits_asked = all(condition.fits_model(asked) for condition in conditions)
        fits_named = all(condition.fits_model(named) for condition in conditions)
        if fits_asked and not fits_named:
            message = f"the model {quote(asked)} has limits of its own ({place})"
            reason = f"this server goes by {quote(profile.shown_model)}"
            message = f"{message}, but {reason}; name that model, or none"
            raise HTTPError(400, message, code="model_mismatch", param="model")
