import json
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rnnlm_cli
from rnnlm_cli.text.normalise import folded, lowered, uppered
from rnnlm_cli.text.tokenizers.saved import from_dict
from tests.tools import CASES, ENGLISH, write

TEXTS = st.text("aIİiıßẞΣσςéÎΐ친 ’'")


@given(TEXTS, st.sampled_from("iı"))
def test_no_change_of_case_or_of_composition_changes_the_folded_text(text, small_i):
    forms = [text.lower(), text.upper(), lowered(text, small_i), uppered(text, small_i)]
    forms.append(unicodedata.normalize("NFD", text))
    assert set(map(folded, forms)) == {folded(text)} == {"".join(map(folded, text))}


@pytest.mark.parametrize("given_list", [False, True])
@pytest.mark.parametrize(
    "corpus, small_i", [(ENGLISH, "i"), (CASES / "turkish_capital_labels" / "text.txt", "ı")]
)
def test_the_training_text_says_what_lowercase_makes_of_i(cli, corpus, small_i, given_list):
    text = write("t", "Kadıköy İzmir\n" * 9 + corpus.read_text("utf-8"))
    letters = write("letters", "\n".join("|ıiabcçdefgğhjklmnoöpqrsştuüvwxyz.,"))
    cli(
        "ngram", text, "--lowercase", "--tokenizer", letters if given_list else "char", "--out", "m"
    )
    assert rnnlm_cli.load("m").tokenize("Iİiı") == [small_i, "i", "i", "ı"]

    saved = json.loads(Path("m/tokenizer.json").read_text("utf-8"))
    assert saved["lowercase"] == small_i
    assert from_dict(saved | {"lowercase": True}).prepared("Iİ") == "Iİ".lower()  # older formats
