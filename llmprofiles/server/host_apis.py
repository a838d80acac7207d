"""For the middleware: the translated APIs, which reach the app in their own spelling."""

from abc import abstractmethod
from weakref import WeakKeyDictionary

import pydantic_core

from llmprofiles.core.content import Form, Json, has_system_text, has_text, with_system_prompt
from llmprofiles.server.apis.api import TranslatedApi, WireApi
from llmprofiles.server.apis.client_body import ClientBody
from llmprofiles.server.apis.registry import API_AT
from llmprofiles.server.apis.responses import LOGPROBS
from llmprofiles.server.backends.backend import Located
from llmprofiles.server.backends.host_app import HostApp
from llmprofiles.server.backends.planner import passed_on
from llmprofiles.server.calls import Call, Reading
from llmprofiles.server.router import Offer
from llmprofiles.server.wire import dumps
from llmprofiles.settings.fields import FieldTable
from llmprofiles.settings.frozen import thaw
from llmprofiles.settings.scalars import words
from llmprofiles.tools.common.openai_compatible import OpenAICompatible, response_format
from llmprofiles.tools.common.server import ServerKind
from llmprofiles.tools.common.tool import Tool, same
from llmprofiles.tools.common.translation import Translation
from llmprofiles.tools.ollama.tool import TOOL as OLLAMA
from llmprofiles.tools.registry import SERVERS


class _Route(OpenAICompatible):
    """One API's route in the app. It carries the fields that both the API and the app have."""

    content_keys: frozenset[str]
    """They pass unread: the app may have state, files and tools that our server lacks."""
    can_be_upstream = False
    has_keys_of_its_own = True

    def __init__(self, app: ServerKind) -> None:
        self.name, self.other_keys, self._app = app.name, app.other_keys, app
        self.hides_settings, self.defaults_are_off = app.hides_settings, app.defaults_are_off

    def tool_for(self, fields: FieldTable) -> Tool:
        theirs, ours = self._app.tool_for(fields), self.tool
        keys = {field: key for field, key in ours.keys.items() if field in theirs.keys}
        lacks = {field: theirs.why_not(field) for field in ours.keys.keys() - keys.keys()}
        return ours._replace(
            keys=keys | {name: name for name in fields.added},
            lacks={**ours.lacks, **lacks},
            ranges={**ours.ranges, **theirs.ranges},
        )

    def spell(self, translation: Translation, form: Form) -> Json:
        values, added = translation.values, translation.resolution.fields.added
        hosts = {field: thaw(values.pop(field)) for field in added if field in values}
        return self.spell_fields(translation, form) | hosts

    @abstractmethod
    def spell_fields(self, translation: Translation, form: Form) -> Json: ...

    @abstractmethod
    def finished(self, body: Json, system: str | None) -> Json:
        """The body for the app, with the operator's system prompt if it has none."""

    def form_of(self, body: Json) -> Form:
        return "chat"

    def _set_values(self, translation: Translation) -> Json:
        translation.fit()
        return {f: thaw(v) for f, v in translation.values.items() if v not in (None, (), -1)}


class _Responses(_Route):
    tool = Tool(
        "the Responses API",
        same("temperature top_p reasoning reasoning_effort")
        | {"n_predict": "max_output_tokens", "n_probs": "top_logprobs"}
        | {"json_schema": "response_format"},
        ranges={"n_probs": (0, 20)},
    )
    content_keys = words("input instructions include text prompt truncation")
    keeps_response_format = True

    def spell_fields(self, translation: Translation, form: Form) -> Json:
        values = self._set_values(translation)
        mode, effort = values.pop("reasoning", None), values.pop("reasoning_effort", None)
        if "json_schema" in values:
            values["json_schema"] = response_format(values["json_schema"])
        body = {self.tool.keys[f]: v for f, v in values.items() if v or f != "n_probs"}
        if mode == "off" or effort:
            body["reasoning"] = {"effort": "none" if mode == "off" else effort}
        elif mode == "on":
            translation.gap("reasoning", f"{self.tool.title} has no switch; set reasoning_effort")
        return body

    def finished(self, body: Json, system: str | None) -> Json:
        if shape := body.pop("response_format", None):
            flat = {"type": shape["type"]} | shape.get("json_schema", shape)
            body["text"] = body.get("text", {}) | {"format": flat}
        if "top_logprobs" in body or body.get("include"):
            others = [name for name in body.get("include") or () if name != LOGPROBS]
            body["include"] = others + [LOGPROBS] * ("top_logprobs" in body)
        if system and not _has_system(body, "instructions", "input"):
            body["instructions"] = system
        return body


class _Messages(_Route):
    tool = Tool(
        "the Messages API",
        same("temperature top_p top_k json_schema reasoning reasoning_effort reasoning_budget")
        | {"n_predict": "max_tokens", "stop": "stop_sequences"},
    )
    content_keys = words("messages system")

    def spell_fields(self, translation: Translation, form: Form) -> Json:
        values, output = self._set_values(translation), {}
        mode, budget = values.pop("reasoning", None), values.pop("reasoning_budget", None)
        if effort := values.pop("reasoning_effort", None):
            output["effort"] = effort
        if "json_schema" in values:
            output["format"] = {"type": "json_schema", "schema": values.pop("json_schema")}
        body = {self.tool.keys[field]: value for field, value in values.items()}
        if mode == "off" or budget == 0:
            body["thinking"] = {"type": "disabled"}
        elif budget:
            body["thinking"] = {"type": "enabled", "budget_tokens": budget}
            if mode != "on":
                translation.replaced["reasoning"] = "on"
                translation.gap("reasoning", f"{self.tool.title} has a budget only when it is on")
        elif mode == "on":
            body["thinking"] = {"type": "enabled"}
        elif "reasoning" in translation.resolution.asked:
            body["thinking"] = {"type": "adaptive"}
        return body | ({"output_config": output} if output else {})

    def finished(self, body: Json, system: str | None) -> Json:
        if system and not _has_system(body, "system", "messages"):
            body["system"] = system
        return body


class _OllamaChat(_Route):
    tool = OLLAMA.at(None)._replace(title="Ollama's API", defaults={}, order=())
    content_keys = words("messages prompt system suffix images context raw")

    def tool_for(self, fields: FieldTable) -> Tool:
        """An app with this route sizes its context by the request, whatever its kind."""
        tool = super().tool_for(fields)
        return tool._replace(keys={**tool.keys, "n_ctx": OLLAMA.keys["n_ctx"]})

    def spell_fields(self, translation: Translation, form: Form) -> Json:
        return SERVERS["ollama"].spell(translation, form)

    def finished(self, body: Json, system: str | None) -> Json:
        return with_system_prompt(body, system) if system and body.get("messages") else body


class _OllamaGenerate(_OllamaChat):
    def form_of(self, body: Json) -> Form:
        return "text" if body.get("raw") or body.get("suffix") else "chat"

    def finished(self, body: Json, system: str | None) -> Json:
        is_wanted = system and self.form_of(body) == "chat" and not has_text(body.get("system"))
        return body | {"system": system} if is_wanted else body


def _has_system(body: Json, system_key: str, turns_key: str) -> bool:
    return has_text(body.get(system_key)) or has_system_text(body.get(turns_key))


_ROUTES: dict[WireApi, type[_Route]] = {
    API_AT["/v1/responses"]: _Responses,
    API_AT["/v1/messages"]: _Messages,
    API_AT["/api/chat"]: _OllamaChat,
    API_AT["/api/generate"]: _OllamaGenerate,
}
CARRIED = [api for api in _ROUTES if isinstance(api, TranslatedApi)]


class _ApiBody(Json):
    """A body without its content, which tells `locate` the route that it came by."""

    route: _Route
    content: Json


class _RouteInApp(HostApp):
    """An offer holds the planner of one destination, so each route plans on a copy of its own."""

    def __init__(self, route: _Route) -> None:
        super().__init__(route)
        self._copies: WeakKeyDictionary[Offer, Offer] = WeakKeyDictionary()

    async def locate(self, form: Form, body: Json, offer: Offer) -> Located:
        if offer not in self._copies:
            self._copies[offer] = offer.on(offer.stack)
        return await super().locate(form, body, self._copies[offer])


class HostWithApis(HostApp):
    """Only the app's own kind is checked at the start, since it may have none of these routes."""

    def __init__(self, server: ServerKind) -> None:
        super().__init__(server)
        self._routes = {api: route(server) for api, route in _ROUTES.items()}
        self._apps = {route: _RouteInApp(route) for route in self._routes.values()}

    def read(self, api: TranslatedApi, body: Json, fields: FieldTable) -> Reading:
        given, route = ClientBody(body, fields), self._routes[api]
        api.lift_settings(given)
        content = {key: given.body.pop(key) for key in route.content_keys & given.body.keys()}
        found = _ApiBody(given.body)
        found.route, found.content = route, content
        return Reading(found, route.form_of(body), given.notices, body)

    async def locate(self, form: Form, body: Json, offer: Offer) -> Located:
        if isinstance(body, _ApiBody):
            return await self._apps[body.route].locate(form, body, offer)
        return await super().locate(form, body, offer)


def api_body(call: Call) -> bytes:
    """What the app gets for a call that `HostWithApis.read` began."""
    asked = call.reading.body
    assert isinstance(asked, _ApiBody)
    body = asked.content | passed_on(call) | pydantic_core.from_json(call.plan.settings)
    return dumps(asked.route.finished(body, call.resolution.runtime.system_prompt))
