import json
from typing import NamedTuple

import pytest

from llmprofiles import Resolver
from llmprofiles.tools.common.translation import Translation
from llmprofiles.tools.registry import SERVERS
from tests.fields import SAMPLING


@pytest.fixture
def export(llmprof, write):
    """Export a profile that holds `values`. The result is that of the command."""

    def export(target, *args, **values):
        write("source.json", json.dumps({"version": 1, **values}))
        result = llmprof("export", "--to", target, "--profile", "source.json", *args)
        assert result.exit_code == 0, result.stderr
        return result

    return export


class Spelt(NamedTuple):
    values: dict
    gaps: tuple


def spelt(kind, settings, fields=SAMPLING, form="chat"):
    """The keys of a request to a kind of server, for those `fields` of these settings."""
    resolution, server = Resolver.load(env={}, cli=settings).resolve(), SERVERS[kind]
    values = {field: value for field, value in resolution.config if field in fields}
    translation = Translation(server.tool, resolution, values, shifts=True)
    return Spelt(server.spell(translation, form), tuple(translation.gaps))
