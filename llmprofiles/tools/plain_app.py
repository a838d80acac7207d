"""An app behind the middleware that is no known server. It gets every field."""

from llmprofiles.core.content import Form, Json
from llmprofiles.settings import thinking
from llmprofiles.settings.fields import FieldTable
from llmprofiles.tools.common.openai_compatible import OpenAICompatible, logprobs, response_format
from llmprofiles.tools.common.tool import Tool
from llmprofiles.tools.common.translation import Translation


class PlainApp(OpenAICompatible):
    name, tool = "plain", Tool("the app", {})
    can_be_upstream = hides_settings = False
    keeps_thinking_keys = True
    has_keys_of_its_own = True

    def tool_for(self, fields: FieldTable) -> Tool:
        return self.tool._replace(keys={field: field for field in fields.sampling})

    def spell(self, translation: Translation, form: Form) -> Json:
        """Every field under its own name, and also under OpenAI's where that differs."""
        body: Json = dict.fromkeys(("grammar", "json_schema")) | translation.values
        body["max_tokens"] = body["n_predict"] if body["n_predict"] >= 0 else None
        if body["json_schema"] is not None:
            body["response_format"] = response_format(body["json_schema"])
        for field in thinking.FIELDS:  # An app may read `reasoning` as another API has it.
            if body.get(field) in thinking.LEFT_TO_THE_MODEL:
                body.pop(field, None)
        return body | translation.take_template_arguments() | logprobs(body["n_probs"], form)


PROVIDES = (PlainApp(),)
