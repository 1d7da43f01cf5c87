"""The values that pass from one stage of `train` to the next."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from rnnlm_cli.arrays import Arrays
from rnnlm_cli.events import Choice
from rnnlm_cli.models.ngram_model import NgramModel
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.storage.record import Validation
from rnnlm_cli.system.load import LoadWatch
from rnnlm_cli.text.corpus.hashes import Hashes
from rnnlm_cli.text.corpus.prepare import Prepared
from rnnlm_cli.text.corpus.store import Corpus
from rnnlm_cli.text.tokenizers.tokenizer import Encoded
from rnnlm_cli.training.ngram_part import Mixer, NgramPart


@dataclass(frozen=True)
class Text:
    """The user's text as token ids."""

    prepared: Prepared
    plan: Plan  # with the choices that reading has made
    source_hashes: Hashes  # by which no command will replace its files
    extract_profile: Sequence[float]
    seconds: float  # on the clock when it was ready


@dataclass(frozen=True, kw_only=True)
class Start:
    """What training starts from. With the defaults, that is random weights."""

    weights: Arrays = field(default_factory=dict)  # any that are not random
    choices: Sequence[Choice] = ()  # settings that come with them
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
    is_held_out: bool = True  # the validation text, and so fit for choosing a weight on
    load: LoadWatch | None = None  # given if it may use fewer threads while the machine is busy
    mixer: Mixer = field(default_factory=Mixer)

    def final_text(self) -> Encoded:
        """What the last validation reads."""
        in_runs = self.plan.get("sequence") == "stream"
        return self.corpus.valid.excerpt(self.validation.final_tokens, in_runs)

    def with_ngram_scored(self) -> "Job":
        """Fitting needs only the n-gram part's scores of that text, and not its large table."""
        if not self.start.ngram:
            return self
        model = NgramModel(self.start.ngram.table, self.corpus.tokenizer, self.plan.get("sequence"))
        text = self.final_text()
        mixer = Mixer(model.text_scorer()(text), text if self.is_held_out else None)
        return replace(self, start=replace(self.start, ngram=None), mixer=mixer)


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
