"""The apps behind the middleware: one that is no known server, and any app's other routes."""

from dataclasses import replace
from typing import Any

from llmprofiles.protocols import anthropic, ollama, openai, responses
from llmprofiles.protocols.api import Form, WireApi
from llmprofiles.protocols.messages import Json
from llmprofiles.settings import thinking
from llmprofiles.settings.fields import FieldTable
from llmprofiles.settings.value_types import thaw
from llmprofiles.tools.common.openai_compatible import HARMLESS, OpenAICompatible
from llmprofiles.tools.common.server import OtherKeys, ServerKind, ServerSettings, neutral_settings
from llmprofiles.tools.common.tool import Tool
from llmprofiles.tools.common.translation import Translation
from llmprofiles.tools.ollama.tool import TOOL as OLLAMA


class PlainApp(OpenAICompatible):
    """An app that gets every field under its own name, and under OpenAI's where that differs."""

    name = "plain"
    tool = Tool(title="the app", keys={})
    other_keys = OtherKeys(harmless=HARMLESS, as_they_came=thinking.FIELDS, unlisted="its own")

    def tool_for(self, fields: FieldTable) -> Tool:
        return replace(self.tool, keys={field: field for field in fields.sampling})

    def assumed(self, fields: FieldTable, model_defaults: bool) -> ServerSettings:
        return neutral_settings(self.tool_for(fields), fields, hidden=())

    def spell(self, translation: Translation, form: Form) -> Json:
        body: Json = {"grammar": None, "json_schema": None} | translation.values
        body["max_tokens"] = body["n_predict"] if body["n_predict"] >= 0 else None
        if body["json_schema"] is not None:
            body["response_format"] = openai.response_format(body["json_schema"])
        for field in thinking.FIELDS:  # An app may read `reasoning` as another API has it.
            if body.get(field) in thinking.LEFT_TO_THE_MODEL:
                body.pop(field, None)
        body |= translation.take_template_arguments()
        return body | openai.logprobs_keys(body["n_probs"], form)


class AppRoute(ServerKind):
    """One API's route in an app. It carries the fields that both the API and the app have."""

    def __init__(self, app: ServerKind, api: WireApi) -> None:
        self.name = app.name
        self.tool = Tool(title=api.title, keys=api.field_keys)
        self.apis = {"chat": api, "text": api}
        # The app may have stored conversations, files and tools, which our server lacks.
        self.other_keys = replace(app.other_keys, as_they_came=(), unlisted="its own")
        self._app = app
        self._api = api

    def tool_for(self, fields: FieldTable) -> Tool:
        apps = self._app.tool_for(fields)
        lacking = {field: apps.why_not(field) for field in self.tool.keys.keys() - apps.keys.keys()}
        tool = self.tool.lacking(lacking)
        return replace(
            tool,
            keys={**tool.keys, **{name: name for name in fields.added}},
            ranges={**tool.ranges, **apps.ranges},
        )

    def assumed(self, fields: FieldTable, model_defaults: bool) -> ServerSettings:
        apps = self._app.assumed(fields, model_defaults)
        tool = self.tool_for(fields)
        hidden = super().assumed(fields, model_defaults).hidden & apps.hidden
        settings = neutral_settings(tool, fields, hidden - {"n_ctx"})
        return replace(settings, off_unless_named=apps.off_unless_named)

    def spell(self, translation: Translation, form: Form) -> Json:
        added = translation.resolution.fields.added
        hosts = {name: translation.values.pop(name) for name in added if name in translation.values}
        translation.fit()
        return self._api.spell(thaw(self.values_to_send(translation))) | dict(thaw(hosts))

    def values_to_send(self, translation: Translation) -> dict[str, Any]:
        """Return the values that ask for something, since these APIs have no word for the rest."""
        values = translation.values.items()
        return {field: value for field, value in values if value not in (None, (), -1)}


class _ResponsesRoute(AppRoute):
    def __init__(self, app: ServerKind, api: WireApi) -> None:
        super().__init__(app, api)
        self.tool = replace(self.tool, ranges={"n_probs": (0, 20)})
        self.other_keys = replace(self.other_keys, as_they_came=("json_schema",))

    def values_to_send(self, translation: Translation) -> dict[str, Any]:
        values = super().values_to_send(translation)
        if values.get("reasoning") == "on" and "reasoning_effort" not in values:
            translation.gap("reasoning", f"{self.tool.title} has no switch; set reasoning_effort")
        return values


class _MessagesRoute(AppRoute):
    def values_to_send(self, translation: Translation) -> dict[str, Any]:
        values = super().values_to_send(translation)
        if values.get("reasoning_budget") and "reasoning" not in values:
            translation.replaced["reasoning"] = "on"
            translation.gap("reasoning", f"{self.tool.title} has a budget only when it is on")
        if "reasoning" in translation.resolution.asked:
            values.setdefault("reasoning", "auto")
        return values


class _OllamaRoute(AppRoute):
    def __init__(self, app: ServerKind, api: WireApi) -> None:
        super().__init__(app, api)
        self.tool = replace(OLLAMA.at(None), title=api.title, defaults={}, order=())

    def tool_for(self, fields: FieldTable) -> Tool:
        """An app with this route sizes its context by the request, whatever its kind."""
        tool = super().tool_for(fields)
        return replace(tool, keys={**tool.keys, "n_ctx": ollama.OPTIONS["n_ctx"]})

    def values_to_send(self, translation: Translation) -> dict[str, Any]:
        return translation.values


APP_ROUTES: dict[WireApi, type[AppRoute]] = {
    responses.RESPONSES: _ResponsesRoute,
    anthropic.MESSAGES: _MessagesRoute,
    ollama.CHAT: _OllamaRoute,
    ollama.GENERATE: _OllamaRoute,
}
"""An app of any kind gets a request of these APIs in that API's own spelling."""

PROVIDES = (PlainApp(),)
