"""Perplexity and its relatives, from summed totals. docs/evaluation.md has the counting rules."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rnnlm_cli.config import Reading
from rnnlm_cli.errors import InputError
from rnnlm_cli.inference.model import LanguageModel
from rnnlm_cli.inference.ngram import NgramModel
from rnnlm_cli.inference.scoring import TextScorer, text_scorer
from rnnlm_cli.text.normalise import is_unspaced
from rnnlm_cli.text.readers import display_name, expand
from rnnlm_cli.text.sequences import read_lines, sequences
from rnnlm_cli.text.tokenizer import Encoded

_BLOCK_CHARACTERS = 200_000
_SPACING_SAMPLE = 100_000


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    perplexity: float
    perplexity_without_oov: float
    cross_entropy_bits: float
    bits_per_character: float
    word_perplexity: float | None
    log10_prob: float
    tokens: int
    oov: int
    sequences: int
    unk_tokens: int  # read as <unk>: those out of vocabulary, and the text's own


def perplexity(loss_nats: float) -> float:
    """exp of the mean loss, which is 2 to the power of the cross-entropy in bits."""
    return math.inf if loss_nats > 709 else math.exp(loss_nats)


def read_texts(
    paths: Sequence[Path], reading: Reading, sequence: str, most_characters: int = _BLOCK_CHARACTERS
) -> Iterator[list[str]]:
    """The sequences of those files, in blocks of a size that suits a model."""
    block: list[str] = []
    size, blank = 0, True
    for texts in sequences(read_lines(expand(paths), reading, sequence), sequence):
        blank = blank and not any(texts)
        for text in texts:
            if size >= most_characters:
                yield block
                block, size = [], 0
            block.append(text)
            size += len(text) + 1
    if blank:
        raise InputError(f"{display_name(paths[0])} is empty or blank. Give a file with text.")
    yield block


def opening(model: LanguageModel, paths: Sequence[Path], reading: Reading, tokens: int) -> Encoded:
    """About the first `tokens` tokens of a text, for tuning or probing."""
    text = model.tokenizer.encode(next(read_texts(paths, reading, model.sequence, 8 * tokens)))
    lengths = text.lengths[text.lengths.cumsum() - text.lengths < tokens]
    lengths[-1] -= max(0, lengths.sum() - tokens)
    return Encoded(text.ids[:tokens], lengths, text.oov[:tokens])


def evaluate(
    model: LanguageModel, blocks: Iterable[list[str]], scorer: TextScorer | None = None
) -> Evaluation:
    tokenizer = model.tokenizer
    if isinstance(model, NgramModel):
        scorer = model.score_text
    scorer = scorer or text_scorer(model.score, tokenizer, model.sequence)
    loss_nats = oov_loss_nats = 0.0
    tokens = oov = unk_tokens = count = characters = words = 0
    sample = ""
    for block in blocks:
        encoded = tokenizer.encode(block)
        log_probs = scorer(encoded)
        loss_nats -= float(log_probs.sum())
        oov_loss_nats -= float(log_probs[encoded.oov].sum())
        tokens += len(encoded.ids)
        oov += int(encoded.oov.sum())
        unk_tokens += int((encoded.ids == tokenizer.unk).sum())
        text = "\n".join(map(tokenizer.prepared, block)) + "\n"  # one more for each sequence
        count += len(block)
        characters += len(text)
        words += len(text.split()) + len(block)
        sample += text[: _SPACING_SAMPLE - len(sample)]
    return Evaluation(
        perplexity=perplexity(loss_nats / tokens),
        perplexity_without_oov=perplexity((loss_nats - oov_loss_nats) / (tokens - oov)),
        cross_entropy_bits=loss_nats / tokens / math.log(2),
        bits_per_character=loss_nats / characters / math.log(2),
        word_perplexity=None if is_unspaced(sample) else perplexity(loss_nats / words),
        log10_prob=-loss_nats / math.log(10),
        tokens=tokens,
        oov=oov,
        sequences=count,
        unk_tokens=unk_tokens,
    )
