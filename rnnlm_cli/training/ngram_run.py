"""`rnnlm ngram`, and the trigram that `rnnlm train` sets its result beside. No torch."""

from pathlib import Path

from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.events import Choice, Watcher, perplexity
from rnnlm_cli.models.ngram_model import NgramModel
from rnnlm_cli.ngram.arpa import write_arpa
from rnnlm_cli.ngram.estimate import FALLBACK_DISCOUNTS, estimate
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.settings.training import Reading, Tokenizing
from rnnlm_cli.storage.files import require_writable, write_arrays, write_atomically
from rnnlm_cli.storage.record import Summary
from rnnlm_cli.storage.run import Run
from rnnlm_cli.system.machine import free_bytes
from rnnlm_cli.text.corpus.prepare import Corpus
from rnnlm_cli.text.sequences import MULTILINE
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer
from rnnlm_cli.training.request import Request, finish, prepare_run

MAX_TOKENS = 50_000_000
_MOST_VALID_TOKENS = 2_000_000


def train_ngram(request: Request, order: int, arpa: Path | None, watcher: Watcher) -> Summary:
    sources, plan = request.sources(watcher), Plan(request.given)
    with Run.create(request.out, request.corpus[0], "ngram", order=order) as run:
        if arpa:
            require_writable(arpa, [*sources.train, *sources.valid, *sources.test])
            if arpa.suffix.lower() in (".zip", ".zst", ".7z", ".lz4", ".lzma"):
                raise InputError(f"--arpa cannot write {arpa.suffix}. Use .gz, .bz2 or .xz.")
        if parent := request.parent():
            plan.settle("sequence", parent.settings().sequence, f"as in {parent.path}")
        corpus = prepare_run(run, request, sources, plan, watcher)
        tokens, tokenizer = corpus.train.tokens, corpus.tokenizer
        if arpa:
            _warn_of_arpa_limits(arpa, tokenizer, plan.get("sequence"), order)
        _require_room(tokens, order)
        watcher.planned(
            f"{run.path}: Kneser-Ney {order}-gram on {tokens:,} tokens, "
            f"vocabulary {len(tokenizer):,}",
            [*plan.choices, Choice("order", order, "tokens in the longest n-gram")],
        )
        found = estimate(corpus.train.ids[:], tokenizer, order)
        if found.fallback_orders:
            watcher.note(
                f"The counts of order {', '.join(map(str, found.fallback_orders))} are too few to "
                f"estimate discounts, so these are used: {', '.join(map(str, FALLBACK_DISCOUNTS))}."
            )
        model = NgramModel(found.table, tokenizer, plan.get("sequence"))
        final = _validate(model, corpus, _MOST_VALID_TOKENS)
        write_atomically(run.config_path, plan.as_toml(Reading.names() + Tokenizing.names()))
        write_arrays(run.model_path, found.table.as_arrays(), {"discounts": found.discounts})
        if arpa:
            write_arpa(arpa, found.table, tokenizer)
        run.update(parameters=sum(len(x.keys) for x in found.table.levels))
        seconds = watcher.clock()
        return finish(run, corpus, model.sequence, *final, tokens_trained=tokens, seconds=seconds)


def _warn_of_arpa_limits(arpa: Path, tokenizer: Tokenizer, sequence: str, order: int) -> None:
    if tokenizer.kind != "word":
        warn(
            f"{arpa} will hold {tokenizer.kind} tokens, and suit only text that is already cut "
            "into those. For a model of words, use --tokenizer word."
        )
    if tokenizer.lowercase:
        warn(f"An ARPA file cannot record --lowercase, so {arpa} will suit only lower-case text.")
    if sequence in MULTILINE:
        warn(
            f"Tools read {arpa} with one sentence on each line, but this model is of {sequence}s. "
            "For a model of lines, use --sequence line."
        )
    if order == 1:
        warn(f"KenLM refuses a model of order 1, so it will not read {arpa}. Use --order 2.")


def trigram_perplexity(corpus: Corpus, sequence: str, valid_tokens: int) -> float:
    table = estimate(corpus.train.ids[:], corpus.tokenizer, 3).table
    return perplexity(
        _validate(NgramModel(table, corpus.tokenizer, sequence), corpus, valid_tokens)[0]
    )


def _validate(model: NgramModel, corpus: Corpus, tokens: int) -> tuple[float, int]:
    """The mean loss, and over how many tokens."""
    log_probs = model.text_scorer()(corpus.valid.excerpt(tokens, model.sequence == "stream"))
    return -float(log_probs.mean()), len(log_probs)


def _bytes_a_token(order: int) -> int:
    return 60 + 45 * order


def most_tokens(order: int) -> int:
    return min(MAX_TOKENS, free_bytes() // _bytes_a_token(order))


def _require_room(tokens: int, order: int) -> None:
    needed = tokens * _bytes_a_token(order)
    if tokens > most_tokens(order):
        raise InputError(
            f"{tokens:,} tokens are too many: the limit is {MAX_TOKENS:,}, and order {order} "
            f"needs about {needed / 1e9:.1f} GB of free memory. Estimate the model with KenLM's "
            "lmplz, which works on disk, and give its ARPA file to --model."
        )
