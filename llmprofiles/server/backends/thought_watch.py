"""Tells when an upstream's reply ran out of tokens inside its thinking."""

from llmprofiles.core.content import Json
from llmprofiles.core.events import Delta, End, Event
from llmprofiles.settings.thinking import CUT_SHORT, thought_of


class ThoughtWatch:
    """Follows the events of one reply."""

    def __init__(self) -> None:
        self._has_answered = False
        self._has_thought = False

    def passing(self, event: Event) -> Event:
        """Return the event, with the notice if it ends a reply that only thought."""
        if isinstance(event, Delta):
            self._has_answered |= bool(event.text.strip() or event.tool_calls)
            self._has_thought |= bool(event.thinking)
        if isinstance(event, End) and self._is_cut(event.finish_reason):
            return event._replace(notices=(*event.notices, CUT_SHORT))
        return event

    def ends_in_thinking(self, reply: Json) -> bool:
        """Take in a chat's whole reply or one event of it, as it is relayed."""
        choices = reply.get("choices")
        if self._has_answered or not isinstance(choices, list):
            return False
        choices = [choice for choice in choices if isinstance(choice, dict)]
        for choice in choices:
            message = choice.get("message") or choice.get("delta")
            if isinstance(message, dict):
                text = str(message.get("content") or "")
                self._has_answered |= bool(text.strip() or message.get("tool_calls"))
                self._has_thought |= bool(thought_of(message))
        return any(self._is_cut(choice.get("finish_reason")) for choice in choices)

    def _is_cut(self, finish_reason: object) -> bool:
        return finish_reason == "length" and self._has_thought and not self._has_answered
