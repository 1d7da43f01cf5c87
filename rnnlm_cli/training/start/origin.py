"""What fitting starts from, besides the corpus and the settings."""

from dataclasses import dataclass, field

from rnnlm_cli.arrays import Arrays, Ids
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.storage.packed.model_file import Description
from rnnlm_cli.storage.record import Validation
from rnnlm_cli.system.load import LoadWatch
from rnnlm_cli.system.machine import torchrun_placement
from rnnlm_cli.text.corpus.store import Corpus
from rnnlm_cli.training.ngram_part import NgramPart


@dataclass(frozen=True, kw_only=True)
class Start:
    weights: Arrays = field(default_factory=dict)  # any that are not random
    ngram: NgramPart | None = None  # of a run trained --with-ngram
    validation: Validation = field(default_factory=lambda: Validation(1, 1, 1))
    load: LoadWatch | None = None  # given if it may use fewer threads while the machine is busy
    row_counts: Ids | None = None  # of the lookup rows, if planning has counted them

    inherited: bool = False  # the weights are a trained model's
    file_bytes: int = 0  # the size of the file that they came from, if they were packed
    recited: int = 0  # private strings of other texts, which they give away
    continues: bool = False  # they were trained on this same text
    earlier_tokens: int = 0  # that they read of it
    packed_weights: bytes = b""  # the same weights as a model file holds them
    stays_rounded: bool = False  # to the steps of `packed_weights`, all through training


def describe(corpus: Corpus, settings: Settings) -> Description:
    return Description(
        settings=settings, tokenizer=corpus.tokenizer, has_own_tokens=corpus.has_own_tokens
    )


def watch_of_load(settings: Settings) -> LoadWatch | None:
    """A run that is planned in epochs keeps its threads, since its exact result depends on them.

    So do workers, which would take each other for other programs.
    """
    is_alone = settings.workers == 1 and not torchrun_placement()
    return LoadWatch() if settings.time and is_alone and not settings.is_given("threads") else None
