"""`sampling_options` gives any click command the flags of `llmprof`."""

from collections.abc import Callable

import click

from llmprofiles.base.errors import ConfigError
from llmprofiles.base.variables import PREFIX
from llmprofiles.cli.inputs import Inputs
from llmprofiles.cli.options import Decorated, settings_options
from llmprofiles.cli.output import print_error, print_notices
from llmprofiles.resolver import Resolver
from llmprofiles.settings.config import SamplingConfig
from llmprofiles.settings.fields import fields_of

__all__ = ["sampling_options"]


def sampling_options(
    config: type[SamplingConfig] = SamplingConfig, env_prefix: str = PREFIX
) -> Callable[[Decorated], Decorated]:
    """Decorate a click command, or its function, which then gets the argument `resolver`.

    Bad settings end the command with a message, and notices go to stderr. The command's own
    options win a clash of names.
    """
    return settings_options(
        fields_of(config), env_prefix, argument="resolver", convert=_load_or_exit
    )


def _load_or_exit(inputs: Inputs) -> Resolver:
    try:
        resolver = inputs.resolver()
    except ConfigError as error:
        print_error(error)
        click.get_current_context().exit(2)
    print_notices(resolver.resolve().notices)
    return resolver
