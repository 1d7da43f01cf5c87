"""What `train` and `ngram` are asked for, and what they answer."""

import dataclasses
from pathlib import Path
from typing import Any

from rnnlm_cli.config import Given
from rnnlm_cli.events import perplexity
from rnnlm_cli.storage.record import Summary
from rnnlm_cli.storage.run import Run
from rnnlm_cli.text.corpus import Corpus
from rnnlm_cli.text.readers import STDIN
from rnnlm_cli.text.split import Sources


@dataclasses.dataclass(frozen=True)
class Request:
    corpus: list[Path]
    given: Given
    valid: Path | None = None
    test: Path | None = None
    out: Path | None = None
    init_from: Path | None = None
    resume: bool = False

    def sources(self) -> Sources:
        return Sources.find(self.corpus, self.valid, self.test)

    def paths(self) -> dict[str, list[str]]:
        """The files and folders named, as they are recorded in the run."""
        named = {"valid": self.valid, "test": self.test, "init_from": self.init_from}
        lists = {"corpus": self.corpus} | {name: [path] for name, path in named.items() if path}
        return {
            name: [str(path if path == STDIN else path.resolve()) for path in paths]
            for name, paths in lists.items()
        }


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
        **figures,
    )
    run.finish(summary=summary)
    return summary
