"""`rnnlm ngram`, from the text to a finished run. No torch."""

from pathlib import Path

from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.inference.reciting import recited
from rnnlm_cli.models.loading import SavedModel
from rnnlm_cli.models.ngram_model import NgramModel
from rnnlm_cli.ngram.arpa import write_arpa
from rnnlm_cli.ngram.table import FALLBACK_DISCOUNTS, estimate
from rnnlm_cli.settings.group import warn_of_idle_flags
from rnnlm_cli.settings.modes import Mode
from rnnlm_cli.settings.training import Masking, Reading, Settings, Tokenizing
from rnnlm_cli.storage.files import write_arrays, write_atomically
from rnnlm_cli.storage.folders import require_safe_output
from rnnlm_cli.storage.record import Summary
from rnnlm_cli.text.corpus.sources import Inputs, find_parts
from rnnlm_cli.text.private import load_strings
from rnnlm_cli.text.readers import decoded_blocks
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer
from rnnlm_cli.training import ngram_part, saving
from rnnlm_cli.training.corpus import prepare, tokenizer_lender
from rnnlm_cli.training.saving import without_absolute_paths

_MOST_VALID_TOKENS = 2_000_000


def train_ngram(
    inputs: Inputs,
    settings: Settings,
    order: int,
    out: Path | None,
    arpa: Path | None,
    watcher: Watcher,
) -> Summary:
    settings = without_absolute_paths(settings, inputs)
    files = find_parts(inputs, settings.exclude, watcher.note)
    lender = tokenizer_lender(settings)
    with saving.begin_run(inputs, files, settings, out, "ngram") as run:
        if lender:
            settings = settings.choose(
                "as in the run of --tokenizer", sequence=lender.settings.sequence
            )
        if arpa:
            _require_arpa_path(arpa, saving.all_inputs(inputs, files, settings), lender)
        corpus, settings = prepare(run, files, settings, None, watcher, bool(arpa))
        tokens, tokenizer, mode = corpus.train.tokens, corpus.tokenizer, settings.mode
        own_text = run.record.fingerprints["train"]
        has_same_text = (
            lender and lender.run and lender.run.record.fingerprints["train"] == own_text
        )
        warn_of_idle_flags(settings.flags(), draws_split=not (has_same_text or "valid" in files))
        if arpa:
            _warn_of_arpa_limits(arpa, tokenizer, mode, order)
        _require_room(tokens, order)
        watcher.planned(
            f"{run.path}: Kneser-Ney {order}-gram on {tokens:,} tokens, "
            f"vocabulary {len(tokenizer):,}",
            [*settings.choices, ("order", order, "tokens in the longest n-gram")],
        )

        found = estimate(corpus.train.ids[:], tokenizer, order)
        if found.fallback_orders:
            watcher.note(
                f"The counts of order {', '.join(map(str, found.fallback_orders))} are too few to "
                f"estimate discounts, so these are used: {', '.join(map(str, FALLBACK_DISCOUNTS))}."
            )
        valid = corpus.valid.excerpt(_MOST_VALID_TOKENS, in_runs=not mode.restarts)
        model = NgramModel(found.table, tokenizer, mode)
        log_probs = model.text_scorer()(valid)
        given_away = recited(model, load_strings(run.work), tokens)

        names = Reading.fields() | Masking.fields() | Tokenizing.fields()
        write_atomically(run.config_path, settings.as_toml(names))
        write_arrays(run.model_path, found.table.as_arrays(), {"discounts": found.discounts})
        run.update(order=order)
        if arpa:
            write_arpa(arpa, found.table, tokenizer)
        parameters = sum(len(level.keys) for level in found.table.levels)
        summary = saving.summarise(
            corpus, settings, log_probs, tokens, parameters=parameters, seconds=watcher.clock()
        )
        return saving.finish(run, summary, run.model_path, given_away)


def _require_arpa_path(arpa: Path, inputs: list[Path], lender: SavedModel | None) -> None:
    require_safe_output(arpa, inputs, [lender.path] if lender else [], _is_arpa_or_empty)
    if arpa.suffix.lower() in (".zip", ".zst", ".7z", ".lz4", ".lzma"):
        raise InputError(f"--arpa cannot write {arpa.suffix}. Use .gz, .bz2 or .xz.")


def _is_arpa_or_empty(path: Path) -> bool:
    opening = next(decoded_blocks(path, Reading(encoding_errors="replace")), "")
    return not opening or "\\data\\" in opening[:10_000]


def _warn_of_arpa_limits(arpa: Path, tokenizer: Tokenizer, mode: Mode, order: int) -> None:
    if not tokenizer.tokens_are_words:
        warn(
            f"{arpa} will hold {tokenizer.kind} tokens, so other tools need text that is already "
            "cut into those. For a model of words, use --tokenizer word."
        )
    if tokenizer.lowercase:
        warn(f"An ARPA file cannot record --lowercase, so {arpa} will suit only lower-case text.")
    if tokenizer.numbers:
        warn(f"An ARPA file cannot record --mask, so {arpa} needs text with 0 for numbers.")
    if mode.is_multiline:
        warn(
            f"Tools read {arpa} with one sentence on each line, but this model is of {mode}s. "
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
