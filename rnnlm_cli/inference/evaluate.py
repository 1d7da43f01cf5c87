"""Perplexity and its relatives, from summed totals. docs/evaluation.md has the counting rules."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from rnnlm_cli.errors import warn
from rnnlm_cli.events import perplexity
from rnnlm_cli.models.interface import LanguageModel, TextScorer
from rnnlm_cli.models.texts import trained_share_of
from rnnlm_cli.text.corpus.seen import is_training_figure
from rnnlm_cli.text.labels import like
from rnnlm_cli.text.normalise import is_unspaced

_SPACING_SAMPLE = 100_000
_MANY_UNKNOWN = 0.05  # as a share of the tokens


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
    trained_share: float | None  # of the sequences; None if the model cannot tell

    @property
    def is_training_figure(self) -> bool:
        return is_training_figure(self.trained_share)


def evaluate(
    model: LanguageModel, blocks: Iterable[list[str]], adapted: TextScorer | None = None
) -> Evaluation:
    tokenizer = model.tokenizer
    scorer = model.text_scorer(adapted)
    loss_nats = oov_loss_nats = spelling_loss_nats = 0.0
    tokens = oov = unk_tokens = sequences = characters = words = 0
    beginning = ""  # of the text, to tell whether it has spaces between its words
    counter = trained_share_of(model)
    if tokenizer.numbers:  # the run has a record of its text in that form
        blocks = ([like(text, tokenizer.masked(text)) for text in block] for block in blocks)
    for block in counter.watch(blocks):
        encoded = tokenizer.encode(block)
        if not sequences:
            tokenizer.require_cut(block)
        log_probs = scorer(encoded)
        loss_nats -= float(log_probs.sum())
        oov_loss_nats -= float(log_probs[encoded.oov].sum())
        if encoded.oov.any():
            spelling_loss_nats -= float(tokenizer.spelling_log_probs(block).sum())
        tokens += len(encoded.ids)
        oov += int(encoded.oov.sum())
        unk_tokens += int((encoded.ids == tokenizer.unk).sum())
        text = "\n".join(map(tokenizer.prepared, block)) + "\n"  # one more for each sequence
        sequences += len(block)
        characters += len(text)
        words += len(text.split()) + len(block)
        beginning += text[: _SPACING_SAMPLE - len(beginning)]
    # Figures that compare across tokenizers must pay for all of the text, with an ARPA file too.
    text_loss_nats = loss_nats + spelling_loss_nats
    return Evaluation(
        perplexity=perplexity(loss_nats / tokens),
        perplexity_without_oov=perplexity((loss_nats - oov_loss_nats) / (tokens - oov)),
        cross_entropy_bits=loss_nats / tokens / math.log(2),
        bits_per_character=text_loss_nats / characters / math.log(2),
        word_perplexity=None if is_unspaced(beginning) else perplexity(text_loss_nats / words),
        log10_prob=-loss_nats / math.log(10),
        tokens=tokens,
        oov=oov,
        sequences=sequences,
        unk_tokens=unk_tokens,
        trained_share=counter.share,
    )


def warn_of_unknown_tokens(result: Evaluation) -> None:
    share = result.oov / result.tokens
    if share > _MANY_UNKNOWN:
        warn(
            f"{share:.0%} of the tokens are not in the vocabulary. Perplexity counts each one as "
            "<unk>, which is easy to predict. Compare models by bits per character."
        )
