"""Where a profile applies when several reach it, and which file a name means."""

import json
import re

import pytest
from starlette.testclient import TestClient

from llmprofiles import Resolver
from llmprofiles.asgi import SamplingMiddleware


def resolve(*profiles, env=None, request=None):
    return Resolver.load(list(profiles), env=env or {}).resolve(request)


def codes(result):
    return [notice.code for notice in result.notices]


@pytest.fixture
def bot(write):
    write("bot.yaml", "extends: precise\ntemperature: 0.1\n")


@pytest.mark.parametrize(
    ("profiles", "temperature"),
    [
        (["bot.yaml", "json"], 0.1),
        (["json", "bot.yaml"], 0.1),
        (["bot.yaml", "precise"], 0.3),
        (["bot.yaml", "precise", "json"], 0.3),
        (["bot.yaml", "creative", "bot.yaml"], 0.1),
        (["precise", "creative", "json"], 1.2),
    ],
)
def test_a_base_applies_once_unless_it_is_named_outright(bot, profiles, temperature):
    assert resolve(*profiles).config.temperature == temperature


def test_a_shared_base_lies_below_every_entry_of_extends(write):
    write("base.yaml", "temperature: 0.7\nn_ctx: 4096\nlimits: {top_k: {max: 50}}")
    write("model.yaml", "extends: base\nn_ctx: 6144")
    write("task.yaml", "extends: base\ntemperature: 0.2")
    write("prod.yaml", "extends: base")
    write("all.yaml", "extends: [model, task, prod]")
    result = resolve("all.yaml", request={"top_k": 99})
    assert result.runtime.n_ctx == 6144
    assert result.config.temperature == 0.2
    assert result.config.top_k == 50


def test_a_base_listed_after_its_child_loses_with_a_notice(bot, write):
    write("both.yaml", "extends: [bot, precise]")
    result = resolve("both.yaml")
    assert result.config.temperature == 0.1
    assert codes(result) == ["base_listed_late"]


def test_the_blocks_of_a_shared_base_stay_below_its_children(write):
    write("mine.yaml", "extends: qwen3-hybrid\ntemperature: 0.1")
    assert resolve("mine.yaml", "qwen3").config.temperature == 0.1


def test_a_profile_that_a_block_names_applies_in_the_block(bot, write):
    write("team.yaml", "extends: bot\nwhen:\n- {if: {reasoning: off}, then: {extends: precise}}")
    write("child.yaml", "extends: team")
    for name in ("team.yaml", "child.yaml"):
        assert resolve(name).config.temperature == 0.1
        assert resolve(name, request={"reasoning": "off"}).config.temperature == 0.3


def test_a_block_does_not_bring_back_the_base_of_what_it_names(bot, write):
    write("team.yaml", "extends: bot\nwhen:\n- {if: {reasoning: off}, then: {extends: json}}")
    config = resolve("team.yaml", request={"reasoning": "off"}).config
    assert config.json_schema == {"type": "object"}
    assert config.temperature == 0.1


def test_a_later_profile_does_not_lay_its_base_over_a_block(llmprof, write):
    write("mine.yaml", "extends: neutral\nrepeat_penalty: 1.1")
    llmprof("export", "-p", "auto", "-p", "mine.yaml", "--to", "profile", "-o", "flat.yaml")
    for profiles in (["auto", "mine.yaml"], ["flat.yaml"]):
        gemma = resolve(*profiles, request={"model": "gemma3:4b"}).config
        assert (gemma.top_k, gemma.repeat_penalty) == (64, 1.1)
        assert resolve(*profiles, request={"model": "unknown"}).config.top_k == 0


@pytest.mark.parametrize("offer", ["json", "child.yaml"])
def test_an_offered_profile_does_not_lay_its_base_over_the_servers(bot, write, offer):
    write("child.yaml", "extends: bot")

    async def app(scope, receive, send):
        body = (await receive())["body"]
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": body})

    client = TestClient(
        SamplingMiddleware(app, profile="bot.yaml", offer={"picked": offer}, env={})
    )
    body = {"profile": "picked", "messages": [{"role": "user", "content": "Hi"}]}
    reply = client.post("/v1/chat/completions", json=body)
    assert json.loads(reply.content)["temperature"] == 0.1


def test_a_base_shared_by_a_servers_file_and_a_flag_applies_once(bot, write, llmprof):
    write("server.yaml", "upstream: http://127.0.0.1:9\nupstream_kind: openai\nprofile: bot")
    result = llmprof("serve", "--check", "--config", "server.yaml", "--profile", "json")
    assert re.search(r"temperature +0\.1", result.stdout)


@pytest.mark.parametrize("rival", ["profiles", "listed", ".config/llmprofiles/profiles"])
def test_extends_takes_the_file_beside_it_and_tells_of_the_other(write, rival):
    write("etc/bot.yaml", "extends: base")
    write("etc/base.yaml", "limits: {n_predict: {max: 4}}")
    write(f"{rival}/base.yaml", "temperature: 1.4")
    result = resolve("etc/bot.yaml", env={"LLMPROF_PATH": "listed"}, request={"max_tokens": 500})
    assert result.config.n_predict == 4
    assert result.config.temperature == 0.8
    assert "hides_profile" in codes(result)


def test_a_sibling_beats_a_bundled_profile_in_a_block_too(write):
    write("tasks/review.yaml", "when:\n- {if: {reasoning: auto}, then: {extends: code}}")
    write("tasks/code.yaml", "temperature: 0.11")
    result = resolve("tasks/review.yaml")
    assert result.config.temperature == 0.11
    assert codes(result) == ["hides_profile"]


def test_a_name_that_hides_a_profile_is_quiet_only_if_it_extends_it(write):
    write("profiles/precise.yaml", "top_k: 5")
    assert codes(resolve("precise")) == ["hides_profile"]
    assert codes(resolve("profiles/precise.yaml")) == []
    write("profiles/precise.yaml", "extends: precise\ntop_k: 5")
    assert codes(resolve("precise")) == []


def test_a_bundled_profile_builds_on_its_own_siblings(write):
    write("profiles/precise.yaml", "temperature: 1.4")
    assert resolve("json").config.temperature == 0.3


def test_profiles_of_one_name_each_extend_the_next(write):
    write("profiles/creative.yaml", "extends: creative\nseed: 1")
    write(".config/llmprofiles/profiles/creative.yaml", "extends: creative\nmin_p: 0.2")
    config = resolve("creative").config
    assert (config.seed, config.min_p, config.temperature) == (1, 0.2, 1.2)


@pytest.mark.parametrize(("tag", "temperature"), [("30b-a3b", 0.6), ("4b", 0.6), ("8b", 0.7)])
def test_auto_knows_the_tags_of_models_that_always_think(folder, tag, temperature):
    result = resolve("auto", request={"model": f"qwen3:{tag}", "reasoning": "off"})
    assert result.config.temperature == temperature
