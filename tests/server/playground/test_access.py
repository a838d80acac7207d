"""By keyboard, on a phone, and in light and dark."""

import pytest
from playwright.sync_api import expect

from tests.server.playground.browser import PHONE

# The contrast of each visible text with what lies behind it, as WCAG defines it.
CONTRASTS = """() => {
    const channels = (colour) => colour.match(/[\\d.]+/g).map(Number);
    const linear = (c) => (c <= 10 ? c / 3294.6 : ((c / 255 + 0.055) / 1.055) ** 2.4);
    const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b);
    const behind = (node) => {
        const colour = channels(getComputedStyle(node).backgroundColor);
        return colour[3] === 0 ? behind(node.parentElement) : light(colour);
    };
    const hasText = (node) => [...node.childNodes].some((c) => c.data?.trim());
    const nodes = [...document.querySelectorAll("body *")];
    const ratios = nodes.filter((n) => hasText(n) && n.checkVisibility()).map((node) => {
        const pair = [light(channels(getComputedStyle(node).color)), behind(node)];
        return [node.textContent, (Math.max(...pair) + 0.05) / (Math.min(...pair) + 0.05)];
    });
    return {page: behind(document.body), ratios};
}"""


def tab_to(app, target):
    for _ in range(100):
        app.page.keyboard.press("Tab")
        if target.evaluate("node => node === document.activeElement"):
            assert target.evaluate("node => getComputedStyle(node).outlineStyle") != "none"
            return
    pytest.fail(f"Tab never reaches {target}")


def test_the_keyboard_alone_tunes_reorders_generates_and_stops(app):
    keys = app.page.keyboard
    tab_to(app, app.page.get_by_role("link", name="Skip to the settings"))
    keys.press("Enter")
    tab_to(app, app.slider("temperature"))
    keys.press("ArrowRight")
    keys.press("ArrowRight")
    expect(app.box("temperature")).to_have_value("0.72")
    tab_to(app, app.button("Move min_p earlier"))
    keys.press("Enter")
    keys.press("Space")  # The focus follows the stage that moved.
    app.expect_stages("model", "top_k 40", "min_p 0.05", "top_p 0.95", "temperature 0.72")
    tab_to(app, app.box("n_predict"))
    keys.type("900")
    tab_to(app, app.page.get_by_role("button", name="1 more: ignore_eos"))
    keys.press("Enter")
    keys.press("Shift+Tab")
    keys.press("Space")
    expect(app.box("ignore_eos")).to_be_checked()
    keys.press("Control+Enter")
    expect(app.page.locator("#replies .text")).not_to_be_empty()
    keys.press("Escape")
    expect(app.page.locator("#replies").get_by_role("status")).to_have_text("Stopped")
    assert app.sent("/v1/chat/completions")["n_predict"] == 900


def test_every_control_has_a_name(app):
    for more in app.page.locator(".more:visible").all():
        more.click()
    tree = app.page.context.new_cdp_session(app.page).send("Accessibility.getFullAXTree")["nodes"]
    roles = {"button", "checkbox", "combobox", "searchbox", "slider", "textbox"}
    controls = [node for node in tree if node.get("role", {}).get("value") in roles]
    assert len(controls) > 100
    assert [node for node in controls if not node["name"]["value"]] == []


def test_on_a_phone_nothing_overflows_and_a_sliders_effect_stays_in_sight(visit, server):
    app = visit(server.url, **PHONE).ready()
    expect(app.page.locator("#chart .stage")).to_have_count(5)
    for area in ("html", "#chart", "#settings"):
        assert app.page.locator(area).evaluate("node => node.scrollWidth <= node.clientWidth"), area
    assert app.page.evaluate("innerWidth") == PHONE["viewport"]["width"]
    slider = app.slider("min_p")
    slider.tap(position={"x": slider.bounding_box()["width"] - 2, "y": 15})
    expect(app.page.locator("#strip")).to_contain_text("1 token can come next")
    expect(app.page.locator("#strip")).to_be_in_viewport(ratio=1)


def test_on_a_phone_both_pickers_have_room_for_a_name(visit, gateway):
    app = visit(gateway.url, **PHONE).ready()
    for label in ("Model", "Profile"):
        assert app.labelled(label).bounding_box()["width"] > 120


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_page_follows_the_colour_scheme_and_all_text_is_legible(visit, server, scheme):
    app = visit(server.url, color_scheme=scheme).ready()
    app.set(top_k=500, min_p=0.4)
    expect(app.page.locator("#chart .stage").nth(3)).to_have_text("min_p 0.4")
    seen = app.page.evaluate(CONTRASTS)
    assert (seen["page"] > 0.5) == (scheme == "light")
    assert len(seen["ratios"]) > 100
    assert [(text, ratio) for text, ratio in seen["ratios"] if ratio < 4.5] == []
