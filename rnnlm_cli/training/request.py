"""What `train` and `ngram` are asked for, and what they answer."""

import dataclasses
from pathlib import Path
from typing import Any

from rnnlm_cli.events import Watcher, perplexity
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.settings.group import LEARNT_TOKENIZERS, Given
from rnnlm_cli.settings.idle_flags import (
    warn_of_idle_flags,
)
from rnnlm_cli.settings.training import SINCE_FORMAT_2, Settings, read_config
from rnnlm_cli.storage.files import write_atomically
from rnnlm_cli.storage.record import Summary
from rnnlm_cli.storage.run import Run, is_run
from rnnlm_cli.text.corpus.prepare import Corpus, Parent, prepare
from rnnlm_cli.text.corpus.seen import NONE
from rnnlm_cli.text.corpus.sources import PARTS, Sources
from rnnlm_cli.text.corpus.split import Split
from rnnlm_cli.text.readers import STDIN
from rnnlm_cli.text.tokenizers.outside import RUN_FILE


@dataclasses.dataclass(frozen=True)
class Request:
    corpus: list[Path]
    given: Given
    valid: Path | None = None
    test: Path | None = None
    out: Path | None = None
    init_from: Path | None = None
    resume: bool = False
    # Of `given`, those that come from a config file, which may list settings that are not used.
    from_config: frozenset[str] = frozenset()

    @property
    def flags(self) -> Given:
        return {name: value for name, value in self.given.items() if name not in self.from_config}

    def configured(self, path: Path | None) -> "Request":
        """With the settings of that file, where no flag outranks them."""
        config = read_config(path) if path else {}
        if config.keys() == set(Settings.names()) - set(SINCE_FORMAT_2):  # a format 1 run's own
            usual = vars(Settings())
            config |= {name: usual[name] for name in SINCE_FORMAT_2}
        from_config = frozenset(config.keys() - self.given.keys())
        return dataclasses.replace(self, given=config | self.given, from_config=from_config)

    def parent(self) -> Run | None:
        """The run that lends its weights or its tokenizer. `word` is a keyword; `./word` a run."""
        if self.init_from:
            return Run.open(self.init_from, "recurrent")
        if (name := self.given.get("tokenizer", "auto")) in ("auto", *LEARNT_TOKENIZERS):
            return None
        path = Path(name).parent if Path(name).name == RUN_FILE else Path(name)
        return Run.open(path, "recurrent", "ngram") if is_run(path) else None

    def sources(self, watcher: Watcher) -> Sources:
        exclude = self.given.get("exclude", ())
        return Sources.find(self.corpus, self.valid, self.test, exclude, watcher.note)

    def paths(self) -> dict[str, list[str]]:
        """The files and folders named, as they are recorded in the run."""
        named = {"valid": self.valid, "test": self.test, "init_from": self.init_from}
        lists = {"corpus": self.corpus} | {name: [path] for name, path in named.items() if path}
        return {
            name: [str(path if path == STDIN else path.resolve()) for path in paths]
            for name, paths in lists.items()
        }


def prepare_run(
    run: Run, request: Request, sources: Sources, plan: Plan, watcher: Watcher
) -> Corpus:
    """Split and encode the corpus into the run folder."""
    lender = request.parent()
    parent = _as_parent(lender, lends_weights=bool(request.init_from)) if lender else None
    made = prepare(sources, parent, plan, run.work, run.path, watcher)
    kind = plan.get("tokenizer")
    if kind == "bpe":
        warn_of_idle_flags(request.flags, ["min_count"], "bpe keeps every word, in pieces")
    elif kind not in LEARNT_TOKENIZERS and not made.added:
        reason = "the tokenizer that you named already has its vocabulary"
        warn_of_idle_flags(request.flags, ["min_count", "vocab_size"], reason)
    if run.record.kind == "ngram" and not made.drew_its_split:
        reason = "it only chooses the held-out text, which is already chosen"
        warn_of_idle_flags(request.flags, ["seed"], reason)
    run.save_tokenizer(made.corpus.tokenizer)
    write_atomically(run.seen_path, made.seen.tobytes())
    write_atomically(run.originals_path, made.originals.tobytes())
    if lender and request.init_from:
        whole = lender.originals_path.exists() and not lender.record.lacks_parent_hashes
        run.update(lacks_parent_hashes=not whole)
    outside = not parent.has_own_tokens if parent else kind not in LEARNT_TOKENIZERS
    run.update(outside_tokens=outside, added_tokens=len(made.added), added_examples=made.added[:10])
    split = dataclasses.asdict(made.split)
    run.update(fingerprints=made.fingerprints, split=split, preparation_seconds=watcher.clock())
    return made.corpus


def _as_parent(run: Run, lends_weights: bool) -> Parent:
    named, settings = run.record.fingerprints, run.settings()
    drawn = [] if "valid" in named else [part for part in PARTS if part not in named]
    format_1: dict[str, Any] = {
        "seed": settings.seed,
        "sequence": settings.sequence,
        "parts": drawn,
    }
    files = {part: run.held_out_path(part) for part in ("valid", "test")}
    # A run from before `outside_tokens` shows it only by the file that it was given.
    tokenizer, source = run.tokenizer(), Path(settings.tokenizer)
    from_file = source.suffix in (".txt", ".json", ".model") and source.name != RUN_FILE
    return Parent(
        path=run.path,
        tokenizer=tokenizer,
        has_own_tokens=tokenizer.is_learnt and not (run.record.outside_tokens or from_file),
        lends_weights=lends_weights,
        fingerprints=named,
        seen=run.hashes(run.seen_path),
        originals=run.hashes(run.originals_path) if lends_weights else NONE,
        split=Split(**run.record.split or format_1),
        held_out={part: run.verified(file) for part, file in files.items() if file.exists()},
    )


def finish(
    run: Run, corpus: Corpus, sequence: str, loss: float, valid_tokens: int, **figures: Any
) -> Summary:
    summary = Summary(
        run=str(run.path),
        valid_perplexity=perplexity(loss),
        valid_tokens=valid_tokens,
        valid_is_whole=valid_tokens == corpus.valid.tokens,
        epochs=figures["tokens_trained"] / corpus.train.tokens,
        parameters=run.record.parameters,
        vocab_size=len(corpus.tokenizer),
        tokenizer=corpus.tokenizer.kind,
        sequence=sequence,
        saved_bytes=sum(file.stat().st_size for file in run.path.glob("*.safetensors")),
        added_tokens=run.record.added_tokens,
        added_examples=run.record.added_examples,
        labels=list(corpus.tokenizer.labels) * (run.record.kind == "recurrent"),
        **figures,
    )
    run.finish(summary=summary)
    return summary
