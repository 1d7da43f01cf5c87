"""What `train` and `ngram` are asked for."""

import dataclasses
from pathlib import Path

from rnnlm_cli.errors import InputError
from rnnlm_cli.events import Watcher
from rnnlm_cli.settings.group import LEARNT_TOKENIZERS, Given
from rnnlm_cli.settings.training import read_config
from rnnlm_cli.storage.paths import portable
from rnnlm_cli.storage.record import Validation
from rnnlm_cli.text.corpus.sources import Sources
from rnnlm_cli.text.readers import STDIN


def as_setting(path: Path) -> str:
    """A path as the value of `--tokenizer`: not absolute, and not one of its keywords."""
    name = portable(path, Path()) if path.is_absolute() else str(path)
    return f"./{name}" if name.lower() in ("auto", *LEARNT_TOKENIZERS) else name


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
    reasons: dict[str, str] = dataclasses.field(default_factory=dict)  # where a command chose one
    validation: Validation | None = None  # where it must be that of another run
    sources: Sources | None = None  # the files of each part, once they are found

    @property
    def flags(self) -> Given:
        return {name: value for name, value in self.given.items() if name not in self.from_config}

    def configured(self, path: Path | None) -> "Request":
        """With the settings of that file, where no flag outranks them."""
        return self.with_defaults(read_config(path)) if path else self

    def with_defaults(self, defaults: Given) -> "Request":
        added = defaults.keys() - self.given.keys()
        return dataclasses.replace(
            self, given=defaults | self.given, from_config=self.from_config | added
        )

    def without_absolute_paths(self) -> "Request":
        """In its settings, which a run stores."""
        given = dict(self.given)
        if Path(given.get("tokenizer", "")).is_absolute():
            given["tokenizer"] = as_setting(Path(given["tokenizer"]))
        if "exclude" in given:
            given["exclude"] = tuple(map(self._within_corpus, given["exclude"]))
        return dataclasses.replace(self, given=given)

    def _within_corpus(self, glob: str) -> str:
        for folder in filter(None, [*self.corpus, self.valid, self.test]):
            if Path(glob).is_absolute() and Path(glob).is_relative_to(folder.absolute()):
                return Path(glob).relative_to(folder.absolute()).as_posix()
        return glob

    def with_sources(self, watcher: Watcher) -> "Request":
        if not self.corpus:
            raise InputError("Name the text to train on, as in `rnnlm train corpus.txt`.")
        exclude = self.given.get("exclude", ())
        sources = Sources.find(self.corpus, self.valid, self.test, exclude, watcher.note)
        return dataclasses.replace(self, sources=sources)

    def inputs(self) -> list[Path]:
        """All that the run is made from, with the corpus first."""
        assert self.sources
        others = [self.init_from] if self.init_from else []
        if self.given.get("tokenizer", "auto") not in ("auto", *LEARNT_TOKENIZERS):
            others.append(Path(self.given["tokenizer"]).expanduser())
        return [*self.corpus, *self.sources.files, *others]

    def paths(self) -> dict[str, list[str]]:
        """The files and folders named, as they are recorded in the run."""
        named = {"valid": self.valid, "test": self.test, "init_from": self.init_from}
        lists = {"corpus": self.corpus} | {name: [path] for name, path in named.items() if path}
        return {
            name: [str(path if path == STDIN else path.resolve()) for path in paths]
            for name, paths in lists.items()
        }
