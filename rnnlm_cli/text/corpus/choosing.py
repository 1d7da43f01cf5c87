"""The choices that depend on what kind of text a corpus is: its sequences and its tokenizer."""

import dataclasses
from pathlib import Path

from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.settings.group import LEARNT_TOKENIZERS
from rnnlm_cli.text.corpus.copy import Copy
from rnnlm_cli.text.corpus.earlier_run import EarlierRun
from rnnlm_cli.text.corpus.parts import Parts
from rnnlm_cli.text.letter_case import small_i_of
from rnnlm_cli.text.sequences import choose_sequence, choose_tokenizer
from rnnlm_cli.text.tokenizers.extending import with_labels, with_new_tokens
from rnnlm_cli.text.tokenizers.outside import load_outside, require_cut_text
from rnnlm_cli.text.tokenizers.tokenizer import ListTokenizer, Tokenizer
from rnnlm_cli.text.tokenizers.vocabulary import learn_tokenizer


def given_tokenizer(plan: Plan, earlier: EarlierRun | None) -> Tokenizer | None:
    """None if one is to be learnt from the text."""
    name = plan.get("tokenizer")
    if earlier:
        tokenizer = earlier.tokenizer
    elif name in ("auto", *LEARNT_TOKENIZERS):
        return None
    else:
        tokenizer = load_outside(Path(name).expanduser())
    if plan.given.get("vocab_size", len(tokenizer)) < len(tokenizer):
        raise InputError(f"--tokenizer {name} fixes the vocabulary. Leave out --vocab-size.")
    return tokenizer


def choose_kinds(
    corpus: Copy, given: Tokenizer | None, plan: Plan, for_arpa: bool
) -> Tokenizer | None:
    """Choose the kind of tokens and of sequences. Returns `given`, as it suits this text."""
    sample = corpus.sample()
    kind, reason = choose_tokenizer(sample)
    if for_arpa and kind == "bpe":
        kind, reason = "word", "other tools read an ARPA file as words"
    plan.choose("tokenizer", kind, reason)
    why_documents = corpus.why_documents()
    if for_arpa:
        plan.choose("sequence", "line", "other tools give an ARPA model one sentence at a time")
    elif why_documents:
        plan.choose("sequence", "document", why_documents)
    elif corpus.labels:
        plan.choose("sequence", "line", "each record is a line with a label")
    else:
        plan.choose("sequence", *choose_sequence(sample))

    first_lines = [line for line in sample if line][:20]
    if all(line.startswith('{"') and line.endswith("}") for line in first_lines):
        warn("This looks like JSON Lines. To read only the text, name its key with --field.")
    if given:
        require_cut_text(given, "\n".join(sample))
    text = "".join(sample)
    if given and plan.get("lowercase") and not given.lowercase:
        given = dataclasses.replace(given, lowercase=small_i_of(text))
    if isinstance(given, ListTokenizer) and "|" in text and " " not in text:
        return dataclasses.replace(given, separator=None)  # here the bar is a character
    return given


def make_tokenizer(
    given: Tokenizer | None, grows: bool, parts: Parts, plan: Plan
) -> tuple[Tokenizer, list[str]]:
    """The run's tokenizer, and the tokens that were added to a given one."""
    added: list[str] = []
    blocks = parts.blocks("train", "Counting")
    if given is None:
        size_bytes = parts.texts["train"].stat().st_size
        tokenizer = learn_tokenizer(plan.get("tokenizer"), blocks, size_bytes, plan)
    elif grows:
        tokenizer = with_new_tokens(given, blocks, plan)
        added = list(tokenizer.tokens[len(given) :])
    else:
        tokenizer = given
    return with_labels(tokenizer, plan.get("label"), parts.label_counts()), added
