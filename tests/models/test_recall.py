"""A model that recalls. Its numbers must be probabilities, however they are asked for."""

import math
import pickle
import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rnnlm_cli
from rnnlm_cli.events import Watcher
from rnnlm_cli.models.interface import score_rows
from rnnlm_cli.models.loading import load_model
from rnnlm_cli.models.mixed_model import Mixture
from rnnlm_cli.models.recall import memory
from rnnlm_cli.models.recall.model import RememberingModel
from rnnlm_cli.settings.inference import Using
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.text.corpus.sources import Inputs
from rnnlm_cli.training.ngram_run import train_ngram
from tests.tools import ENGLISH, random_model, write

NAMES = "Zorblax met Quillith at the ferry.\nThen Zorblax gave Quillith the lamp.\n"


def random_lines(count, seed=0):
    """With many repeats, both short and long."""
    chance = random.Random(seed)
    phrases = [" ".join(chance.choices("abcdez", k=chance.randint(1, 20))) for _ in range(12)]
    return [" ".join(chance.choices(phrases, k=2)) for _ in range(count)]


@pytest.fixture(scope="module")
def trigram(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trigram")
    text = write(folder / "t.txt", "\n".join(random_lines(80, 9)).replace("z", "a"))
    settings = Settings.of(tokenizer="word", sequence="line")
    train_ngram(Inputs([text]), settings, 3, folder / "run", None, Watcher())
    return load_model(folder / "run", Using())


@pytest.fixture(params=["line", "stream", "ngram", "mixture"])
def model(request, trigram):
    if request.param == "ngram":
        return RememberingModel(trigram)
    if request.param == "mixture":
        return RememberingModel(Mixture(random_model(tokenizer=trigram.tokenizer), trigram, 0.3))
    return RememberingModel(random_model(sequence=request.param, lookup_rows=20))


def stepped(model, ids):
    """Each token's whole distribution, a step at a time."""
    state, rows = None, []
    for token in [model.start(), *ids[:-1]]:
        log_probs, state = model.predict(np.array([[token]]), state)
        rows.append(log_probs[0])
    return np.array(rows)


@pytest.mark.parametrize("remembered_lines", [0, 120])
def test_each_distribution_adds_up_to_1_and_stepping_equals_scoring(model, remembered_lines):
    if remembered_lines:
        model = model.remembering([random_lines(remembered_lines)])
    lines = random_lines(15, seed=1) + random_lines(5)
    text = model.tokenizer.encode(lines)
    rows = stepped(model, text.ids)
    np.testing.assert_allclose(np.exp(rows).sum(1), 1, atol=1e-4)
    scorer = model.text_scorer()
    in_blocks = [scorer(model.tokenizer.encode(block)) for block in (lines[:3], lines[3:])]
    expected = rows[np.arange(len(rows)), text.ids]
    np.testing.assert_allclose(np.concatenate(in_blocks), expected, atol=2e-4)
    at_once, _ = model.predict(np.append(model.start(), text.ids[:-1])[:, None], None)
    np.testing.assert_allclose(np.exp(at_once[0]), np.exp(rows[-1]), atol=1e-4)


def test_a_score_depends_neither_on_what_follows_nor_on_the_other_columns(model):
    first, second, third = random_lines(3)
    texts = [f"{first} {first} {rest}" for rest in (second, third, "")] + [third]
    encoded = model.tokenizer.encode(texts)
    rows = encoded.rows(encoded.ids)
    together = score_rows(model.score, rows, model.start())
    shared = 2 * len(first.split())
    for row, scores in zip(rows, together, strict=True):
        np.testing.assert_allclose(scores, stepped(model, row)[np.arange(len(row)), row], atol=2e-4)
    for scores in together[1:3]:
        np.testing.assert_allclose(scores[:shared], together[0][:shared], atol=1e-5)


def test_columns_that_branch_and_join_equal_single_ones(model):
    chance = np.random.default_rng(0)
    model = model.remembering([random_lines(5)])
    histories, state = [[model.start()]] * 3, model.join([model.empty_state()] * 3)
    for _ in range(140):
        log_probs, state = model.predict(np.array([[ids[-1] for ids in histories]]), state)
        last, columns = histories, chance.integers(3, size=3)
        histories = [[*histories[column], int(chance.integers(2, 8))] for column in columns]
        state = model.select(state, columns)
    for ids, found in zip(last, log_probs, strict=True):
        expected, _ = model.predict(np.array(ids)[:, None], None)
        np.testing.assert_allclose(np.exp(found), np.exp(expected[0]), atol=1e-4)


def test_matches_are_those_of_a_plain_search_and_the_oldest_text_is_forgotten(monkeypatch):
    monkeypatch.setattr(memory, "LIMIT", 400)
    monkeypatch.setattr(memory, "_MOST_YOUNG_KEYS", 500)
    tokens = random_model().tokenizer.encode(random_lines(70)).ids
    held = memory.Memory.empty(8, 0)
    for end in range(0, len(tokens) - 31, 31):
        contexts = memory.contexts_after(held.last_tokens()[None])
        found = memory.find_matches(
            held.archive, memory.stacked([held.fresh]), np.zeros(1, int), contexts
        )
        for order, followers, ages in zip(memory.ORDERS, *(each[0] for each in found), strict=True):
            places = [
                place
                for place in range(end - 1, max(order, end - 400) - 1, -1)
                if (tokens[place - order : place] == tokens[end - order : end]).all()
            ][: memory.LATEST]
            assert (end - ages[ages > 0]).tolist() == places
            assert followers[ages > 0].tolist() == tokens[places].tolist()
        new = tokens[end : end + 31]
        held = held._replace(archive=held.archive.plus_tokens(new, held.contexts_of(new)))
    assert len(held.archive.tokens) < 600 < len(tokens) / 2


def test_memory_stays_flat_past_the_limit(monkeypatch):
    monkeypatch.setattr(memory, "LIMIT", 20_000)
    model, lines, peaks = RememberingModel(random_model()), random_lines(400), []
    for blocks in (8, 32):
        tracemalloc.start()
        model.remembering([lines] * blocks)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_remembering_and_forgetting_change_no_file_and_no_state(bpe_run):
    saved = {path: path.read_bytes() for path in bpe_run.rglob("*") if path.is_file()}
    model, sentence = rnnlm_cli.load(bpe_run), "Zorblax gave Quillith the lamp."
    plain, plain_state = model.score(sentence), model.start("Zorblax gave")
    plain_step = model.advance(plain_state, "Quillith")[0]
    model.remember(NAMES)
    recalled, state = model.score(sentence), model.start("Zorblax gave")
    step = model.advance(state, "Quillith")[0]
    assert recalled > plain + 10 and step > plain_step + 5
    assert model.score(sentence) == recalled == pickle.loads(pickle.dumps(model)).score(sentence)
    assert model.score_batch([sentence] * 2) == [recalled] * 2
    assert sum(model.word_scores(sentence)) == pytest.approx(recalled, abs=1e-3)
    assert model.complete("He gave Qui", 1)[0][0] == "Quillith"
    assert model.advance(plain_state, "Quillith")[0] == plain_step
    both = model.advance_batch([state, plain_state], ["Quillith"] * 2)
    assert [score for score, _ in both] == pytest.approx([step, plain_step])
    model.remember("Quite so.")
    assert model.start("Zorblax gave") != state
    model.forget()
    assert model.score(sentence) == plain
    assert model.advance(pickle.loads(pickle.dumps(state)), "Quillith")[0] == pytest.approx(step)
    assert saved == {path: path.read_bytes() for path in bpe_run.rglob("*") if path.is_file()}


def test_threads_share_a_model_that_recalls(bpe_run):
    model = rnnlm_cli.load(bpe_run, cache=True)
    model.remember(NAMES)
    prompts = [NAMES[:length] for length in range(5, 60, 4)]

    def work(prompt):
        return (
            model.score(prompt),
            model.complete(prompt, 1)[0][0],
            model.advance(model.start(prompt), "x")[0],
        )

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(work, prompts))
    assert found == [pytest.approx(work(prompt), abs=1e-3) for prompt in prompts]


def test_a_prompts_earlier_lines_are_recalled_by_a_model_of_lines(bpe_run):
    prompt = NAMES + "\n\nSo Zor"
    assert rnnlm_cli.load(bpe_run, cache=True).complete(prompt, 1)[0][0] == "Zorblax"


@pytest.mark.parametrize("flags", [[], ["--per-token"], ["--per-word"]])
def test_score_adds_up_to_eval(cli, bpe_run, flags):
    text = write("t.txt", NAMES * 3)
    rows = cli("score", text, "-m", bpe_run, "--cache", "--json", *flags).rows
    whole = cli("eval", text, "-m", bpe_run, "--cache", "--json").json
    assert sum(row["log10_prob"] for row in rows) == pytest.approx(whole["log10_prob"], abs=1e-3)
    assert rows[2]["log10_prob"] > rows[0]["log10_prob"] / 2


def test_eval_says_what_it_recalls(cli, bpe_run):
    command = ["eval", write("t.txt", NAMES), "-m", bpe_run / "model.rnnlm"]
    flags = ["--remember", write("a.txt", NAMES), "--remember", write("b.txt", "More.")]
    found = cli(*command, *flags, "--json").json
    assert found["adaptive"] == "cache" and found["adaptive_settings"] == {
        "remember": ["a.txt", "b.txt"]
    }
    assert found["perplexity"] < cli(*command, "--cache", "--json").json["perplexity"] / 3
    assert "recalls a.txt and b.txt" in cli(*command, *flags).out
    assert "Choose one" in cli(*command, *flags, "--dynamic", status=2).err
    assert "There is no file" in cli(*command, "--remember", "absent.txt", status=2).err
    assert "standard input" in cli(*command, "--remember", "-", status=2).err


@pytest.mark.parametrize(
    "flags", [[], ["--temperature", 0.7], ["--beam", 2], ["--pattern", "[A-Za-z ]+"], ["--new"]]
)
def test_a_samples_probability_is_its_score(cli, word_run, flags):
    flags = [*flags, "--remember", write("r.txt", "the sea is the lamp\n" * 3), "-m", word_run]
    flags += [] if "--beam" in flags else ["--seed", 1, "--count", 8]
    model = rnnlm_cli.load(word_run)
    model.remember("the sea is the lamp\n" * 3)
    samples = [row for row in cli("sample", *flags, "--json").rows if row["finished"]]
    assert samples
    for sample in samples:
        assert sample["log10_prob"] == pytest.approx(model.score(sample["text"]), abs=1e-2)


def test_rescore_choose_and_complete_prefer_what_is_remembered(cli, bpe_run):
    flags = ["-m", bpe_run, "--remember", write("names.txt", NAMES)]
    listed = write(
        "n.tsv", "a\t-1\tThen Tom gave the lamp.\na\t-1\tThen Zorblax gave Quillith the lamp.\n"
    )
    assert (
        "Tom" in cli("rescore", listed, *flags[:2]).out
        and "Zorblax" in cli("rescore", listed, *flags).out
    )
    candidates = write("map.txt", "x Tom\nx Zorblax\nmet met\nq Quillith\n")
    command = ["choose", write("keys.txt", "x met q\n"), "--map", candidates]
    assert "Tom" in cli(*command, *flags[:2]).out and "Zorblax" in cli(*command, *flags).out
    assert "Zorblax" in cli("complete", "--prompt", "Then Z", *flags).out
    assert "names.txt" in cli("rescore", listed, *flags, "--out", "names.txt", status=2).err


def test_recall_costs_little_on_a_text_with_nothing_to_recall(word_run):
    words = ENGLISH.read_text("utf-8").lower().split()[:60]
    plain, recalling = (rnnlm_cli.load(word_run, cache=cache) for cache in (False, True))
    text = " ".join(dict.fromkeys(words))
    assert math.isclose(recalling.score(text), plain.score(text), rel_tol=0.15)


def test_a_sample_finishes_a_recalled_name_but_does_not_copy_for_long(bpe_run):
    model = rnnlm_cli.load(bpe_run)
    model.remember(NAMES * 20)
    samples = [each.text for each in model.sample("Then Zor", count=20, temperature=0.8, seed=1)]
    assert sum(text.startswith("Then Zorblax") for text in samples) >= 15
    assert sum("Then Zorblax gave Quillith the lamp." in text for text in samples) <= 5


def test_remembered_unknown_words_do_not_make_junk_likelier(word_run):
    model = rnnlm_cli.load(word_run, cache=True)
    before = model.full_scores("qqq")
    model.remember("zorblax quillith xyzzy plugh\n" * 20)
    assert next(model.full_scores("qqq"))[0] <= next(before)[0]
