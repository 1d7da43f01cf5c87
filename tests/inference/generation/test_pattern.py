import itertools
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rnnlm_cli import InputError
from rnnlm_cli.inference.generation.pattern import START, compiled
from rnnlm_cli.inference.generation.prompt import Prompt
from rnnlm_cli.inference.generation.sample import beam_search
from rnnlm_cli.models.loading import load_model
from rnnlm_cli.settings.inference import Sampling, Using
from tests.inference.generation.brute_force import all_texts, samples, tiny
from tests.tools import random_model


def patterns(*atoms):
    repeats = st.sampled_from(["*", "+", "?", "{2}", "{1,3}", "{,2}", "{2,}", "*?"])
    return st.recursive(
        st.sampled_from(atoms),
        lambda inner: st.one_of(
            st.tuples(inner, inner).map("".join),
            st.tuples(inner, inner).map("({0[0]}|{0[1]})".format),
            st.tuples(inner, repeats).map("(?:{0[0]}){0[1]}".format),
        ),
        max_leaves=6,
    )


ATOMS = [
    "a",
    "港",
    ".",
    "",
    "^",
    r"\Z",
    r"\w",
    r"\W",
    r"[^a\d]",
    "[a-é]",
    "(?i:é)",
    "(?s:.)",
    r"(?a:\w)",
    r"(?a:(?u:\w))",
    "(?i:[^é])",
    "(?x: a )",
]


@given(patterns(*ATOMS))
def test_the_automaton_accepts_what_python_matches(pattern):
    automaton = compiled(pattern)
    for length in range(4):
        for text in map("".join, itertools.product("aÉ港7\n", repeat=length)):
            accepted = automaton.run(START, text) in automaton.accepting
            assert accepted == bool(re.fullmatch(pattern, text)), text


MODELS = [tiny("char"), tiny("word", "ngram"), tiny("piece", "mixed", sequence="stream")]


@pytest.mark.parametrize("model", MODELS)
@given(patterns("a", "b", " ", ".", "[ab]", "ab"))
def test_a_pattern_allows_exactly_the_texts_that_match_and_fit(model, pattern):
    expected = {text for text in all_texts(model, 3) if re.fullmatch(pattern, text)}
    options = Sampling(pattern=pattern, max_tokens=3)
    if not expected:
        with pytest.raises(InputError, match=r"--max-tokens is 3|cannot write"):
            samples(model, pattern=pattern, max_tokens=3)
        return
    assert {s.text for s in beam_search(model, Prompt(model, ""), 1000, options)} == expected
    assert {s.text for s in samples(model, pattern=pattern, max_tokens=3, count=30)} <= expected


@pytest.mark.parametrize("options", [{}, {"temperature": 0}, {"top_k": 3}, {"top_p": 0.5}])
@pytest.mark.parametrize(
    "prompt, pattern",
    [
        ("", "[港口]{2}，.😀"),
        ("", r"[\u0800-\uffff]{3}[\x80-\u07ff]"),
        ("The har", r"The har\w{1,9} [a-z ]+\."),
        ("the ", "the [A-Z]é▁.*"),
        ("e\u0301", "e\u0301x+"),
    ],
)
def test_subwords_and_bytes_match_in_any_script(bpe_run, prompt, pattern, options):
    model = load_model(bpe_run, Using())
    for sample in samples(model, prompt, pattern=pattern, count=8, max_tokens=19, **options):
        assert re.fullmatch(pattern, sample.text) and sample.tokens <= 19


def test_the_bytes_of_a_character_count_against_the_limit(bpe_run):
    model = load_model(bpe_run, Using())
    assert samples(model, "a", pattern="a港😀", max_tokens=7)[0].text == "a港😀"
    with pytest.raises(InputError, match="takes 7 tokens"):
        samples(model, "a", pattern="a港😀", max_tokens=6)


def test_a_paragraph_model_writes_the_line_breaks_of_a_pattern(bpe_run):
    model = random_model(tokenizer=load_model(bpe_run, Using()).tokenizer, sequence="paragraph")
    pattern = r"(T\w{2,9}\n){2}E.{3}"
    assert all(re.fullmatch(pattern, s.text) for s in samples(model, pattern=pattern, count=20))


def test_a_stream_gives_one_line_and_earlier_lines_of_the_prompt_are_context(cli, stream_run):
    flags = ["--prompt", "one two\nthe", "--pattern", "the( [a-z]+){3}", "--count", 4, "--json"]
    rows = cli("sample", "-m", stream_run, *flags).rows
    assert len(rows) == 4 and all(row["finished"] for row in rows)
    assert all(re.fullmatch("one two\nthe( [a-z]+){3}", row["text"]) for row in rows)


def test_masking_does_not_change_a_samples_log_probability():
    model = tiny("char")
    free = {
        s.ids: s.log10_prob
        for s in beam_search(model, Prompt(model, "a"), 99, Sampling(max_tokens=3))
    }
    for sample in samples(model, "a", pattern="ab.", max_tokens=3, count=9):
        assert sample.log10_prob == pytest.approx(free[sample.ids], abs=1e-5)


@pytest.mark.parametrize(
    "pattern, words",
    [
        (r"(a)\1", "backreference"),
        ("a(?=b)", "lookahead"),
        ("(?<!a)b", "lookbehind"),
        (r"\ba", "word boundary"),
        ("a++", "possessive"),
        ("(?>a)", "atomic"),
        ("(a)?(?(1)b)", "conditional"),
        ("(?m)^a", "(?m)"),
        ("a(", "not a valid"),
        (r"\p{Han}", "ranges"),
        ("[[:alpha:]]", "ranges"),
        (".*a.{30}", "too large"),
        ("((a{999}){999}){999}", "too large"),
        ("(){999999999}", "too large"),
        ("a{99999999999}", "too large"),
        ("(" * 999 + ")" * 999, "too large"),
        ("the 港", "vocabulary"),
        ("the\nthe", "line break"),
        ("the( the){300}", "--max-tokens is 200"),
        ("x.*", "begins with this prompt"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(cli, word_run, pattern, words):
    result = cli("sample", "-m", word_run, "--prompt", "the", "--pattern", pattern, status=2)
    assert words in result.err and not result.out


def test_a_character_that_the_vocabulary_lacks_is_named(cli, chinese_run):
    error = cli("sample", "-m", chinese_run, "--pattern", r"(?i)龘,\w{2}", status=2).err
    assert "does not have ',', '龘'." in error
