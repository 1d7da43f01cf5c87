"""`rnnlm ngram`, from the text to a finished run. No torch."""

from pathlib import Path

from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.events import Choice, Watcher, perplexity
from rnnlm_cli.inference.reciting import recited
from rnnlm_cli.models.ngram_model import NgramModel
from rnnlm_cli.ngram.arpa import write_arpa
from rnnlm_cli.ngram.estimate import FALLBACK_DISCOUNTS, estimate
from rnnlm_cli.settings.idle_flags import warn_of_idle_flags
from rnnlm_cli.settings.training import Masking, Reading, Tokenizing
from rnnlm_cli.storage.files import write_arrays, write_atomically
from rnnlm_cli.storage.folders import new_run
from rnnlm_cli.storage.outputs import require_safe_output
from rnnlm_cli.storage.record import Summary
from rnnlm_cli.text.private import load_strings
from rnnlm_cli.text.sequences import MULTILINE
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer
from rnnlm_cli.training import ngram_part
from rnnlm_cli.training.job import Result
from rnnlm_cli.training.request import Request
from rnnlm_cli.training.saving import save_result, save_text
from rnnlm_cli.training.start.reading import read_text, tokenizer_lender

_MOST_VALID_TOKENS = 2_000_000


def train_ngram(request: Request, order: int, arpa: Path | None, watcher: Watcher) -> Summary:
    request = request.without_absolute_paths().with_sources(watcher)
    with new_run(request.out, request.inputs(), "ngram", order=order, paths=request.paths()) as run:
        if arpa:
            _require_arpa_path(arpa, request)
        text = read_text(request, None, run.work, watcher, same_sequence=True, for_arpa=bool(arpa))
        corpus, sequence = text.prepared.corpus, text.plan.get("sequence")
        tokens, tokenizer = corpus.train.tokens, corpus.tokenizer
        warn_of_idle_flags(request.flags, draws_split=text.prepared.drew_its_split)
        if arpa:
            _warn_of_arpa_limits(arpa, tokenizer, sequence, order)
        _require_room(tokens, order)
        watcher.planned(
            f"{run.path}: Kneser-Ney {order}-gram on {tokens:,} tokens, "
            f"vocabulary {len(tokenizer):,}",
            [*text.plan.choices, Choice("order", order, "tokens in the longest n-gram")],
        )

        found = estimate(corpus.train.ids[:], tokenizer, order)
        if found.fallback_orders:
            watcher.note(
                f"The counts of order {', '.join(map(str, found.fallback_orders))} are too few to "
                f"estimate discounts, so these are used: {', '.join(map(str, FALLBACK_DISCOUNTS))}."
            )
        valid = corpus.valid.excerpt(_MOST_VALID_TOKENS, in_runs=sequence == "stream")
        model = NgramModel(found.table, tokenizer, sequence)
        log_probs = model.text_scorer()(valid)
        given_away = recited(model, load_strings(run.work), tokens)

        save_text(run, text)
        names = Reading.names() + Masking.names() + Tokenizing.names()
        write_atomically(run.config_path, text.plan.as_toml(names))
        write_arrays(run.model_path, found.table.as_arrays(), {"discounts": found.discounts})
        if arpa:
            write_arpa(arpa, found.table, tokenizer)
        result = Result(
            valid_perplexity=perplexity(-float(log_probs.mean())),
            valid_tokens=len(log_probs),
            tokens_trained=tokens,
            parameters=sum(len(level.keys) for level in found.table.levels),
            seconds=watcher.clock(),
        )
        return save_result(run, corpus, result, run.model_path, given_away)


def _require_arpa_path(arpa: Path, request: Request) -> None:
    lender = tokenizer_lender(request)
    require_safe_output(arpa, request.inputs(), [lender.path] if lender else [])
    if arpa.suffix.lower() in (".zip", ".zst", ".7z", ".lz4", ".lzma"):
        raise InputError(f"--arpa cannot write {arpa.suffix}. Use .gz, .bz2 or .xz.")


def _warn_of_arpa_limits(arpa: Path, tokenizer: Tokenizer, sequence: str, order: int) -> None:
    if tokenizer.kind != "word":
        warn(
            f"{arpa} will hold {tokenizer.kind} tokens, so other tools need text that is already "
            "cut into those. For a model of words, use --tokenizer word."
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


def _require_room(tokens: int, order: int) -> None:
    if tokens > ngram_part.most_tokens(order):
        needed = ngram_part.bytes_to_estimate(tokens, order)
        raise InputError(
            f"{tokens:,} tokens are too many: the limit is {ngram_part.MAX_TOKENS:,}, and order "
            f"{order} needs about {needed / 1e9:.1f} GB of free memory. Estimate the model with "
            "KenLM's lmplz, which works on disk, and give its ARPA file to --model."
        )
