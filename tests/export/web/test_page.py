"""The exported page, driven in Chromium."""

import functools
import http.server
import json
import math
import os
import shutil
import threading
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import rnnlm_cli
from tests.tools import FIXTURES, TINY, write

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not BROWSER, reason="Chromium is not installed")
expect.set_options(timeout=30_000)
PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True, "is_mobile": True}
HOSTILE = "</script><img/src=x/onerror=alert(1)><!--"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, args=["--disable-quic"])


@pytest.fixture
def visit(browser):
    """Opens a URL. The test fails if the page has an error, a dialog, or asks another site."""
    problems, contexts = [], []

    def opened(url, **device):
        allowed = (url, "blob:", "data:")
        contexts.append(browser.new_context(**device))
        contexts[-1].on("request", lambda r: r.url.startswith(allowed) or problems.append(r.url))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.goto(url)
        return page

    yield opened
    for context in contexts:
        context.close()
    assert not problems


@pytest.fixture
def page_of(cli, visit):
    def exported(run, *flags, **device):
        cli("export", "-m", run, "--format", "html", "--out", "model.html", *flags)
        page = visit(Path("model.html").resolve().as_uri(), offline=True, **device)
        expect(page.locator("#write")).to_be_enabled()
        return page

    return exported


def expect_suggestions(page, model, prompt):
    words = [word for word, _ in model.complete(prompt, count=3)]
    expect(page.locator("#suggestions button:enabled bdi")).to_have_text(words)
    return words


def test_the_keyboard_alone_does_everything(page_of, bpe_run):
    page, model = page_of(bpe_run), rnnlm_cli.load(bpe_run)
    box, keys = page.locator("#text"), page.keyboard
    for typed in ("T", "Th", "The", "The ", "The s"):
        keys.type(typed[-1])
        words = expect_suggestions(page, model, typed)
    keys.press("ArrowDown")
    keys.press("Tab")
    text = f"The {words[1]} "
    expect(box).to_have_value(text)
    keys.type("a")
    keys.press("Tab")  # perhaps before the suggestions have come
    text += model.complete(text + "a", count=3)[0][0] + " "
    expect(box).to_have_value(text)

    words = expect_suggestions(page, model, text)
    for key in ("Escape", "Tab", "Tab", "Enter"):
        keys.press(key)
    text += words[2] + " "
    expect(box).to_have_value(text)

    expect_suggestions(page, model, text)
    for key in ("Escape", "Tab", "Tab", "Tab", "Tab", "Home", "Shift+Tab", "Enter"):
        keys.press(key)  # the temperature goes to 0, and then the model writes on
    (sample,) = model.sample(text, temperature=0, max_tokens=5)
    page.wait_for_function("(start) => window.text.value.startsWith(start)", arg=sample.text)


def test_a_suggestion_fits_into_the_text_around_it(page_of, word_run):
    page, model = page_of(word_run), rnnlm_cli.load(word_run)
    box, keys = page.locator("#text"), page.keyboard
    keys.type("the fxx is")
    for _ in "xx is":
        keys.press("ArrowLeft")
    word, *_ = expect_suggestions(page, model, "the f")
    keys.press("Tab")
    expect(box).to_have_value(f"the {word} is")
    keys.type(", ,")
    expect(box).to_have_value(f"the {word}, ,is")


def test_what_the_model_wrote_can_be_undone(page_of, stream_run):
    page = page_of(stream_run)
    page.keyboard.type("The ")
    page.locator("#write").click()
    page.wait_for_function("() => window.text.value.length > 30")
    page.locator("#write").click()
    for _ in range(100):
        page.keyboard.press("Control+z")
    expect(page.locator("#text")).to_have_value("")


def test_writing_can_be_stopped(page_of, stream_run):
    page = page_of(stream_run)
    box, button = page.locator("#text"), page.locator("#write")
    for stop in (button.click, lambda: page.keyboard.press("Escape"), lambda: box.press("x")):
        before = box.input_value()
        button.click()
        expect(box).not_to_have_value(before)
        expect(button).to_have_text("Stop")
        stop()
        expect(button).to_have_text("Write on")
        written = box.input_value()
        page.wait_for_timeout(150)
        assert box.input_value() == written


@pytest.mark.parametrize("run", ["bpe_run", "word_run"])
def test_each_word_is_coloured_by_its_surprisal(page_of, run, request):
    run = request.getfixturevalue(run)
    page, model = page_of(run, color_scheme="dark"), rnnlm_cli.load(run)
    text = f"The cafe\u0301 😀 {HOSTILE} sea"
    page.locator("#text").fill(text)
    page.get_by_role("switch").check()
    expect(page.locator("mark")).to_have_text(text.split())
    bits = [-score / math.log10(2) for score in model.word_scores(text)[:-1]]
    shares = page.locator("mark").evaluate_all("all => all.map(m => m.style.cssText.slice(8, -1))")
    assert list(map(float, shares)) == pytest.approx([min(1, b / 20) ** 1.5 for b in bits], 1e-3)
    expect(page.locator("#bits")).to_have_text(f"“sea”: {bits[-1]:.1f} bits")
    page.get_by_role("switch").uncheck()
    expect(page.locator("mark")).to_have_count(0)


def test_a_phone_with_a_chinese_input_method(page_of, chinese_run):
    page, model = page_of(chinese_run, **PHONE), rnnlm_cli.load(chinese_run)
    box, input_method = page.locator("#text"), page.context.new_cdp_session(page)
    box.tap()
    expect_suggestions(page, model, "")
    input_method.send(
        "Input.imeSetComposition", {"text": "cha", "selectionStart": 3, "selectionEnd": 3}
    )
    expect(page.locator("#suggestions button:enabled")).to_have_count(0)
    input_method.send("Input.insertText", {"text": "茶"})
    words = expect_suggestions(page, model, "茶")
    page.locator("#suggestions button").nth(1).tap()
    expect(box).to_have_value("茶" + words[1])
    expect(box).to_be_focused()
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]


def test_a_phones_keyboard_that_holds_each_word_open(page_of, word_run):
    page = page_of(word_run, **PHONE)
    page.locator("#text").tap()
    composition = {"text": "th", "selectionStart": 2, "selectionEnd": 2}
    page.context.new_cdp_session(page).send("Input.imeSetComposition", composition)
    words = expect_suggestions(page, rnnlm_cli.load(word_run), "th")
    page.locator("#suggestions button").first.tap()
    expect(page.locator("#text")).to_have_value(words[0] + " ")


def test_the_models_words_and_labels_stay_text(page_of):
    rows = [{"text": f"{HOSTILE} {n}", "kind": HOSTILE} for n in range(40)]
    rows += [{"text": f"plain {n}", "kind": "plain"} for n in range(60)]
    corpus = write("rows.jsonl", "\n".join(map(json.dumps, rows)))
    rnnlm_cli.train(corpus, out="run", label="kind", tokenizer="word", **TINY | {"epochs": 9})
    page = page_of("run", "--label", HOSTILE)
    assert HOSTILE in expect_suggestions(page, rnnlm_cli.load("run", label=HOSTILE), "")
    page.get_by_label("Label").select_option("plain")
    expect_suggestions(page, rnnlm_cli.load("run", label="plain"), "")
    expect(page.locator("img")).to_have_count(0)


def test_a_served_site(cli, visit, word_run):
    cli("export", "-m", word_run, "--format", "web", "--out", "site/my model")
    model = rnnlm_cli.load(word_run)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory="site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = visit(f"http://127.0.0.1:{server.server_port}/my%20model/")
        expect_suggestions(page, model, "")
        in_page = "import('./rnnlm.mjs').then(m => m.load('model.rnnlm')).then(m => m.score('sea'))"
        assert page.evaluate(in_page) == pytest.approx(model.score("sea"), abs=1e-4)
        labelled = FIXTURES / "v3" / "packed-words-labels" / "model.rnnlm"
        shutil.copyfile(labelled, "site/my model/model.rnnlm")  # as to update an edited site
        os.utime("site/my model/model.rnnlm", (time.time() + 9,) * 2)
        page.reload()
        expect(page.get_by_label("Label")).to_have_value("a")
        expect_suggestions(page, rnnlm_cli.load(labelled, label="a"), "")
        Path("site/my model/model.rnnlm").unlink()
        page.reload()
        expect(page.locator("#status")).to_contain_text("404")
        server.shutdown()
    from_disk = visit(Path("site/my model/index.html").resolve().as_uri())
    expect(from_disk.locator("#status")).to_contain_text("--format html")
