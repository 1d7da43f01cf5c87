"""The values that pass from one stage of `train` to the next."""

from dataclasses import dataclass, field

from rnnlm_cli.arrays import Arrays
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.storage.record import Validation
from rnnlm_cli.text.corpus.prepare import Prepared
from rnnlm_cli.text.corpus.store import Corpus
from rnnlm_cli.training.ngram_part import NgramPart


@dataclass(frozen=True)
class Text:
    """The user's text as token ids."""

    prepared: Prepared
    plan: Plan  # with the choices that reading has made
    seconds: float  # on the clock when it was ready


@dataclass(frozen=True, kw_only=True)
class Start:
    """What training starts from. With the defaults, that is random weights."""

    weights: Arrays = field(default_factory=dict)  # any that are not random
    inherited: bool = False  # they are a trained model's
    continues: bool = False  # which was trained on this same text
    earlier_tokens: int = 0  # that it read of this text
    ngram: NgramPart | None = None  # of a run trained --with-ngram

    @property
    def fine_tunes(self) -> bool:
        return self.inherited and not self.continues


@dataclass(frozen=True)
class Job:
    """All that is needed to fit a network."""

    corpus: Corpus
    plan: Plan
    validation: Validation
    start: Start = field(default_factory=Start)


@dataclass(frozen=True, kw_only=True)
class Result:
    """What fitting a model measured. The fields are those of `Summary`."""

    valid_perplexity: float
    valid_tokens: int
    tokens_trained: int
    seconds: float
    trigram_perplexity: float | None = None
    start_perplexity: float | None = None
    mix_weight: float | None = None
    recurrent_perplexity: float | None = None
    ngram_perplexity: float | None = None
