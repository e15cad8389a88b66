import json
import re

import pytest
from playwright.sync_api import expect

MOE, DENSE = "test/qwen3moe:Q8_0", "test/dense:Q8_0"
CHAT = "**/v1/chat/completions"
ENDLESS = {"logit_bias": {str(letter): 100 for letter in b"abcdefgh "}, "ignore_eos": True}

# Whether the map has a pixel in the colour of one of the legend's swatches.
SHOWS = """name => {
  const canvas = document.getElementById("heatmap");
  const [r, g, b] = getComputedStyle(document.querySelector(`#legend .${name}`)).color.match(/\\d+/g).map(Number);
  const { data } = canvas.getContext("2d", { willReadFrequently: true }).getImageData(0, 0, canvas.width, canvas.height);
  for (let i = 0; i < data.length; i += 4) if (data[i] === r && data[i + 1] === g && data[i + 2] === b) return true;
  return false;
}"""


def visit(page, server):
    page.goto(server.url)
    expect(page.locator("#status")).to_have_text("Idle")


def steer(page, options):
    """Adds options to the chat's requests, since a random model says nothing by itself. Returns their bodies."""
    bodies = []

    def amend(route):
        bodies.append(route.request.post_data_json)
        route.continue_(post_data=json.dumps(bodies[-1] | options))

    page.unroute(CHAT)
    page.route(CHAT, amend)
    return bodies


def saying(text):
    return {"grammar": f"root ::= {json.dumps(text)}"}


def send(page, text):
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def finish(page, text):
    send(page, text)
    expect(page.locator(".stats").last).to_contain_text("tok/s")
    expect(page.locator("#send")).to_have_text("Send")


def until_shown(page, name, shown=True):
    for _ in range(300):
        if page.evaluate(SHOWS, name) == shown:
            return
        page.wait_for_timeout(100)
    pytest.fail(f"{name}: shown never became {shown}")


def test_a_chat_fills_every_panel_and_text_stays_text(page, serve):
    server, urls = serve(MOE), []
    page.on("request", lambda request: urls.append(request.url))
    visit(page, server)
    bodies = steer(page, saying("<b>bold</b>"))
    finish(page, "<i>one</i>")
    finish(page, "two")

    expect(page.locator(".user")).to_have_text(["<i>one</i>", "two"])
    expect(page.locator(".answer")).to_have_text(["<b>bold</b>"] * 2)
    expect(page.locator(".stats").last).to_have_text(re.compile(r"\d+ tokens · .* tok/s · TTFT .*% hits · \d+ cached"))
    assert [m["content"] for m in bodies[-1]["messages"]] == ["<i>one</i>", "<b>bold</b>", "two"]
    expect(page.locator("tbody tr")).to_contain_text(["/v1/chat/completions"] * 2)
    expect(page.locator("#tree")).to_contain_text("<i>one</i>")
    expect(page.locator("#log :is(b, i), #tree .text :is(b, i)")).to_have_count(0)
    expect(page.locator("#memory dt")).to_have_text(["Experts", "Dense weights", "Context", "Runtime"])
    expect(page.locator("#experts-facts")).to_contain_text("of 64 in memory")
    assert all(url.startswith(server.url + "/") for url in urls)

    page.get_by_role("button", name="New chat").click()
    finish(page, "three")
    assert len(bodies[-1]["messages"]) == 1


def test_the_map_and_rates_are_live_until_stopped(page, serve):
    visit(page, serve(MOE))
    steer(page, ENDLESS)
    send(page, "go on")
    expect(page.locator("#status")).to_have_text("1 running")
    expect(page.locator(".answer")).not_to_be_empty()
    until_shown(page, "missed")
    for name in ("Decode", "Hit rate", "Stall", "SSD"):
        tile = page.locator(".rate", has=page.get_by_role("heading", name=name))
        expect(tile.locator("b")).to_have_text(re.compile("[1-9]"))
        expect(tile.locator(".line")).to_have_attribute("d", re.compile(r"^M\d+,\d+ \d"))

    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".stats")).to_have_text("Stopped")
    expect(page.locator("tbody tr")).to_contain_text("cancelled")
    expect(page.locator("#status")).to_have_text("Idle")
    until_shown(page, "missed", False)
    until_shown(page, "resident")


def test_reasoning_is_dimmed(page, serve, tmp_path):
    template = tmp_path / "thinking.jinja"
    template.write_text(
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n{% endif %}"
    )
    visit(page, serve(MOE, "--chat-template", str(template)))
    steer(page, {"logit_bias": {"120": 100}, "max_tokens": 5})
    finish(page, "think")
    expect(page.locator(".reasoning")).to_have_text("xxxxx")
    expect(page.locator(".answer")).to_be_empty()
    colour = "element => getComputedStyle(element).color"
    assert page.locator(".reasoning").evaluate(colour) != page.locator(".answer").evaluate(colour)


def test_a_refused_message_is_explained_and_kept(page, serve):
    visit(page, serve(MOE, "--ctx", "64"))
    send(page, "x" * 200)
    expect(page.locator(".stats.error")).to_contain_text("context")
    expect(page.get_by_label("Message")).to_have_value("x" * 200)
    expect(page.locator("tr.failed")).to_contain_text("error 400")


def test_the_keyboard_reaches_the_map_and_the_chat(page, serve):
    visit(page, serve(MOE))
    for key in ("Tab", "Tab", "Tab", "ArrowDown", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator("#readout")).to_have_text(re.compile(r"Layer 1, expert 2 · (resident|on SSD) · 0 hits"))
    for key in ("End", "PageDown", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator("#spoken")).to_contain_text("Layer 3, expert 15")

    steer(page, ENDLESS)
    for key in ("Shift+Tab", "Shift+Tab", "Enter", "a", "Shift+Enter", "b", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".answer")).not_to_be_empty()
    assert page.locator(".user").text_content() == "a\nb"
    page.keyboard.press("Escape")
    expect(page.locator(".stats")).to_have_text("Stopped")


def test_the_key_is_asked_for_once(page, serve):
    page.goto(serve(MOE, "--api-key", "right").url)
    field = page.get_by_label("API key", exact=True)
    field.fill("wrong")
    field.press("Enter")
    expect(page.locator("#key-error")).to_be_visible()
    expect(page.locator("#experts")).to_be_hidden()
    field.fill("right")
    field.press("Enter")
    expect(page.locator("#experts")).to_be_visible()

    page.reload()
    expect(page.locator("#status")).to_have_text("Idle")
    steer(page, saying("in"))
    finish(page, "hello")


def test_no_model_then_a_dense_one_then_two(page, serve):
    visit(page, serve())
    expect(page.get_by_text("No model is loaded")).to_be_visible()
    steer(page, saying("hi"))
    page.get_by_label("Model to chat with").select_option(DENSE)
    finish(page, "hello")
    expect(page.get_by_text("This model is dense")).to_be_visible()
    expect(page.locator(".rate:visible h2")).to_have_text(["Decode", "Prefill"])

    page.get_by_label("Model to chat with").select_option(MOE)
    finish(page, "again")
    expect(page.locator("#experts")).to_be_visible()
    page.get_by_label("Model to watch").select_option(DENSE)
    expect(page.locator("#experts")).to_be_hidden()


def test_it_outlives_the_server(page, serve):
    server = serve(MOE)
    visit(page, server)
    steer(page, ENDLESS)
    send(page, "go on")
    expect(page.locator(".answer")).not_to_be_empty()
    server.stop()
    expect(page.locator("#notice")).to_contain_text("not answering")
    expect(page.locator(".stats.error")).to_contain_text("connection")
    server.start()
    expect(page.locator("#notice")).to_be_hidden()
    expect(page.locator(".rate").first).to_contain_text("tok/s0 generated")


def test_a_hidden_page_does_not_poll(page, serve):
    visit(page, serve(MOE))
    # A headless page is always visible.
    hide = """hidden => {
      Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    }"""
    page.evaluate(hide, True)
    polls = []
    page.on("request", lambda request: polls.append(request.url))
    page.wait_for_timeout(1500)
    assert sum("/sample" in url for url in polls) <= 1  # one may have been on its way
    with page.expect_request(re.compile("/sample")):
        page.evaluate(hide, False)


def test_themes_and_a_narrow_screen(page, serve):
    page.set_viewport_size({"width": 320, "height": 640})
    page.emulate_media(color_scheme="dark")
    visit(page, serve(MOE))
    steer(page, saying("w" * 80))
    finish(page, "n" * 80)
    expect(page.locator("tbody tr")).to_have_count(1)
    assert page.evaluate("document.documentElement.scrollWidth") == 320

    expect(page.locator("body")).to_have_css("background-color", "rgb(12, 15, 20)")
    page.get_by_label("Switch between light and dark").click()
    until_shown(page, "absent")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")
