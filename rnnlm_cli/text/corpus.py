"""From the user's files to a split, a tokenizer and token ids, in a few streaming passes."""

import contextlib
import hashlib
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from rnnlm_cli.choices import Plan
from rnnlm_cli.config import LEARNT_TOKENIZERS, Reading
from rnnlm_cli.errors import InputError
from rnnlm_cli.events import Watcher
from rnnlm_cli.text.readers import display_name, read_blocks
from rnnlm_cli.text.sequences import as_text, choose_sequence, choose_tokenizer, sequences
from rnnlm_cli.text.split import PARTS, Sources, deal, held_out_spans, mend_tiny_split
from rnnlm_cli.text.store import TokenStore
from rnnlm_cli.text.tokenizers.outside import load_outside
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer
from rnnlm_cli.text.tokenizers.vocabulary import learn_tokenizer

_BLOCK_BYTES = 2 << 20
_FEW_HELD_OUT_TOKENS = 500
# Names, headings and "Yes." repeat in any text, so shorter sequences prove no leak.
_LEAK_CHARACTERS = 30
_LEAK_SHARE = 0.1
_LEAK_SAMPLE = 50_000


@dataclass(frozen=True)
class Corpus:
    tokenizer: Tokenizer
    train: TokenStore
    valid: TokenStore

    @classmethod
    def open(cls, work: Path, tokenizer: Tokenizer) -> "Corpus":
        """What `prepare` left in `work`."""
        return cls(tokenizer, *(TokenStore(work / p, len(tokenizer)) for p in ("train", "valid")))


def fingerprint(files: list[Path], reading: Reading) -> str:
    """A hash of the normalised text: a file saved anew with other line ends keeps it."""
    digest = hashlib.sha256()
    for file in files:
        for block in read_blocks(file, reading):
            digest.update(as_text(block, "line").encode(errors="replace"))
    return digest.hexdigest()


def prepare(
    sources: Sources, plan: Plan, work: Path, held_out: Path, watcher: Watcher
) -> tuple[Corpus, dict[str, str]]:
    """Put token ids into `work`, and valid.txt and test.txt into `held_out`.

    Also returns the fingerprint of each part's files.
    """
    name = plan.get("tokenizer")
    outside = name not in ("auto", *LEARNT_TOKENIZERS)
    tokenizer = load_outside(Path(name), plan.get("lowercase")) if outside else None
    if tokenizer and plan.given.get("vocab_size", len(tokenizer)) < len(tokenizer):
        raise InputError(f"--tokenizer {name} fixes the vocabulary. Leave out --vocab-size.")
    if sources.note:
        watcher.note(sources.note)
    copies = {
        part: _Copy(getattr(sources, part), plan.settings, work / f"{part}.all", watcher)
        for part in reversed(PARTS)  # the short files first: their faults show at once
        if getattr(sources, part)
    }
    sample = copies["train"].sample()
    kind = plan.choose("tokenizer", *choose_tokenizer(sample))
    if all(line.startswith('{"') and line.endswith("}") for line in [*filter(None, sample)][:20]):
        watcher.warn(
            "This looks like JSON Lines. Name the file .jsonl, or pipe it in with --field."
        )
    mode = plan.choose("sequence", *choose_sequence(sample))

    texts = {part: (work if part == "train" else held_out) / f"{part}.txt" for part in PARTS}
    _split(copies, texts, mode, plan.get("seed"), watcher)

    def blocks(part: str, stage: str) -> Iterator[list[str]]:
        return sequences(_read_back(texts[part], stage, watcher), mode)

    if "valid" not in copies:
        mend_tiny_split(texts, mode, watcher)
    if tokenizer is None:
        size_bytes = texts["train"].stat().st_size
        tokenizer = learn_tokenizer(kind, blocks("train", "Counting"), size_bytes, plan)
    leaks = _Leaks({p: blocks(p, "Comparing") for p in ("valid", "test") if texts[p].exists()})
    train, valid = (
        TokenStore.write(work / part, map(tokenizer.encode, text), len(tokenizer))
        for part, text in [
            ("train", leaks.watch(blocks("train", "Encoding"))),
            ("valid", blocks("valid", "Encoding held-out text")),
        ]
    )
    texts["train"].unlink()

    leaks.report(watcher)
    if valid.tokens < _FEW_HELD_OUT_TOKENS or valid.sequences == 1 == train.sequences:
        watcher.warn("There is too little held-out text: held-out figures mean little.")
    unknown = train.counts[tokenizer.unk] / train.tokens
    if unknown > 0.2:
        watcher.warn(f"{unknown:.0%} of the tokens are <unk>. Another --tokenizer may suit better.")
    return Corpus(tokenizer, train, valid), {part: c.fingerprint for part, c in copies.items()}


class _Copy:
    """One part's files, decoded and normalised once: standard input cannot be read twice."""

    def __init__(self, files: list[Path], reading: Reading, path: Path, watcher: Watcher) -> None:
        self.path = path
        self._file_starts = [0]
        digest, blank = hashlib.sha256(), True
        with path.open("wb") as copy:
            for file in files:
                note = (watcher if file == files[0] else Watcher()).note
                for block in read_blocks(file, reading, note):
                    data = as_text(block, "line").encode(errors="replace")
                    digest.update(data)
                    copy.write(data)
                    blank = blank and not any(block)
                    watcher.preparing("Reading", copy.tell(), None)
                self._file_starts.append(copy.tell())
        self.size_bytes = self._file_starts[-1]
        if blank:
            what = "has only blank lines" if self.size_bytes else "is empty"
            raise InputError(f"{display_name(files[0])} {what}. Give a file that holds text.")
        self.fingerprint = digest.hexdigest()

    def sample(self) -> list[str]:
        """Runs of lines from across the text."""
        lines: list[bytes] = []
        with self.path.open("rb") as file:
            for stretch in range(16):
                if file.tell() < (start := self.size_bytes * stretch // 16):
                    file.seek(start)
                    file.readline()
                lines += file.readlines(16_000)
            if not any(line.strip() for line in lines):
                file.seek(0)
                lines = [next(line for line in file if line != b"\n")]
        return [line.decode()[:-1][:100_000] for line in lines]

    def sequences(self, mode: str, stage: str, watcher: Watcher) -> Iterator[list[str]]:
        for span in itertools.pairwise(self._file_starts):
            yield from sequences(_read_back(self.path, stage, watcher, span), mode)


def _read_back(
    path: Path, stage: str, watcher: Watcher, span: tuple[int, int] | None = None
) -> Iterator[list[str]]:
    """Lines that are already normalised, from a whole file or a span of its bytes."""
    size_bytes = path.stat().st_size
    start, end = span or (0, size_bytes)
    with path.open("rb") as file:
        file.seek(start)
        while file.tell() < end:
            data = file.read(min(_BLOCK_BYTES, end - file.tell()) - 1) + file.readline()
            watcher.preparing(stage, file.tell(), size_bytes)
            yield data.decode().split("\n")[:-1]


def _split(
    copies: dict[str, _Copy], texts: dict[str, Path], mode: str, seed: int, watcher: Watcher
) -> None:
    """Write each part's text. A part with no sequences gets no file."""
    spans = []
    if "valid" not in copies:
        count = sum(map(len, copies["train"].sequences(mode, "Measuring", watcher)))
        drawn = [part for part in ("valid", "test") if part not in copies]
        spans = held_out_spans(count, copies["train"].size_bytes, drawn, mode, seed)
    with contextlib.ExitStack() as stack:
        files = {part: stack.enter_context(path.open("wb")) for part, path in texts.items()}
        for source, copy in copies.items():
            blocks = copy.sequences(mode, "Splitting", watcher)
            for part, run in deal(blocks, spans if source == "train" else []):
                files[part if source == "train" else source].write(as_text(run, mode).encode())
            copy.path.unlink()
    for path in texts.values():
        if not path.stat().st_size:
            path.unlink()


class _Leaks:
    """Finds held-out sequences that also stand in the training text."""

    def __init__(self, held_out: dict[str, Iterable[list[str]]]) -> None:
        self._parts: dict[str, list[int]] = {part: [] for part in held_out}
        for part, blocks in held_out.items():
            for block in blocks:
                self._parts[part] += [hash(t) for t in block if len(t) >= _LEAK_CHARACTERS]
                if len(self._parts[part]) > _LEAK_SAMPLE:
                    break
        self._unseen = set().union(*self._parts.values())

    def watch(self, training: Iterable[list[str]]) -> Iterator[list[str]]:
        for block in training:
            self._unseen.difference_update(map(hash, block))
            yield block

    def report(self, watcher: Watcher) -> None:
        for part, hashes in self._parts.items():
            share = sum(h not in self._unseen for h in hashes) / max(1, len(hashes))
            if share > _LEAK_SHARE:
                watcher.warn(
                    f"{share:.0%} of the {'validation' if part == 'valid' else part} text also "
                    "appears in the training text, so its perplexity will look too good. "
                    "Remove the repeats."
                )
