"""Real browsers, driven through WebDriver. A test is skipped if its browser is absent."""

import contextlib
import os
import shutil
import subprocess
import time

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

ENGINES = ("chromium", "firefox", "webkit")


def _program(*names):
    """Selenium would download a driver, and report that, if it were not given this path."""
    path = next(filter(None, map(shutil.which, names)), None)
    return path or pytest.skip(f"{names[0]} is not installed")


def _chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = _program("chromium", "google-chrome")
    flags = ["--headless", "--disable-quic", "--disable-component-update"]
    for flag in flags + ["--no-sandbox"] * (os.name == "posix" and os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    return webdriver.Chrome(options, webdriver.ChromeService(_program("chromedriver")))


def _firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location = _program("firefox", "firefox-esr")
    options.add_argument("--headless")
    return webdriver.Firefox(options, webdriver.FirefoxService(_program("geckodriver")))


@contextlib.contextmanager
def _webkit():
    """It cannot run without a screen, so it gets a virtual one."""
    driver = _program("WebKitWebDriver")
    command = [_program("Xvfb"), "-displayfd", "1", "-screen", "0", "1280x1024x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as screen:
        try:
            environment = os.environ | {"DISPLAY": f":{screen.stdout.readline().strip()}"}
            service = webdriver.WebKitGTKService(driver, env=environment)
            with webdriver.WebKitGTK(webdriver.WebKitGTKOptions(), service) as browser:
                yield browser
        finally:
            screen.terminate()


def open_browser(engine):
    """A context manager."""
    return {"chromium": _chromium, "firefox": _firefox, "webkit": _webkit}[engine]()


def wait_until(holds):
    deadline = time.monotonic() + 30
    while not holds() and time.monotonic() < deadline:
        time.sleep(0.02)
    assert holds()


def expect(read, expected):
    """Waits until `read()` gives that."""
    with contextlib.suppress(AssertionError):
        wait_until(lambda: read() == expected)
    found = read()
    assert found == expected, f"{found!r} is not {expected!r}"


class Page:
    """The exported page, as a person uses it. In a text, | is the cursor."""

    def __init__(self, browser):
        self.browser = browser
        self.run = browser.execute_script

    def __getitem__(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def wait_for_model(self):
        wait_until(self["#write"].is_enabled)

    def reload(self):
        self.browser.refresh()
        self.wait_for_model()

    def type(self, *keys):
        webdriver.ActionChains(self.browser, duration=0).send_keys(*keys).perform()

    def press_with(self, modifier, key):
        keys = webdriver.ActionChains(self.browser, duration=0)
        keys.key_down(modifier).send_keys(key).key_up(modifier).perform()

    def text(self):
        return self.run("""const {value, selectionStart} = window.text;
            return value.slice(0, selectionStart) + "|" + value.slice(selectionStart)""")

    def fill(self, text):
        script = """const [before, after] = arguments, box = window.text;
            box.focus();
            box.value = before + after;
            box.setSelectionRange(before.length, before.length);
            box.dispatchEvent(new InputEvent("input"))"""
        before, _, after = text.partition("|")
        self.run(script, before, after)

    def suggestions(self):
        return self.run("""const all = document.querySelectorAll("#suggestions :enabled bdi");
            return [...all].map((word) => word.textContent)""")

    def colours(self):
        """Each coloured word, in order, with the bits that its colour stands for."""
        return self.run("""return [...CSS.highlights]
            .flatMap(([name, ranges]) => [...ranges].map((range) => [range, Number(name.slice(5))]))
            .sort(([a], [b]) => a.startOffset - b.startOffset)
            .map(([{startOffset, endOffset}, bits]) =>
                [window.text.value.slice(startOffset, endOffset), bits])""")
