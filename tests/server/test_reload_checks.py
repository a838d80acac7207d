"""What a reload checks again, and what it does with an edit that comes meanwhile."""

import weakref

from llmprofiles.base.origin import Origin
from llmprofiles.core.blocks import Blocks
from llmprofiles.core.layer import Layer, Setting, Stack
from llmprofiles.server.backend import Backend
from llmprofiles.server.config import ApiKey, AppConfig, ModelConfig, ServerConfig, key_digest
from llmprofiles.server.reload import ConfigWatcher
from llmprofiles.server.router import Router
from llmprofiles.settings.fields import fields_of

APP = AppConfig(name="here")


class Recorder(Backend):
    """Records the `top_k` and the `seed` of each config that it is asked to check."""

    def __init__(self):
        self.checked = []

    def check(self, stack):
        config = Blocks(stack).base.config
        self.checked.append((config.top_k, config.seed))


def team(seeds_by_key, line=1, path=None):
    """Return a config with two models that set `top_k`, and with keys that set `seed`."""
    origin = Origin("profile", f"team.yaml:{line}")
    models = {}
    for top_k in (1, 2):
        layer = Layer(settings={"top_k": Setting(top_k, origin)})
        models[f"m{top_k}"] = ModelConfig(name=f"m{top_k}", backends=(APP,), layers=(layer,))
    keys = {}
    for name, seed in seeds_by_key.items():
        layer = Layer(settings={"seed": Setting(seed, origin)})
        keys[key_digest(name.encode())] = ApiKey(name=name, layers=(layer,))
    base = Stack(fields=fields_of())
    return ServerConfig(base=base, backends=(APP,), models=models, keys=keys, path=path)


def test_a_reload_checks_only_the_pairs_whose_content_is_new():
    recorder = Recorder()
    first = Router(team({"a": 5, "b": 5, "c": 6}), lambda *_: recorder)
    assert recorder.checked.count((1, 5)) == 1
    assert recorder.checked.count((2, 6)) == 1

    recorder.checked.clear()
    config = team({"b": 5, "c": 7}, line=2)
    second = Router(config, lambda *_: recorder, first)
    assert recorder.checked == [(1, 7), (2, 7)]
    assert second.find_key(b"a") is None
    profile = second.served(config.models["m1"], second.find_key(b"b"))
    assert Blocks(profile.stack).base.origin("seed").source == "team.yaml:2"


def test_edits_that_come_faster_than_the_checks_still_take_effect(write):
    path = write("seed", "5")

    def load():
        return team({"a": int(path.read_text())}, path=path)

    def build_while_the_file_is_edited(config, earlier):
        if earlier is not None:
            path.write_text(path.read_text() + "0")
        (key,) = config.keys.values()
        return key.layers[0].settings["seed"].value

    watcher = ConfigWatcher(load, build_while_the_file_is_edited, load())
    path.write_text("6")
    watcher.check()
    assert (watcher.version, watcher.current) == (2, 6)
    watcher.check()
    assert (watcher.version, watcher.current) == (3, 60)


def test_a_replaced_router_is_freed_without_waiting_for_a_collection():
    first = Router(team({"a": 5}), lambda *_: Recorder())
    second = Router(team({"a": 6}), lambda *_: Recorder(), first)
    reference = weakref.ref(first)
    del first
    assert (reference(), second.version) == (None, 2)
