"""What the tests of exports share."""

import json
from dataclasses import dataclass

import pytest

from llmprofiles import Resolver
from llmprofiles.tools.common.translation import Translation
from llmprofiles.tools.registry import SERVERS
from tests.fields import SAMPLING


@pytest.fixture
def export(llmprof, write):
    """Export a profile that holds `values`, and return the command's result."""

    def export(target, *args, **values):
        write("source.json", json.dumps({"version": 1, **values}))
        result = llmprof("export", "--to", target, "--profile", "source.json", *args)
        assert result.exit_code == 0, result.stderr
        return result

    return export


def fields_with(result, *codes):
    """Return the field of each notice with one of these codes, in order."""
    return [notice.field for notice in result.notices if notice.code in codes]


@dataclass(frozen=True, kw_only=True)
class SpeltRequest:
    """The settings of a request as one kind of server spells them."""

    body: dict
    lost: set
    """These fields did not carry over."""


def spell_request(kind, settings, fields=SAMPLING, form="chat"):
    """Resolve `settings`, and spell those of them that are in `fields` for a kind of server."""
    resolution = Resolver.load(env={}, cli=settings).resolve()
    server = SERVERS[kind]
    values = {field: value for field, value in resolution.config if field in fields}
    translation = Translation(server.tool, resolution, values, shifts=True)
    body = server.spell(translation, form)
    return SpeltRequest(body=body, lost={gap.field for gap in translation.gaps})
