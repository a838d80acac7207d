"""What the person has done outlasts a reload and Back, whatever state the browser's store is in."""

import json

import pytest
from playwright.sync_api import expect

FILL_THE_STORE = """room => {
    sessionStorage.setItem("room", "x".repeat(room));
    for (let size = 1 << 22, n = 0; size >= 1; n++) {
        try { sessionStorage.setItem(n, "x".repeat(size)) } catch { size >>= 1 }
    }
    sessionStorage.removeItem("room");
}"""


def reload_with(app, **items):
    """Each text takes the place of a kept part, after the page has saved for the last time."""
    calls = (f"sessionStorage.setItem('llmprof-{k} /', {json.dumps(v)});" for k, v in items.items())
    app.page.add_init_script("".join(calls))
    app.page.reload()
    app.ready()


def kept(value, version=1):
    return json.dumps({"version": version, "value": value})


@pytest.mark.parametrize("way", ["reload", "back"])
def test_the_prompt_the_profile_the_changes_and_the_replies_come_back(app, server, way):
    app.labelled("Profile").select_option("open")
    app.labelled("Prompt").fill("Name a fruit.")
    app.labelled("Reply starts with").fill("One is")
    app.set(temperature=1.3, stop="a\\nb\n###", n_probs=2, n_predict=3)
    app.labelled("run xtc").uncheck()
    app.expect_stages("model", "top_k 60", "min_p 0.08", "temperature 1.3")
    app.page.locator("#chart .token").first.click()
    app.generate()
    app.generate()
    app.set(top_p="1,5")
    start, replies = app.labelled("Reply starts with").input_value(), app.replies.all_inner_texts()
    rivals = app.page.locator(".weighed").first.get_attribute("title")

    if way == "reload":
        app.page.reload()
    else:
        app.page.goto(f"{server.url}/health")
        app.page.go_back()

    expect(app.row("top_p").get_by_role("alert")).to_contain_text('"1,5"')
    expect(app.labelled("Profile")).to_have_value("open")
    expect(app.labelled("Prompt")).to_have_value("Name a fruit.")
    expect(app.labelled("Reply starts with")).to_have_value(start)
    expect(app.box("stop")).to_have_value("a\\nb\n###")
    expect(app.button("Reset 6 changes")).to_be_visible()
    assert app.replies.all_inner_texts() == replies
    assert app.page.locator(".weighed").first.get_attribute("title") == rivals
    app.button("Reset top_p").click()
    app.expect_stages("model", "top_k 60", "min_p 0.08", "temperature 1.3")
    app.button("Take back a token").click()
    expect(app.labelled("Reply starts with")).to_have_value("One is")


def test_a_reload_keeps_a_raw_prompt_and_the_text_of_a_reply_that_it_cuts_off(app):
    app.labelled("Raw text, with no chat template").check()
    so_far = app.generate_endlessly().locator(".text").text_content()
    app.page.reload()
    expect(app.replies.get_by_role("status")).to_contain_text("Stopped")
    assert app.replies.locator(".text").text_content().startswith(so_far)
    expect(app.labelled("Raw text, with no chat template")).to_be_checked()
    expect(app.button("Generate")).to_be_visible()


def test_a_reload_keeps_the_model_and_another_tab_starts_afresh(visit, gateway):
    app = visit(gateway.url).ready()
    app.labelled("Model").select_option("two")
    app.page.reload()
    expect(app.labelled("Model")).to_have_value("two")
    other = app.page.context.new_page()
    other.goto(gateway.url)
    expect(other.get_by_label("Model", exact=True)).to_have_value("one")


def test_failed_attempts_push_no_good_reply_out(visit, gateway):
    app = visit(gateway.url).ready()
    numbers = app.replies.locator("b")
    for _ in range(5):
        app.generate()
    app.set(top_p="bad")
    for _ in range(3):
        expect(app.attempt().get_by_role("status")).to_have_text("Failed")
    expect(numbers).to_have_text([f"Reply {n}" for n in (8, 5, 4, 3, 2, 1)])
    app.set(top_p="")
    app.generate()
    expect(numbers).to_have_text([f"Reply {n}" for n in (9, 5, 4, 3, 2)])


def test_a_part_that_is_corrupt_or_of_another_version_is_named_and_the_rest_stays(visit, gateway):
    app = visit(gateway.url).ready()
    app.set(top_p=0.5)
    picks = kept({"profile": "pinned", "model": ""}, version=0)
    reload_with(app, prompt='{"version": 1, "val', picks=picks, replies=kept([{"number": 1}, None]))
    for part in ("the prompt", "the profile and the model", "the replies"):
        expect(app.page.locator("#message")).to_contain_text(f"had kept of {part}.")
    expect(app.box("top_p")).to_have_value("0.5")
    expect(app.labelled("Profile")).to_have_value("")
    assert app.generate() == "hi"


def test_kept_work_that_the_server_no_longer_takes_is_named(app):
    changes = {"gone": 1, "stop": 7, "samplers": {}, "repeat_penalty": 2, "top_p": 0.5}
    reload_with(app, changes=kept(changes), picks=kept({"profile": "old", "model": "older"}))
    for words in ("kept: gone, stop, samplers.", "undone: repeat_penalty", '"old"', '"older"'):
        expect(app.page.locator("#message")).to_contain_text(words)
    app.generate()
    assert app.sent("/v1/chat/completions") == {"top_p": 0.5}


def test_a_full_store_gives_up_the_oldest_replies_first_and_says_so(visit, gateway, stub):
    stub.chat_events = [{"choices": [{"delta": {"content": "word " * 2000}}]}, "[DONE]"]
    app = visit(gateway.url).ready()
    app.page.evaluate(FILL_THE_STORE, 16_000)
    app.generate()
    app.set(top_p=0.5)
    app.generate()
    expect(app.page.locator("#unkept")).to_contain_text("would lose: the oldest of the replies.")
    expect(app.replies).to_have_count(2)
    app.page.reload()
    expect(app.replies.locator("b")).to_have_text(["Reply 2"])
    expect(app.box("top_p")).to_have_value("0.5")


def test_the_page_works_where_storage_is_forbidden_and_says_what_a_reload_loses(visit, gateway):
    app = visit(gateway.url)
    forbid = "Object.defineProperty(window, 'sessionStorage', {get() { throw new Error('no') }})"
    app.page.add_init_script(forbid)
    app.page.reload()
    assert app.ready().generate() == "hi"
    expect(app.page.locator("#unkept")).to_contain_text("your changes; the prompt; the replies.")
