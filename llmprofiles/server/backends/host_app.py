"""The middleware's destination: the app that it wraps."""

from llmprofiles.base.errors import HTTPError, quote
from llmprofiles.core.conditions import last_part
from llmprofiles.core.content import Form, Json
from llmprofiles.server.backends.backend import Destination, Located, Planners
from llmprofiles.server.backends.planner import ServerPlanner
from llmprofiles.server.backends.request_keys import UnknownKeys
from llmprofiles.server.calls import Call
from llmprofiles.server.router import Offer
from llmprofiles.tools.common.server import ServerKind


class HostApp(Destination):
    def __init__(self, server: ServerKind) -> None:
        self.name, self.server = server.name, server
        self._planner = Planners(lambda offer, _: self._new_planner(offer)).get

    def check(self, offer: Offer) -> None:
        self._new_planner(offer).check()

    async def locate(self, form: Form, body: Json, offer: Offer) -> Located:
        # The app loads its own model, so the client's word for it passes.
        asked = offer.asked_model(body)
        model = "" if body.get("model") == "" else asked or offer.model
        return Located(self._planner(offer), model, offer.name or asked or offer.shown_model or "")

    def _new_planner(self, offer: Offer) -> ServerPlanner:
        """What the model's file says stands for what the app does not tell."""
        assumed, model = self.server.assumed(offer.stack.fields, True), offer.stack.model
        settings = {**assumed.model.layer.settings, **model.layer.settings}
        stack = offer.stack._replace(
            model=model._replace(layer=model.layer._replace(settings=settings))
        )
        hidden = assumed.hidden - model.layer.settings.keys()
        unknown_keys = UnknownKeys(
            left_out="never" if self.server.has_keys_of_its_own else "under a limit",
            how_to_pass="pass_keys on the middleware lets it through",
        )
        theirs = assumed._replace(hidden=hidden)
        return ServerPlanner(offer.on(stack), self.server, theirs, unknown_keys)


def check_limits_by_model(call: Call) -> None:
    """Refuse a call on which the app could run a model without that model's limits.

    Only the app knows which model it runs, so the request's name for it is all there is to go by.
    """
    offer = call.offer
    if not offer.goes_by_model:
        return
    asked = last_part(offer.asked_model(call.body) or "")
    for layer in offer.stack.profiles:
        tests = [condition for condition in layer.when if condition.tests_model]
        if not (layer.limits and tests):
            continue
        place = tests[0].origin.short
        if not asked and not offer.model:
            message = f"no model is named, and limits go by the model ({place})"
            hint = 'send "model", or set model on the middleware'
            raise HTTPError(400, f"{message}; {hint}", "model", code="model_required")
        if not asked or not offer.model:
            continue
        # The blocks go by the operator's model, but the app is told the client's.
        fits_asked = all(test.fits_model(asked) for test in tests)
        fits_operators = all(test.fits_model(last_part(offer.model)) for test in tests)
        if fits_asked and not fits_operators:
            message = f"the model {quote(asked)} has limits of its own ({place})"
            reason = f"this server goes by {quote(offer.shown_model)}"
            hint = "name that model, or none"
            raise HTTPError(400, f"{message}, but {reason}; {hint}", "model", code="model_mismatch")
