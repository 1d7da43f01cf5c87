"""`train --with-ngram`: a Kneser-Ney model beside the network, within the time and the size."""

import math
from typing import Any

from rnnlm_cli.arrays import Floats
from rnnlm_cli.errors import InputError
from rnnlm_cli.events import Watcher, perplexity
from rnnlm_cli.models.mixed_model import TUNING_TOKENS, likeliest_weight, mixed
from rnnlm_cli.models.ngram_model import NgramModel
from rnnlm_cli.ngram.estimate import estimate
from rnnlm_cli.settings.checks import parse_seconds
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.storage.files import write_arrays
from rnnlm_cli.storage.run import Run
from rnnlm_cli.text.corpus.prepare import Corpus
from rnnlm_cli.text.tokenizers.tokenizer import Encoded
from rnnlm_cli.training.ngram_run import most_tokens
from rnnlm_cli.training.plan.size import allowed_bytes, in_megabytes, spare_bytes
from rnnlm_cli.training.plan.tables import SMALL_ALPHABET

_ORDER, _ORDER_FOR_LETTERS, _LOWEST_ORDER = 5, 6, 3
_SHARE_OF_TIME, _SHARE_OF_SIZE = 0.15, 0.5
_SECONDS_A_TOKEN_AND_ORDER = 2e-7  # on the reference machine
_UNFITTED_WEIGHT = 0.3  # until the run finishes


def add_ngram(run: Run, corpus: Corpus, plan: Plan, fine_tuning: bool, watcher: Watcher) -> int:
    """Estimate the n-gram part and save it. Returns its size in bytes."""
    settings = plan.settings
    spare = spare_bytes(plan, len(corpus.tokenizer), fine_tuning)
    room = max(0.0, min(_SHARE_OF_SIZE * allowed_bytes(settings), spare))
    tokens, seconds = corpus.train.tokens, parse_seconds(settings.time or "999999h")

    def limit(order: int) -> int:
        in_time = _SHARE_OF_TIME * seconds / (_SECONDS_A_TOKEN_AND_ORDER * order)
        return math.ceil(min(most_tokens(order), in_time))

    wanted = _ORDER_FOR_LETTERS if len(corpus.tokenizer) < SMALL_ALPHABET else _ORDER
    order = next((n for n in range(wanted, _LOWEST_ORDER, -1) if tokens <= limit(n)), _LOWEST_ORDER)
    text = corpus.train.excerpt(limit(order), in_runs=True)
    found = estimate(text.ids, corpus.tokenizer, order, room)
    write_arrays(run.ngram_path, found.table.as_arrays(), {"discounts": found.discounts})
    run.update(order=order, ngram_weight=_UNFITTED_WEIGHT)
    size = run.ngram_path.stat().st_size
    if size > room:
        raise InputError(
            f"Even the smallest n-gram part takes {in_megabytes(size)}, and --max-size leaves it "
            f"only {in_megabytes(room)}. Raise that, or leave out --with-ngram."
        )
    notes = [f"The n-gram part is a Kneser-Ney {order}-gram of {in_megabytes(size)}."]
    if order < wanted:
        notes.append(f"A {wanted}-gram would need too much time or memory.")
    if len(text.ids) < tokens:
        notes.append(
            f"For the same reason, it reads only {len(text.ids) / tokens:.0%} of the text."
        )
    if found.pruning:
        notes.append(
            f"To fit in {in_megabytes(room)}, which --max-size can raise, it leaves out "
            + "n-grams of {} tokens or more that appear under {} times.".format(*found.pruning)
        )
    watcher.note(" ".join(notes))
    return size


def fit_mixture(run: Run, text: Encoded, recurrent: Floats) -> tuple[Floats, dict[str, Any]]:
    """Save the weight that suits the validation `text`, given the network's log probabilities.

    Returns those of the mixture, and figures for the summary.
    """
    ngram = NgramModel.load(run, run.ngram_path).text_scorer()(text)
    some = slice(None, None, 1 + len(ngram) // TUNING_TOKENS)
    run.update(ngram_weight=(weight := likeliest_weight(recurrent[some], ngram[some])))
    return mixed(recurrent, ngram, weight), {
        "mix_weight": weight,
        "recurrent_perplexity": perplexity(-float(recurrent.mean())),
        "ngram_perplexity": perplexity(-float(ngram.mean())),
    }
