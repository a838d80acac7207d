"""The whole server but for its socket, for tests whose subject is not the process."""

from contextlib import contextmanager

from starlette.testclient import TestClient

from llmprofiles.base.origin import Origin
from llmprofiles.core.layer import Setting
from llmprofiles.server.load_setup import Given, load_setup
from llmprofiles.server.start import open_app


@contextmanager
def serve_file(config, env_file=None):
    """Yield a client of what `llmprof serve --config` serves. It reloads as that does."""
    given = Given(config=Setting(str(config), Origin("cli", "--config")), env_file=env_file)
    with (
        open_app(given, load_setup(given)) as app,
        TestClient(app, base_url="http://localhost") as client,
    ):
        yield client


def bearer(key):
    return {"Authorization": f"Bearer {key}"}
