import base64
import html
import re
from pathlib import Path

import numpy as np
import pytest

from tests.browser import open_browser
from tests.tools import ENGLISH, QUICK, write

HOSTILE = "<script>document.title='ran'</script> <img/src=x/onerror=alert(1)> [/x] \x1b[2J <eos>"


def test_runs_of_any_kind_share_one_self_contained_page(cli, own_run, bpe_run, chinese_run):
    (own_run / "metrics.jsonl").unlink()
    cli("ngram", ENGLISH, "--out", "trigram")
    cli("report", own_run, bpe_run, chinese_run, "trigram", "--out", "r.html")
    page = Path("r.html").read_text(encoding="utf-8")
    for part in ("Bits per character", "Gradient flow", "Nearest neighbours", "3-gram", "茶"):
        assert part in page
    assert "own has no training curves" in page
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', page))


def visible_text():
    page = Path("report.html").read_text(encoding="utf-8")
    page = re.sub(r'<span class="guesses">.*?</span>|<style>.*?</style>', "", page, flags=re.S)
    return html.unescape(re.sub(r"<[^>]*>", "", page.replace("</p>", "\n")))


def without_private_files(run):
    for pattern in ("valid.*", "test.*", "*.hashes"):
        for file in Path(run).glob(pattern):
            file.unlink()


@pytest.mark.parametrize(
    "sequence, deleted", [("line", False), ("line", True), ("paragraph", False), ("stream", True)]
)
def test_a_model_that_recites_puts_no_line_of_its_text_in_the_page(cli, sequence, deleted):
    random = np.random.default_rng(0)
    words = ["".join(random.choice(list("abcdefgh"), 5)) for _ in range(4000)]
    lines = [" ".join(random.choice(words, 9)) for _ in range(90)]
    paragraphs = ["\n".join(lines[n : n + 3]) + "\n\n" for n in range(0, 90, 3)]
    corpus = write("c.txt", "".join(paragraphs))
    flags = ["--tokenizer", "word", "--min-count", 1, "--order", 4, "--sequence", sequence]
    cli("ngram", corpus, *flags, "--out", "r")
    recited = cli("sample", "-m", "r", "--temperature", 0.5, "--count", 20, "--seed", 0).out
    assert any(line in recited for line in lines)
    if deleted:
        without_private_files("r")
        corpus.unlink()
    cli("report", "r")
    text = visible_text()
    assert "Model-written text" in text and not any(line in text for line in lines)


def test_short_sequences_are_not_copied_either(cli):
    names = [first + last for first in ("Ann", "Bo", "Cy", "Di") for last in ("ika", "ol", "eth")]
    cli("ngram", write("c.txt", "\n".join(names)), "--tokenizer", "char", "--out", "r")
    for _ in range(2):
        cli("report", "r")
        assert not set(names) & set(re.findall(r"[A-Za-z]+", visible_text()))
        without_private_files("r")
        Path("c.txt").unlink(missing_ok=True)


def test_the_page_has_no_path_pattern_or_label_and_only_the_text_that_is_named(cli, tmp_path):
    lines = ENGLISH.read_text().splitlines()
    corpus = write("c.tsv", "secret1\tsecret2\n" + "".join(f"secret3\t{line}\n" for line in lines))
    tokens = write("secret4/tokens.txt", "\n".join(set(" ".join(lines).split()))).absolute()
    flags = ["--label", "secret1", "--field", "secret2", "--extract", "(?:secret5)?(.+)"]
    cli("train", corpus, *flags, "--exclude", "secret6", "--tokenizer", tokens, *QUICK)
    cli("report")
    page = Path("report.html").read_text(encoding="utf-8")
    assert "secret" not in page and str(tmp_path) not in page
    cli("report", "--text", write("named.txt", lines[0]), "--label", "secret3")
    assert lines[0] in visible_text() and "Model-written text" not in visible_text()


def test_without_held_out_text_only_its_figures_are_left_out(cli, own_run, bpe_run):
    without_private_files(own_run)
    cli("report", own_run, bpe_run)
    text = visible_text()
    assert "own has no validation text" in text and len(re.findall(r"× \S+ a step", text)) == 2
    result = cli("gradients", "--length", 8, "--json")
    assert "model-written" in result.err and len(result.json["norm_by_distance"]) == 8


def test_a_training_figure_is_called_one_and_a_run_may_have_no_held_out_figure(cli, word_run):
    cli("ngram", ENGLISH, "--valid", ENGLISH, "--out", "leaky")
    for _ in range(2):
        cli("report", "leaky")
        assert re.search(r"Perplexity[\d.]+ \(training figure\)", visible_text())
        without_private_files("leaky")
    cli("train", ENGLISH, "--sequence", "document", *QUICK, "--out", "whole")
    cli("report", "whole", word_run)
    assert "Perplexity–" in visible_text() and "training figure" not in visible_text()
    cli("export", "-m", "whole")
    cli("gradients", "-m", "whole", "--length", 5)


def test_only_our_own_page_is_replaced(cli):
    cli("ngram", write("c.html", ENGLISH.read_text()))
    theirs = write("report.html", "<title>rnnlm report: my notes</title>")
    cli("report", status=2)
    cli("report", "--out", "c.html", status=2)
    cli("report", "--text", theirs, "--out", theirs, status=2)
    assert "my notes" in theirs.read_text() and Path("c.html").read_text() == ENGLISH.read_text()
    cli("report", "--out", theirs, status=2)
    theirs.unlink()
    cli("report")
    cli("report", "--out", theirs)


@pytest.fixture
def hostile_run(cli):
    corpus = write("c.txt", f"{HOSTILE}\n" * 60)
    return cli(
        "train", corpus, "--tokenizer", "word", "--hidden", 8, "--epochs", 5, "--out", "runs/[b]<i>"
    )


def test_markup_and_escapes_stay_text_in_the_terminal(cli, hostile_run):
    shown = [hostile_run, cli("sample", "--prompt", HOSTILE), cli("score"), cli("runs")]
    assert not any("\x1b" in result.out + result.err for result in shown)
    assert "[/x] \\x1b[2J <eos>" in shown[1].out and "[b]<i>" in shown[3].out


def test_a_script_in_the_corpus_stays_text_in_a_browser(cli, hostile_run, tmp_path):
    cli("report", "--text", "c.txt")
    with open_browser("chromium") as browser:
        browser.get((tmp_path / "report.html").as_uri())
        dom = browser.page_source
    assert "&lt;script&gt;document.title" in dom and "<title>rnnlm report" in dom
    assert "<script" not in dom and "<i>" not in dom and '<img src="x' not in dom


def test_the_page_explains_its_figures_signs_and_charts(cli, bpe_run, tmp_path):
    cli("report", bpe_run)
    with open_browser("chromium") as browser:
        browser.get((tmp_path / "report.html").as_uri())
        notes = browser.find_elements("css selector", "dt, dd")
        meanings = {
            term.text: note.text for term, note in zip(notes[::2], notes[1::2], strict=True)
        }
        captions = [each.text for each in browser.find_elements("tag name", "figcaption")]
        charts = [each.get_attribute("src") for each in browser.find_elements("tag name", "img")]
        text = browser.find_element("tag name", "body").text
    lower_is_better = [term for term in meanings if "Lower is better" in meanings[term]]
    assert lower_is_better == ["Perplexity:", "Bits per character:"]
    assert "▁ is a space" in text and "<0x0A> is one byte" in text
    assert len(captions) == 7 and all(len(caption.split()) > 10 for caption in captions)
    for chart in charts:
        assert not re.search(rb">1e\S+</text>", base64.b64decode(chart.partition(",")[2]))


def test_the_gradient_figure_is_the_one_that_gradients_gives(cli, stream_run):
    flow = cli("gradients", "-m", stream_run, "--json").json
    cli("report", stream_run)
    assert f"{flow['verdict']}, × {flow['decay_per_step']:.3f} a step" in visible_text()
