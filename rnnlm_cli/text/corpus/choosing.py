"""The choices that depend on what kind of text a corpus is: its sequences and its tokenizer."""

import dataclasses

from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.text.corpus.copy import Copy
from rnnlm_cli.text.corpus.parts import Parts
from rnnlm_cli.text.normalise import small_i_of
from rnnlm_cli.text.sequences import choose_sequence, choose_tokenizer
from rnnlm_cli.text.tokenizers.saved import load_outside
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer
from rnnlm_cli.text.tokenizers.vocabulary import learn_tokenizer, with_new_tokens


def given_tokenizer(settings: Settings, lent: Tokenizer | None) -> Tokenizer | None:
    """None if one is to be learnt from the text."""
    file = settings.tokenizer_file
    tokenizer = lent or (load_outside(file) if file else None)
    if tokenizer and settings.vocab_size < len(tokenizer):
        raise InputError(
            f"--tokenizer {settings.tokenizer} fixes the vocabulary. Leave out --vocab-size."
        )
    return tokenizer


def choose_kinds(corpus: Copy, sample: list[str], settings: Settings, for_arpa: bool) -> Settings:
    """Choose the kind of tokens and of sequences."""
    kind, why = choose_tokenizer(sample)
    if for_arpa and kind == "bpe":
        kind, why = "word", "other tools read an ARPA file as words"
    settings = settings.choose(why, tokenizer=kind)

    if for_arpa:
        mode, why = "line", "other tools give an ARPA model one sentence at a time"
    elif corpus.why_documents():
        mode, why = "document", corpus.why_documents()
    elif corpus.labels:
        mode, why = "line", "each record is a line with a label"
    else:
        mode, why = choose_sequence(sample)
    return settings.choose(why, sequence=mode)


def suited(given: Tokenizer | None, sample: list[str], settings: Settings) -> Tokenizer | None:
    """A given tokenizer, as it suits this text."""
    if given and settings.lowercase and not given.lowercase:
        given = dataclasses.replace(given, lowercase=small_i_of("".join(sample)))
    return given.suited_to("\n".join(sample)) if given else None


def make_tokenizer(
    given: Tokenizer | None, grows: bool, parts: Parts, settings: Settings
) -> tuple[Tokenizer, Settings]:
    """The run's tokenizer, still without labels."""
    blocks = parts.blocks("train", "Counting")
    if given is None:
        size_bytes = parts.texts["train"].stat().st_size
        return learn_tokenizer(settings.tokenizer, blocks, size_bytes, settings)
    if not grows:
        return given, settings
    return with_new_tokens(given, blocks, settings)
