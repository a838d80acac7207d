"""Nobody's text becomes markup, on the page or in the report."""

import json

from playwright.sync_api import expect

from tests.server.playground.browser import HOSTILE

ECHO = f"root ::= {json.dumps(HOSTILE)}"


def assert_inert(page):
    expect(page.locator("body script, body img[onerror]")).to_have_count(0)
    assert page.evaluate("window.hacked") is None


def test_script_in_a_prompt_an_output_or_a_description_stays_text(visit, server):
    # Without its policy, so that the page's own care is what passes the test.
    app = visit(server.url, bypass_csp=True).ready()
    app.page.get_by_label("Profile").select_option("hostile")
    expect(app.page.locator("#description")).to_have_text(HOSTILE)
    expect(app.box("stop")).to_have_value(HOSTILE + "!")
    app.page.get_by_label("Raw text").check()
    app.page.get_by_label("Prompt", exact=True).fill(HOSTILE)
    app.set(top_p="<img src=x onerror=hacked=1>")
    expect(app.row("top_p").get_by_role("alert")).to_contain_text("<img src=x onerror=hacked=1>")
    app.set(top_p="", grammar=ECHO, n_predict=80)
    assert app.generate() == HOSTILE
    expect(app.page.locator("#replies .start")).to_have_text(HOSTILE)
    assert_inert(app.page)
    app.page.reload()
    expect(app.replies.locator(".words")).to_have_text(HOSTILE * 2)
    expect(app.replies.locator(".used")).to_contain_text("<script>")
    assert_inert(app.page)


def test_the_policy_refuses_markup_and_the_page_loads_only_its_own_files(app, server):
    expect(app.page.locator("#chart table")).to_be_visible()
    assert all(request.url.startswith(f"{server.url}/") for request in app.requests)
    attempt = "text => { try { document.body.innerHTML = text } catch (e) { return e.message } }"
    assert "TrustedHTML" in app.page.evaluate(attempt, HOSTILE)
    assert_inert(app.page)
    app.faults.clear()


def test_script_stays_text_in_the_compare_report(visit, llmprof, write, model):
    name = "<img src=x onerror=hacked=1>.yaml"
    write(name, f"description: {json.dumps(HOSTILE)}\ngrammar: {json.dumps(ECHO)}\n")
    write("short.yaml", "n_predict: 2\nstop: <script>hacked=1</script>\n")
    prompt = write("prompt.txt", HOSTILE)
    report = prompt.with_name("report.html")
    contenders = ("--with", name, "--with", "short.yaml")
    done = llmprof(
        "compare", prompt, *contenders, "--raw", "--seeds=1", "--html", report, "-m", model, "-t", 1
    )
    assert done.exit_code == 0, done.stderr
    opened = visit(report.as_uri(), bypass_csp=True)
    page = opened.page
    expect(page.locator("blockquote")).to_have_text(HOSTILE)
    expect(page.get_by_role("cell", name=HOSTILE, exact=True)).to_be_visible()
    expect(page.get_by_role("columnheader", name=name)).to_be_visible()
    assert_inert(page)
    assert [request.url for request in opened.requests] == [report.as_uri()]
