import json

import pytest


@pytest.fixture
def export(llmprof, write):
    """Export a profile that holds `values`. The result is that of the command."""

    def export(target, *args, **values):
        write("source.json", json.dumps({"version": 1, **values}))
        result = llmprof("export", "--to", target, "--profile", "source.json", *args)
        assert result.exit_code == 0, result.stderr
        return result

    return export
