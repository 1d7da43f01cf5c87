"""The exported page, driven in Chromium, Firefox and WebKit."""

import functools
import http.server
import io
import json
import math
import os
import re
import shutil
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

import rnnlm_cli
from rnnlm_cli.events import Watcher
from rnnlm_cli.export.web_files import export_web
from rnnlm_cli.models.loading import SavedModel
from rnnlm_cli.settings.inference import Using
from tests.browser import ENGINES, Page, expect, open_browser, wait_until
from tests.tools import ENGLISH, FIXTURES, TINY, write

pytestmark = pytest.mark.filterwarnings("ignore:setting remote_server_addr")  # inside Selenium
HOSTILE = "</script><img/src=x/onerror=alert(1)><!--"
PHONE_WIDTH = 360


@pytest.fixture(scope="module", params=ENGINES)
def browser(request):
    with open_browser(request.param) as opened:
        yield opened


@pytest.fixture(scope="module")
def chromium():
    with open_browser("chromium") as opened:
        yield opened


@pytest.fixture
def new_tab(chromium):
    """The test fails if the page has an error, or asks for anything that it may not have."""
    first = chromium.current_window_handle
    chromium.switch_to.new_window("tab")
    yield chromium
    errors = chromium.get_log("browser")
    chromium.close()
    chromium.switch_to.window(first)
    assert not errors


@pytest.fixture
def phone(new_tab):
    screen = {"width": PHONE_WIDTH, "height": 640, "deviceScaleFactor": 1, "mobile": True}
    new_tab.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    new_tab.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": True})
    return new_tab


def tap(page, selector):
    box = page[selector].rect
    middle = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
    for kind, points in [("touchStart", [middle]), ("touchEnd", [])]:
        touch = {"type": kind, "touchPoints": points}
        page.browser.execute_cdp_cmd("Input.dispatchTouchEvent", touch)


def page_of(browser, run, label=None, block=()):
    """Opened from a file."""
    path = Path("model.html").resolve()
    export_web(SavedModel(Path(run)), path, "html", Using(label=label), Watcher(), block)
    browser.get(path.as_uri())
    page = Page(browser)
    page.wait_for_model()
    page.fill("")
    return page


def expect_suggestions(page, model, prompt, **options):
    words = [word for word, _ in model.complete(prompt, count=3, **options)]
    expect(page.suggestions, words)
    return words


def write_on(page):
    """Presses the button, and returns as soon as the model has written a few words."""
    length = len(page.text())
    page["#write"].click()
    wait_until(lambda: len(page.text()) > length + 10)


def expect_no_more_writing(page):
    expect(lambda: page["#write"].text, "Write on")
    written = page.text()
    time.sleep(0.15)
    assert page.text() == written
    return written


# In each engine


def test_the_keyboard_alone_does_everything(browser, bpe_run):
    page, model = page_of(browser, bpe_run), rnnlm_cli.load(bpe_run)
    for typed in ("T", "Th", "The", "The ", "The s"):
        page.type(typed[-1])
        words = expect_suggestions(page, model, typed)
    page.type(Keys.DOWN, Keys.DOWN, Keys.DOWN, Keys.UP, Keys.TAB)
    text = f"The {words[1]} "
    expect(page.text, text + "|")
    page.type("a", Keys.TAB)  # perhaps before the suggestions have come
    text += model.complete(text + "a", count=3)[0][0] + " "
    expect(page.text, text + "|")

    words = expect_suggestions(page, model, text)
    page.type(Keys.ESCAPE, Keys.TAB, Keys.TAB, Keys.ENTER)
    text += words[2] + " "
    expect(page.text, text + "|")

    expect_suggestions(page, model, text)
    page.type(Keys.ESCAPE, Keys.TAB * 5, Keys.HOME)
    assert page["#temperature-value"].text == "0.0"
    for _ in range(2):
        page.press_with(Keys.SHIFT, Keys.TAB)
    page.type(Keys.ENTER)
    (sample,) = model.sample(text, temperature=0, max_tokens=5)
    wait_until(lambda: page.text().startswith(sample.text))


def test_a_suggestion_is_spaced_as_a_person_would_and_deletes_nothing(browser, word_run):
    page, model = page_of(browser, word_run), rnnlm_cli.load(word_run)
    for start, typed_after_tab, expected in [
        ("the ferr|keeps", "", "the ferry |keeps"),
        ("the ferr|keeps", ",", "the ferry,| keeps"),
        ("the ferr|, sir", "", "the ferry|, sir"),
        ("the ferr| goes", ",", "the ferry,| goes"),
        ("the ferr|", ", ,", "the ferry, ,|"),
        ("the ferr|", " is", "the ferry is|"),
        ("the ferr|", "is", "the ferry is|"),
        ("the ferr|", Keys.ENTER, "the ferry\n|"),
        ("the ferr|", '"', 'the ferry "|'),
        ('" the ferr|', '"', '" the ferry"|'),
    ]:
        page.fill(start)
        assert expect_suggestions(page, model, start.split("|")[0])[0] == "ferry"
        page.type(Keys.TAB, typed_after_tab)
        expect(page.text, expected)


def test_one_undo_takes_back_one_press(browser, stream_run):
    page = page_of(browser, stream_run)
    page.type("The ferry")
    write_on(page)
    page["#temperature"].send_keys(Keys.RIGHT)
    page["#write"].click()
    once = expect_no_more_writing(page)
    write_on(page)
    for expected in (once, "The ferry|", "The|", "|"):
        page.press_with(Keys.CONTROL, "z")
        assert expect_no_more_writing(page) == expected
    for expected in ("The|", "The ferry|", once):
        page.press_with(Keys.CONTROL, "y")
        assert page.text() == expected


def test_writing_stops_when_a_person_takes_over(browser, stream_run):
    page = page_of(browser, stream_run)
    for stop in (page["#write"].click, lambda: page.type(Keys.ESCAPE), lambda: page.type("x")):
        write_on(page)
        assert page["#write"].text == "Stop"
        stop()
        expect_no_more_writing(page)
    page.fill("The ferry leaves the harbour at seven.\n" * 12)
    write_on(page)
    page["#text"].click()
    clicked = expect_no_more_writing(page)
    page.type("x")
    assert page.text() == clicked.replace("|", "x|") and not clicked.endswith("|")


def test_a_reload_keeps_the_text_and_the_memory_in_that_tab_alone(browser, bpe_run):
    page, model = page_of(browser, bpe_run), rnnlm_cli.load(bpe_run)
    own = f"We met Quillon Zed. We met Quillon again. {HOSTILE}"
    page.type("We met ")
    plain = expect_suggestions(page, model, "We met ")
    page["summary"].click()
    page["#own-writing"].send_keys(own)
    page["#remember"].click()
    model.remember(own)
    assert expect_suggestions(page, model, "We met ") != plain
    page.reload()
    expect(page.text, "We met |")
    expect_suggestions(page, model, "We met ")
    assert page["#remembered"].text == f"({len(own)} characters remembered)"

    first, url = browser.current_window_handle, browser.current_url
    browser.switch_to.new_window("tab")
    browser.get(url)
    page.wait_for_model()
    assert page.text() == "|" and not page["#own-writing"].get_property("value")
    browser.close()
    browser.switch_to.window(first)

    page["summary"].click()
    page["#forget"].click()
    expect(page.suggestions, plain)
    assert "Quillon" not in page.run("return JSON.stringify(sessionStorage)")


def test_the_colours_lie_on_their_words_at_every_width(browser, word_run):
    page = page_of(browser, word_run)
    text = " ".join(ENGLISH.read_text().split()[:300])
    page["#colour"].click()
    page.fill(text)
    for place, words in [(1e6, np.s_[-30:]), (0, np.s_[:30])]:  # only those in view are coloured
        page.run(f"window.text.scrollTop = {place}")
        expect(lambda w=words: [word for word, _ in page.colours()][w], text.split()[words])

    def pixels(css):
        """Of the text box, without the scroll bar, which may be fading."""
        script = """window.style.append(arguments[0]);
            scrollTo(0, 0);
            const {left, top, right, bottom} = window.text.getBoundingClientRect();
            return [left, top, right - 20, bottom]"""
        corners = page.run(script, css)
        image = Image.open(io.BytesIO(browser.get_screenshot_as_png()))
        return np.array(image.crop(corners).convert("RGB"), int)

    def letters_coincide():
        in_box = pixels("#text { color: black } #colours { color: transparent }")
        behind = pixels("#text { color: transparent } #colours { color: black }")
        return np.abs(in_box - behind).max() < 128 < np.ptp(behind)

    red, _, blue = pixels("#text { caret-color: transparent; outline: 0 }").T
    assert (red > blue + 50).mean() > 0.01
    page.run("CSS.highlights.clear(); CSS.highlights.set = () => {}")  # to compare letters alone
    for width in (281, 328, 377.5, 512.3, 640):
        page.run(f"document.querySelector('.editor').style.width = '{width}px'")
        page.run("window.text.scrollTop = 60; window.text.dispatchEvent(new Event('scroll'))")
        wait_until(letters_coincide)  # a busy browser may be slow to draw


# In Chromium


def test_the_slider_acts_while_the_model_writes(new_tab, stream_run):
    page, model = page_of(new_tab, stream_run), rnnlm_cli.load(stream_run)
    page["#temperature"].send_keys(Keys.END)
    write_on(page)
    page["#temperature"].send_keys(Keys.HOME)
    so_far = page.text()[:-1]
    (sample,) = model.sample(so_far, temperature=0, max_tokens=20)
    wait_until(lambda: page.text().startswith(sample.text))


def test_writing_on_after_a_finished_line_gives_words(new_tab, word_run):
    page, model = page_of(new_tab, word_run), rnnlm_cli.load(word_run)
    line = ENGLISH.read_text().splitlines()[0]
    assert model.sample(line, temperature=0)[0].text == line
    page.fill(line)
    page["#temperature"].send_keys(Keys.HOME)
    page["#write"].click()
    wait_until(lambda: re.match(r"\n\w", page.text().removeprefix(line)))


@pytest.mark.parametrize("run", ["bpe_run", "word_run"])
def test_each_word_is_coloured_by_its_surprisal(new_tab, run, request):
    run = request.getfixturevalue(run)
    page, model = page_of(new_tab, run), rnnlm_cli.load(run)
    text = f"The cafe\u0301 😀 {HOSTILE} sea"
    page.fill(text)
    page["#colour"].click()
    bits = [-score / math.log10(2) for score in model.word_scores(text)[:-1]]
    colours = [[word, min(20, round(b))] for word, b in zip(text.split(), bits, strict=True)]
    expect(page.colours, colours)
    assert page["#bits"].text == f"“sea”: {bits[-1]:.1f} bits"
    page.run("Worker.prototype.postMessage = () => {}")  # so that no new scores come
    page.fill("|" + text)
    page.type("So ")
    assert page.colours() == colours
    page["#colour"].click()
    assert page.colours() == []


def test_the_page_works_where_storage_is_refused(new_tab, word_run):
    refusal = "Object.defineProperty(window, 'sessionStorage', {get() { throw Error('no') }})"
    new_tab.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": refusal})
    page = page_of(new_tab, word_run)
    page.type("the ferr", Keys.TAB)
    expect(page.text, "the ferry |")
    page.reload()
    assert page.text() == "|"


def test_the_page_says_what_the_model_is_and_offers_no_blocked_word(new_tab, bpe_run):
    model = rnnlm_cli.load(bpe_run)
    block = [model.complete("The ")[0][0].upper(), HOSTILE]
    page = page_of(new_tab, bpe_run, block=block)
    page.type("The ")
    assert block[0].lower() not in expect_suggestions(page, model, "The ", block=block)
    assert f"with 2 layers of {TINY['hidden']} LSTM units" in page["#about"].text
    assert bpe_run.name not in Path("model.html").read_text(encoding="utf-8")


def test_a_phone_with_a_chinese_input_method(phone, chinese_run):
    page, model = page_of(phone, chinese_run), rnnlm_cli.load(chinese_run)
    expect_suggestions(page, model, "")
    composition = {"text": "cha", "selectionStart": 3, "selectionEnd": 3}
    phone.execute_cdp_cmd("Input.imeSetComposition", composition)
    expect(page.suggestions, [])
    phone.execute_cdp_cmd("Input.insertText", {"text": "茶"})
    expect_suggestions(page, model, "茶")
    tap(page, "#undo")
    expect(page.text, "|")
    for prompt in ("茶", "茶“", "茶……", "茶——", "茶·", "茶3"):
        page.fill(prompt)
        words = expect_suggestions(page, model, prompt)
        assert all(map(str.isalpha, words))
        tap(page, "#suggestions > :nth-child(2)")
        expect(page.text, f"{prompt}{words[1]}|")
    assert phone.switch_to.active_element == page["#text"]


def test_a_phones_keyboard_that_holds_each_word_open(phone, word_run):
    page = page_of(phone, word_run)
    composition = {"text": "th", "selectionStart": 2, "selectionEnd": 2}
    phone.execute_cdp_cmd("Input.imeSetComposition", composition)
    words = expect_suggestions(page, rnnlm_cli.load(word_run), "th")
    tap(page, "#suggestions button")
    expect(page.text, words[0] + " |")


def test_a_thumb_can_move_the_slider_and_undo(phone, stream_run):
    page = page_of(phone, stream_run)
    slider = page["#temperature"].size
    assert slider["width"] >= 160 and slider["height"] >= 44
    assert page.run("return document.documentElement.scrollWidth") == PHONE_WIDTH
    page.fill("The")
    tap(page, "#write")
    wait_until(lambda: len(page.text()) > 20)
    tap(page, "#undo")
    assert expect_no_more_writing(page) == "The|"
    tap(page, "#redo")
    wait_until(lambda: len(page.text()) > 20)


def test_words_and_labels_stay_text(new_tab):
    rows = [{"text": f"{HOSTILE} {n}", "kind": HOSTILE} for n in range(40)]
    rows += [{"text": f"plain {n}", "kind": "plain"} for n in range(60)]
    corpus = write("rows.jsonl", "\n".join(map(json.dumps, rows)))
    rnnlm_cli.train(corpus, out="run", label="kind", tokenizer="word", **TINY | {"epochs": 9})
    page = page_of(new_tab, "run", label=HOSTILE)
    expect_suggestions(page, rnnlm_cli.load("run", label=HOSTILE), "")
    Select(page["#label"]).select_by_value("plain")
    expect_suggestions(page, rnnlm_cli.load("run", label="plain"), "")
    page["#colour"].click()
    page.fill(HOSTILE)
    wait_until(lambda: HOSTILE in page["#bits"].text)
    assert page.run("return document.images.length") == 0


def test_a_served_site(cli, new_tab, word_run):
    cli("export", "-m", word_run, "--format", "web", "--out", "site/my model")
    page, model = Page(new_tab), rnnlm_cli.load(word_run)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory="site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        new_tab.get(f"http://127.0.0.1:{server.server_port}/my%20model/")
        expect_suggestions(page, model, "")
        score = page.run("""const {load} = await import("./rnnlm.mjs");
            return (await load("model.rnnlm")).score("sea")""")
        assert score == pytest.approx(model.score("sea"), abs=1e-4)
        in_old_browser = page.run("""delete window.DecompressionStream;
            const {load} = await import("./rnnlm.mjs");
            return load("model.rnnlm").catch((error) => error.message)""")
        assert "newer" in in_old_browser and "damaged" not in in_old_browser
        labelled = FIXTURES / "v3" / "packed-words-labels" / "model.rnnlm"
        shutil.copyfile(labelled, "site/my model/model.rnnlm")  # as to update an edited site
        os.utime("site/my model/model.rnnlm", (time.time() + 9,) * 2)
        page.reload()
        assert page["#label"].get_property("value") == "a"
        expect_suggestions(page, rnnlm_cli.load(labelled, label="a"), "")
        Path("site/my model/model.rnnlm").unlink()
        new_tab.refresh()
        wait_until(lambda: "404" in page["#status"].text)
        server.shutdown()
    new_tab.get(Path("site/my model/index.html").resolve().as_uri())
    assert "--format html" in page["#status"].text
