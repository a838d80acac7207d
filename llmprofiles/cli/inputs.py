"""What a command was given for the layers, before any of it is read."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from llmprofiles.base.origin import Origin
from llmprofiles.core.layer import Stack
from llmprofiles.parsing.json_file import load_json
from llmprofiles.parsing.text import MIB, Text, read_argument
from llmprofiles.resolver import Resolver
from llmprofiles.settings.fields import FieldTable
from llmprofiles.sources.environment import Environment
from llmprofiles.sources.flags import Flags, typed_layer
from llmprofiles.sources.stack import load_stack

_MAX_REQUEST_BYTES = 16 * MIB


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """These are the options that every resolving command shares, as they were typed."""

    fields: FieldTable
    env_prefix: str
    profiles: tuple[str, ...]
    flags: Flags
    env_file: Path | None
    on_limit: str | None
    model_defaults: bool
    request_argument: str | None = None
    """This is the text of `--request`: JSON, the name of a file, or `-`."""
    assumed_model: str | None = None
    """Blocks go by this model if nobody names one."""

    def environment(self) -> Environment:
        """Read the variables of the process and of the env file."""
        return Environment(file=self.env_file, fields=self.fields, prefix=self.env_prefix)

    def stack(self, *, read_model_file: bool = True, read_default_model: bool = True) -> Stack:
        """Read every layer below the request. Raises `ConfigError`.

        The default model brings only its chat template, so most commands need not read it.
        """
        stack = load_stack(
            self.profiles,
            self.environment(),
            partial(typed_layer, self.flags),
            self.on_limit,
            model_defaults=self.model_defaults,
            read_model_file=read_model_file,
            read_default_model=read_default_model,
        )
        return stack._replace(assumed_model=self.assumed_model)

    def resolver(self) -> Resolver:
        return Resolver(self.stack())

    def request(self) -> Any:
        """Read the body that `--request` gives, if any. Standard input can be read only once."""
        argument = self.request_argument
        if argument is None:
            return None
        if argument.lstrip().startswith(("{", "[")):
            return load_json(Text("--request", argument))
        origin = Origin("cli", "--request")
        return load_json(read_argument(argument, "request", origin, limit=_MAX_REQUEST_BYTES))
