"""`rnnlm ngram`, and the trigram that `rnnlm train` sets its result beside. No torch."""

import dataclasses
import time
from pathlib import Path

from rnnlm_cli.config import Given, Reading, Tokenizing
from rnnlm_cli.errors import InputError
from rnnlm_cli.events import Choice, Watcher
from rnnlm_cli.inference.evaluate import perplexity
from rnnlm_cli.inference.ngram import NgramModel
from rnnlm_cli.inference.scoring import text_scorer
from rnnlm_cli.machine import free_bytes
from rnnlm_cli.ngram.arpa import write_arpa
from rnnlm_cli.ngram.estimate import FALLBACK_DISCOUNTS, estimate
from rnnlm_cli.planning import Plan
from rnnlm_cli.storage.files import require_writable, write_arrays, write_atomically
from rnnlm_cli.storage.run import Run, is_run
from rnnlm_cli.storage.summary import Summary
from rnnlm_cli.text.corpus import Corpus, prepare
from rnnlm_cli.text.split import Sources

MAX_TOKENS = 50_000_000
_MOST_VALID_TOKENS = 2_000_000


def train_ngram(
    sources: Sources,
    name: Path,
    out: Path | None,
    given: Given,
    order: int,
    arpa: Path | None,
    watcher: Watcher,
    started: float,
) -> Summary:
    with Run.create(
        out, name, "ngram", order=order, paths={"corpus": [str(name.resolve())]}
    ) as run:
        if arpa:
            require_writable(arpa, [*sources.train, *sources.valid, *sources.test])
        plan = Plan(given)
        if is_run(lender := Path(plan.get("tokenizer"))):
            for setting in ("seed", "sequence"):  # so that both hold out the same text
                plan.settle(
                    setting, getattr(Run.open(lender).settings(), setting), f"as in {lender}"
                )
        corpus, fingerprints = prepare(sources, plan, run.work, run.path, watcher)
        run.update(fingerprints=fingerprints)
        tokens, tokenizer = corpus.train.tokens, corpus.tokenizer
        if arpa and tokenizer.kind != "word":
            watcher.warn(
                f"{arpa} will hold {tokenizer.kind} tokens, and suit only text that is already cut "
                "into those. For a model of words, add --tokenizer word."
            )
        _require_room(tokens, order)
        watcher.planned(
            f"{run.path}: Kneser-Ney {order}-gram on {tokens:,} tokens, "
            f"vocabulary {len(tokenizer):,}",
            [*plan.choices, Choice("order", order, "")],
        )
        found = estimate(corpus.train.ids[:], tokenizer, order)
        if found.fallback_orders:
            watcher.note(
                f"The counts of order {', '.join(map(str, found.fallback_orders))} do not give "
                f"sound discounts, so these stand in: {', '.join(map(str, FALLBACK_DISCOUNTS))}."
            )
        model = NgramModel(found.table, tokenizer, plan.get("sequence"))
        valid_perplexity, valid_tokens = _validate(model, corpus, _MOST_VALID_TOKENS)
        write_atomically(run.config_path, plan.as_toml(Reading, Tokenizing))
        run.save_tokenizer(tokenizer)
        write_arrays(run.model_path, found.table.as_arrays(), {"discounts": found.discounts})
        if arpa:
            write_arpa(arpa, found.table, tokenizer)
        summary = Summary(
            run=str(run.path),
            valid_perplexity=valid_perplexity,
            valid_tokens=valid_tokens,
            valid_is_whole=valid_tokens == corpus.valid.tokens,
            tokens_trained=tokens,
            epochs=1.0,
            seconds=time.monotonic() - started,
            parameters=sum(len(level.keys) for level in found.table.levels),
            vocab_size=len(tokenizer),
            tokenizer=tokenizer.kind,
            sequence=model.sequence,
        )
        run.finish(dataclasses.asdict(summary))
        return summary


def trigram_perplexity(corpus: Corpus, sequence: str, valid_tokens: int) -> float:
    table = estimate(corpus.train.ids[:], corpus.tokenizer, 3).table
    return _validate(NgramModel(table, corpus.tokenizer, sequence), corpus, valid_tokens)[0]


def _validate(model: NgramModel, corpus: Corpus, tokens: int) -> tuple[float, int]:
    text = corpus.valid.excerpt(tokens, model.sequence == "stream")
    log_probs = text_scorer(model.score, model.tokenizer, model.sequence)(text)
    return perplexity(-float(log_probs.mean())), len(log_probs)


def _require_room(tokens: int, order: int) -> None:
    needed = tokens * (60 + 45 * order)
    if tokens > MAX_TOKENS or needed > free_bytes():
        raise InputError(
            f"{tokens:,} tokens are too many: the limit is {MAX_TOKENS:,}, and order {order} "
            f"needs about {needed / 1e9:.1f} GB of free memory. Estimate the model with KenLM's "
            "lmplz, which works on disk, and give its ARPA file to --model."
        )
