import io
import json
from pathlib import Path

import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st

from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.text.normalise import normalise
from rnnlm_cli.text.sequences import choose_sequence, choose_tokenizer
from rnnlm_cli.text.tokenizers.saved import load_outside
from rnnlm_cli.text.tokenizers.subword import learn_subwords
from rnnlm_cli.text.tokenizers.tokenizer import Detokenizer
from rnnlm_cli.text.tokenizers.vocabulary import learn_tokenizer
from rnnlm_cli.text.tokenizers.words import END, indexed_words
from tests.tools import CHINESE, ENGLISH, QUICK, write

LINES = ENGLISH.read_text(encoding="utf-8").splitlines()
BPE = learn_subwords(LINES, 500, False)
AWKWARD = st.sampled_from(["\n", " ", "  ", "\t", "▁", "<eos>", "<unk>", "the", "喜欢", "\u2028"])
TEXTS = st.lists(AWKWARD | st.text(max_size=5)).map("".join).map(normalise)


def decode(tokenizer, ids):
    return "".join(map(Detokenizer(tokenizer).push, ids))


def learnt(kind, lines, **given):
    return learn_tokenizer(kind, [lines], 1000, Settings.of(**given))[0]


@given(TEXTS)
def test_bpe_gives_back_any_normalised_text(text):
    encoded = BPE.encode([text])
    assert decode(BPE, encoded.ids[:-1].tolist()) == text
    assert not encoded.oov.any() and BPE.eos not in encoded.ids[:-1]


@given(TEXTS.filter(bool))
def test_char_gives_back_any_normalised_text(text):
    tokenizer = learnt("char", [text])
    assert decode(tokenizer, tokenizer.encode([text]).ids[:-1].tolist()) == text


@given(
    st.lists(TEXTS | st.sampled_from(["a\0", "a", "eight ch\u3000ninechars 喜欢喜欢"]), max_size=6)
)
def test_words_in_bulk_equal_words_one_text_at_a_time(texts):
    tokenizer = learnt("word", ["the the", *texts], min_count=1)
    assert set(tokenizer.tokens) >= set(" ".join(texts).split())
    few, many = tokenizer.encode([*texts, "zz"]), tokenizer.encode([*texts, "zz"] * 100)
    for name in ("ids", "lengths", "oov"):
        assert getattr(many, name).tolist() == getattr(few, name).tolist() * 100


def test_words_in_bulk_survive_collisions():
    texts = [f"w{n} {n * 7919}" for n in range(20_000)]
    words, indices = indexed_words(texts)
    assert [words[i] for i in indices if words[i] != END] == " ".join(texts).split()


def test_equally_common_words_keep_their_order_from_release_to_release():
    tokenizer = learnt("word", ["watermelon ab blackberry ba z the the"], min_count=1)
    assert tokenizer.tokens[3:] == ["the", "z", "ba", "ab", "watermelon", "blackberry"]


def test_normalising_is_nfc_and_leaves_chinese_punctuation():
    assert normalise("\ufeffcafe\u0301\u00a0x \r\n好，！\u2028a\t") == "café x\n好，！\u2028a"


def test_words_seen_once_become_unk_unless_the_text_has_its_own():
    assert learnt("word", ["a a b"]).encode(["a b"]).oov.tolist() == [False, True, False]
    own = learnt("word", ["a a b <unk>"]).encode(["b <unk> c"])
    assert own.oov.tolist() == [False, False, True, False] and own.ids[1] == own.ids[2]


def test_literal_specials_stay_text_and_sentence_markers_are_not_doubled():
    tokenizer = learnt("word", ["<s> <eos> <bos> </s>"] * 2)
    ids = tokenizer.encode(["<s> <eos> <bos> </s>"]).ids.tolist()
    assert len(ids) == 3 and not {tokenizer.eos, tokenizer.bos, tokenizer.unk} & set(ids[:2])


def test_vocab_size_counts_the_specials():
    assert len(learnt("word", LINES, vocab_size=20)) == 20
    with pytest.raises(InputError, match="too small"):
        learn_subwords(LINES, 20, False)


@pytest.mark.parametrize(
    "lines, tokenizer, sequence",
    [
        (["a <unk> sat on the mat"] * 9, "word", "line"),
        (CHINESE.read_text(encoding="utf-8").splitlines(), "char", "line"),
        (["emma", "olivia", "mary ann"], "char", "line"),
        (["The sea was calm that night, and", "nobody slept at all.", ""] * 9, "bpe", "paragraph"),
        (["word " * 3000], "bpe", "stream"),
    ],
)
def test_automatic_choices(lines, tokenizer, sequence):
    assert (choose_tokenizer(lines)[0], choose_sequence(lines)[0]) == (tokenizer, sequence)


def test_a_token_list_keeps_its_ids_and_may_share_start_and_end():
    path = write("tokens.txt", "▁the 3\r\n<blk> 0\r\n<sos/eos> 1\r\n<unk> 2\r\n▁ 4\r\ns 5\r\n")
    tokenizer = load_outside(path)
    assert tokenizer.encode(["thes s x"]).ids.tolist() == [3, 5, 4, 5, 4, 2, 1]
    assert (tokenizer.bos, tokenizer.never_predicted) == (1, [0])


def test_missing_specials_are_appended():
    tokenizer = load_outside(write("words.txt", "cat\ndog\n"))
    assert tokenizer.encode(["dog cat bird"]).ids.tolist() == [1, 0, 2, 4]


@pytest.mark.parametrize(
    "text, cause", [("a 0\nb 2\n", "id 1"), ("a\na\n", "lines 1 and 2"), ("", "list")]
)
def test_a_faulty_token_list_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        load_outside(write("tokens.txt", text))


def test_an_outside_sentencepiece_model_trains_with_its_ids(cli):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(LINES), model_writer=model, vocab_size=120, minloglevel=2,
        user_defined_symbols=["<blk>", "<sos/eos>"], unk_id=2, bos_id=-1, eos_id=-1,
    )  # fmt: skip
    cli("train", ENGLISH, "--tokenizer", write("bpe.model", model.getvalue()), "--out", "r", *QUICK)
    reference = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    saved = load_outside(Path("r"))
    assert saved.encode(LINES[:1]).ids.tolist() == [*reference.encode(LINES[0]), 1]
    assert "<blk>" not in cli("sample", "-m", "r", "--temperature", 100, "--count", 20).out


def test_a_run_lends_its_tokenizer(cli, bpe_run):
    cli("ngram", CHINESE, "--tokenizer", bpe_run, "--out", "n")
    lent, own = (json.loads((r / "tokenizer.json").read_bytes()) for r in (bpe_run, Path("n")))
    assert lent == own
