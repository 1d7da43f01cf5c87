"""The values that pass from one stage of `train` to the next."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from rnnlm_cli.arrays import Arrays, Ids
from rnnlm_cli.events import Choice
from rnnlm_cli.models.ngram_model import NgramModel
from rnnlm_cli.network.packing import PackedWeights, read_weights
from rnnlm_cli.ngram.packing import entries_of
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.storage.packed.model_file import Description
from rnnlm_cli.storage.record import Validation
from rnnlm_cli.system.load import LoadWatch
from rnnlm_cli.text.corpus.hashes import Hashes
from rnnlm_cli.text.corpus.prepare import Prepared
from rnnlm_cli.text.corpus.store import Corpus
from rnnlm_cli.text.tokenizers.tokenizer import Encoded
from rnnlm_cli.training.ngram_part import Mixer, NgramPart
from rnnlm_cli.training.pack.packer import Packer
from rnnlm_cli.training.plan.facts import Origin
from rnnlm_cli.training.plan.size import allowed_bytes


@dataclass(frozen=True)
class Text:
    """The user's text as token ids."""

    prepared: Prepared
    plan: Plan  # with the choices that reading has made
    source_hashes: Hashes  # by which no command will replace its files
    seconds: float  # on the clock when it was ready

    @property
    def description(self) -> Description:
        return Description(
            settings=self.plan.settings,
            tokenizer=self.prepared.corpus.tokenizer,
            has_own_tokens=not self.prepared.outside_tokens,
        )


@dataclass(frozen=True, kw_only=True)
class Start:
    """What training starts from. With the defaults, that is random weights."""

    weights: Arrays = field(default_factory=dict)  # any that are not random
    choices: Sequence[Choice] = ()  # settings that come with them
    inherited: bool = False  # they are a trained model's
    continues: bool = False  # which was trained on this same text
    earlier_tokens: int = 0  # that it read of this text
    packed_weights: bytes = b""  # the same weights as a model file holds them, if it continues
    stays_rounded: bool = False  # to the steps of `packed_weights`, all through training
    file_bytes: int = 0  # the size of the file that they came from, if they were packed
    recited: int = 0  # private strings of other texts, which they give away
    ngram: NgramPart | None = None  # of a run trained --with-ngram

    @property
    def origin(self) -> Origin:
        """What the plan needs to know of it."""
        return Origin(
            inherited=self.inherited,
            continues=self.continues,
            earlier_tokens=self.earlier_tokens,
            packed_bytes=len(self.packed_weights),
        )


@dataclass(frozen=True)
class Job:
    """All that is needed to fit a network."""

    corpus: Corpus
    plan: Plan
    validation: Validation
    description: Description  # of the model's file. Its settings and n-gram part come later
    start: Start = field(default_factory=Start)
    is_held_out: bool = True  # the validation text, and so fit for choosing a weight on
    load: LoadWatch | None = None  # given if it may use fewer threads while the machine is busy
    row_counts: Ids | None = None  # of the lookup rows, if planning has counted them
    mixer: Mixer = field(default_factory=Mixer)
    ngram_bytes: bytes = b""  # the n-gram part, packed

    def packed_start(self) -> PackedWeights:
        vocab_size = len(self.corpus.tokenizer)
        return read_weights(self.start.packed_weights, self.plan.settings, vocab_size)

    @property
    def packer(self) -> Packer:
        settings = self.plan.settings
        description = replace(self.description, settings=settings, ngram_weight=0.0)
        return Packer(description, self.ngram_bytes, allowed_bytes(settings))

    def final_text(self) -> Encoded:
        """What the last validation reads."""
        in_runs = self.plan.get("sequence") == "stream"
        return self.corpus.valid.excerpt(self.validation.final_tokens, in_runs)

    def with_ngram_scored(self) -> "Job":
        """Fitting needs the n-gram part's scores of that text and its bytes, but not its table."""
        ngram = self.start.ngram
        if not ngram:
            return self
        model = NgramModel(ngram.rounded(), self.corpus.tokenizer, self.plan.get("sequence"))
        text = self.final_text()
        return replace(
            self,
            description=replace(self.description, ngram_entries=entries_of(ngram.table)),
            start=replace(self.start, ngram=None),
            mixer=Mixer(model.text_scorer()(text), text if self.is_held_out else None),
            ngram_bytes=ngram.packed,
        )


@dataclass(frozen=True, kw_only=True)
class Result:
    """What fitting a model measured. The fields are those of `Summary`."""

    valid_perplexity: float
    valid_tokens: int
    tokens_trained: int
    parameters: int
    seconds: float
    trigram_perplexity: float | None = None
    start_perplexity: float | None = None
    mix_weight: float | None = None
    recurrent_perplexity: float | None = None
    ngram_perplexity: float | None = None
