"""`llmprof import`"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from llmprofiles.base.errors import LOSSES, ConfigError, Notice, Problem, printable
from llmprofiles.cli.output import print_notices
from llmprofiles.cli.repeats import NoticingCommand
from llmprofiles.cli.server_key import key_env_option, key_place, read_key
from llmprofiles.cli.writing import emit, is_stdout, output_options
from llmprofiles.core.layer import Layer, Setting
from llmprofiles.core.stack import Stack
from llmprofiles.parsing.text import read_argument
from llmprofiles.resolver import Resolver
from llmprofiles.settings.fields import fields_of
from llmprofiles.settings.model_ref import ModelRef
from llmprofiles.sources import detection
from llmprofiles.sources.detection import FORMATS
from llmprofiles.sources.environment import Environment
from llmprofiles.sources.profile_file import Profile
from llmprofiles.sources.profile_writer import profile_text
from llmprofiles.sources.profiles import LIVE_FORMAT, live_source, locate_profile, read_any
from llmprofiles.sources.search import Address, is_url, same_file, split_address
from llmprofiles.tools.common.source import Source


@click.command("import", cls=NoticingCommand)
@click.argument("file", type=click.Path(allow_dash=True, readable=False))
@click.option(
    "--from",
    "format",
    type=click.Choice(sorted(FORMATS), case_sensitive=False),
    help="The file's format.  [default: detected]",
)
@click.option("--strict", is_flag=True, help="Fails if a setting has to be left out.")
@key_env_option
@output_options
def command(
    file: str,
    format: str | None,
    strict: bool,
    key_env: str | None,
    output: Path | None,
    force: bool,
) -> None:
    """Turn another tool's preset into a profile.

    FILE#section picks one of several presets, and - reads standard input. The same files also
    work as they are, with --profile and in extends. A URL reads a running server's /props.
    """
    address = _address(file, format)
    if is_url(file):
        source = live_source(file, fields_of(), None, read_key(key_env), key_place(key_env))
    elif key_env:
        raise ConfigError(Problem("--key-env is for a server's URL", hint="leave it out"))
    elif address.name == "-":
        source = Source(read_argument("-", "preset"), fields_of())
    else:
        source = detection.open_source(Path(os.path.expanduser(address.name)), fields_of())
    profile = read_any(source, address)
    if source.path is not None:
        profile = _moved(profile, source.path, None if is_stdout(output) else output)
    layer = profile.layer
    extends = profile.extends
    format = address.format or detection.detect(source, address.section)
    losses = [notice for notice in layer.notices if notice.kind in LOSSES]
    if strict and losses:
        hint = "without --strict, the rest is imported"
        raise ConfigError(*(Problem(n.message, n.origin, n.field, hint) for n in losses))
    text = profile_text(
        source.fields,
        _values(layer),
        description=layer.description,
        limits=layer.limits,
        comment=_heading(source, format, address.section, losses),
        extends=[parent.value for parent in extends] or None,
        of=profile,
    )
    emit(text, output, force)
    print_notices([_already_ours(source)] if format is None else [])
    print_notices(
        layer.notices
        if extends
        else Resolver(Stack(source.fields, profiles=(layer,))).resolve().notices
    )


def _address(file: str, format: str | None) -> Address:
    if is_url(file):
        return Address(file, format or LIVE_FORMAT)
    address = split_address(file)
    if format and address.format not in (None, format):
        message = f"--from says {format}, but the file's prefix says {address.format}"
        raise ConfigError(Problem(message, hint="keep one of them"))
    return address._replace(format=format or address.format)


def _moved(profile: Profile, source: Path, output: Path | None) -> Profile:
    """Make a profile name the same files from `output` as it does from `source`."""
    settings = dict(profile.layer.settings)
    model = settings.get("model")
    if model and ModelRef.of(model.value).kind == "path":
        settings["model"] = model._replace(value=os.path.abspath(model.value))
    return Profile(
        layer=profile.layer._replace(settings=settings),
        extends=tuple(_moved_parent(parent, source, output) for parent in profile.extends),
        blocks=tuple((test, _moved(block, source, output)) for test, block in profile.blocks),
    )


def _moved_parent(parent: Setting, source: Path, output: Path | None) -> Setting:
    search = Environment().search()
    try:
        file = locate_profile(parent, search, fields_of(), source)
    except ConfigError:
        return parent  # It leads nowhere, and whoever uses the profile is told so.
    # Standard output is most often sent to a file in the working folder.
    with suppress(ConfigError):
        if same_file(file, locate_profile(parent, search, fields_of(), output or Path("-"))):
            return parent
    address = split_address(parent.value, source.parent)
    return parent._replace(value=address.spelt_with(os.path.abspath(file)))


def _values(layer: Layer) -> dict[str, Any]:
    """All but the boxes that a tool saved untouched, and that hold our own default."""
    return {
        field: value
        for field, (value, origin) in layer.settings.items()
        if not origin.implied or value != fields_of().defaults[field]
    }


def _heading(source: Source, format: str | None, section: str | None, losses: list[Notice]) -> str:
    name = source.text.name
    if not is_url(name):
        name = os.path.basename(name) + (f"#{section}" if section else "")
    lines = [f"Imported from {name}" + (f" (format {format})." if format else ".")]
    return "\n".join(printable(line) for line in lines + [notice.message for notice in losses])


def _already_ours(source: Source) -> Notice:
    origin = source.origin
    if not source.first_line:
        return Notice("unset", None, f"{origin.short} is empty, so it sets nothing", origin)
    message = (
        f"{origin.short} is read as a profile of llmprofiles; if it is text-generation-webui's, "
        "add --from textgen, which brings that tool's defaults"
    )
    return Notice("info", None, message, origin)
