"""From the user's files to a split, a tokenizer and token ids, in a few streaming passes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rnnlm_cli.arrays import Mask
from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.settings.group import LEARNT_TOKENIZERS
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.corpus.choosing import choose_kinds, given_tokenizer, make_tokenizer
from rnnlm_cli.text.corpus.copies import WasTrained, held_out_spans
from rnnlm_cli.text.corpus.copy import Copy
from rnnlm_cli.text.corpus.earlier_run import EarlierRun
from rnnlm_cli.text.corpus.hashes import NONE, Hashes, HashFile, hashes_of
from rnnlm_cli.text.corpus.parts import Parts
from rnnlm_cli.text.corpus.seen import (
    PARENT_FILES,
    Seen,
    TrainedShare,
    is_training_figure,
    training_hashes,
)
from rnnlm_cli.text.corpus.sources import PARTS, Sources
from rnnlm_cli.text.corpus.split import LEFT_OUT, Span, Split, fair_split
from rnnlm_cli.text.corpus.store import Corpus, TokenStore
from rnnlm_cli.text.corpus.unknowns import Unknowns
from rnnlm_cli.text.labels import listed
from rnnlm_cli.text.tokenizers.tokenizer import Encoded, Tokenizer

_FEW_HELD_OUT_TOKENS = 500
_MANY_UNKNOWN = 0.05
_NOTABLE_SHARE = 0.001


@dataclass(frozen=True, kw_only=True)
class Prepared:
    corpus: Corpus
    held_out: dict[str, Path]  # the validation and test texts
    fingerprints: dict[str, str]  # of each part's files, and of the corpus's labels
    split: Split
    spans: list[Span]  # of the corpus, that are not trained on
    drew_its_split: bool
    hash_files: list[Path]  # by which its text is known again
    trained_share: float | None  # of the validation text
    lacks_parent_hashes: bool
    lacks_parent_record: bool
    outside_tokens: bool  # the tokenizer came from another tool
    added: list[str]  # tokens, to the earlier run's vocabulary


def prepare(
    sources: Sources,
    earlier: EarlierRun | None,
    plan: Plan,
    work: Path,
    watcher: Watcher,
    for_arpa: bool = False,
) -> Prepared:
    """All files that it makes go into `work`."""
    given = given_tokenizer(plan, earlier)
    copies = _read_files(sources, plan, work, watcher)
    copies["train"].private.save(work)
    given = choose_kinds(copies["train"], given, plan, for_arpa)
    watcher.was_read(copies["train"].first_sequences(plan.get("sequence")))

    same_text = bool(earlier and earlier.fingerprints.get("train") == copies["train"].fingerprint)
    parent = earlier if earlier and earlier.lends_weights else None
    repeats_split = same_text and not sources.valid
    inherited = parent.all_it_has_seen(repeats_split, work, watcher) if parent else []
    if earlier and repeats_split:
        split, spans = earlier.split, _repeat_split(earlier, copies, plan, work, watcher)
    else:
        split, spans = _draw_split(inherited, copies, plan)
    _check_labels(copies, given, plan.get("label"))
    fingerprints = _fingerprints(copies)
    if parent and same_text and fingerprints.get("valid") != parent.fingerprints.get("valid"):
        warn(f"The validation text is not that of {parent.path}, so do not compare their figures.")
    parts = Parts(copies, spans, work, plan.get("sequence"), watcher)

    grows = bool(parent and parent.can_grow and not same_text)
    tokenizer, added = make_tokenizer(given, grows, parts, plan)
    drawn = [part for part in parts.held_out if part not in copies]
    sequence_hashes = parent.sequence_hashes if parent else NONE
    encoded = _encode(parts, tokenizer, drawn, inherited, sequence_hashes, work)
    _report(encoded, parts, plan, fixed=bool(parent) and not grows, grown=grows, watcher=watcher)

    learnt = earlier.has_own_tokens if earlier else plan.get("tokenizer") in LEARNT_TOKENIZERS
    return Prepared(
        corpus=encoded.corpus,
        held_out=parts.keep_held_out(plan.get("label")),
        fingerprints=fingerprints,
        split=split,
        spans=spans,
        drew_its_split=bool(split.parts) and not repeats_split,
        hash_files=encoded.hash_files,
        trained_share=encoded.trained_share,
        lacks_parent_hashes=bool(parent and parent.lacks_sequence_hashes),
        lacks_parent_record=not all(len(seen.hashes) for seen in inherited),
        outside_tokens=not learnt,
        added=added,
    )


def _read_files(sources: Sources, plan: Plan, work: Path, watcher: Watcher) -> dict[str, Copy]:
    if sources.note:
        watcher.note(sources.note)
    label = plan.get("label")
    if label.lower() == "text":
        raise InputError(
            "--label cannot be 'text', which names the text in a run. Rename the field."
        )
    if label and plan.get("sequence") == "stream":
        raise InputError(
            "A label belongs to a sequence, and a stream is all one. Use another --sequence."
        )
    copies = {}
    for part in reversed(PARTS):  # the short files first: their faults show at once
        files = getattr(sources, part)
        if files:
            copies[part] = Copy(files, plan.settings, work / f"{part}.all", watcher)
    return copies


def _draw_split(
    inherited: list[Seen], copies: dict[str, Copy], plan: Plan
) -> tuple[Split, list[Span]]:
    mode = plan.get("sequence")
    drawn = [] if "valid" in copies else [part for part in PARTS if part not in copies]
    split = Split(seed=plan.get("seed"), sequence=mode, parts=drawn, keeps_copies_together=True)
    split = fair_split(copies["train"], split)
    return split, held_out_spans(copies["train"], split, _judge_by(inherited, mode, True))


def _judge_by(records: list[Seen], mode: str, in_passages: bool) -> WasTrained | None:
    def was_trained(texts: list[str]) -> Mask:
        return np.any([seen.judge(texts, mode, in_passages) == 1 for seen in records], axis=0)

    return was_trained if records else None


def _repeat_split(
    earlier: EarlierRun, copies: dict[str, Copy], plan: Plan, work: Path, watcher: Watcher
) -> list[Span]:
    """Held-out texts that the earlier run was given as files are added to `copies`."""
    if "valid" in earlier.fingerprints and "valid" not in earlier.held_out:
        raise InputError(f"{earlier.path} has lost its validation text. Give it to --valid.")
    watcher.note(f"{earlier.path} was trained on the same text, so its split is used again.")
    spans = earlier.spans
    if spans is None:
        was_trained = _judge_by(earlier.seen, earlier.split.sequence, in_passages=False)
        spans = held_out_spans(copies["train"], earlier.split, was_trained)
    spans = [span for span in spans if span[2] not in copies]
    for part, file in earlier.held_out.items():
        if part in earlier.fingerprints and part not in copies:
            as_saved = replace(plan.settings, **vars(Reading()))
            copies[part] = Copy([file], as_saved, work / f"{part}.all", watcher)
    return spans


def _check_labels(copies: dict[str, Copy], given: Tokenizer | None, field: str) -> None:
    known = [*copies["train"].labels, *(given.labels if given else ())]
    for part, copy in copies.items():
        unknown = sorted(copy.labels.keys() - set(known))
        if unknown:
            raise InputError(
                f"The --{part} text has labels that the corpus lacks: {listed(unknown)}. "
                f"The corpus has {listed(known)}."
            )
    if copies["train"].labels_look_like_ids:
        warn(f"Most records have a '{field}' of their own. Is it an id, and not a category?")


def _fingerprints(copies: dict[str, Copy]) -> dict[str, str]:
    fingerprints = {part: copy.fingerprint for part, copy in copies.items()}
    if copies["train"].labels:
        fingerprints["labels"] = copies["train"].label_fingerprint()
    return fingerprints


class _Encoded(NamedTuple):
    """The token ids, and what was noticed on the way."""

    corpus: Corpus
    hash_files: list[Path]
    trained_share: float | None
    unknown_in_train: Unknowns
    unknown_in_valid: Unknowns


def _encode(
    parts: Parts,
    tokenizer: Tokenizer,
    drawn: list[str],
    inherited: list[Seen],
    inherited_sequences: Hashes,
    work: Path,
) -> _Encoded:
    if parts.labels:
        parts.save_starts("train", tokenizer)
        parts.save_starts("valid", tokenizer)
    in_train, in_valid = Unknowns(tokenizer), Unknowns(tokenizer)
    trained, sequences = HashFile(work / "trained.hashes"), HashFile(work / "sequences.hashes")
    hash_files = [trained.path, sequences.path]
    sequences.add(inherited_sequences)
    for seen in inherited:
        if seen.format not in PARENT_FILES:
            trained.add(seen.hashes)
        elif len(seen.hashes):
            hash_files.append(work / PARENT_FILES[seen.format])
            seen.hashes.tofile(hash_files[-1])

    def training_text() -> Iterator[Encoded]:
        for block in parts.blocks("train", "Encoding"):
            encoded = in_train.encode(block)
            trained.add(training_hashes(block, parts.mode))
            sequences.add(hashes_of(encoded))
            yield encoded

    train = TokenStore.write(work / "train", training_text(), len(tokenizer))
    for part in [
        *drawn,
        LEFT_OUT,
    ]:  # they are of the corpus, so `sample --new` must not give them either
        for block in parts.blocks(part, "Encoding held-out text"):
            sequences.add(hashes_of(tokenizer.encode(block)))
    trained.finish()
    sequences.finish()

    counter = TrainedShare([Seen(np.memmap(trained.path, "<u4", "r")), *inherited], parts.mode)
    validation = map(
        in_valid.encode, counter.watch(parts.blocks("valid", "Encoding held-out text"))
    )
    valid = TokenStore.write(work / "valid", validation, len(tokenizer))
    share = 1.0 if parts.validates_on_training_text else counter.share
    return _Encoded(Corpus(tokenizer, train, valid), hash_files, share, in_train, in_valid)


def _report(
    encoded: _Encoded, parts: Parts, plan: Plan, fixed: bool, grown: bool, watcher: Watcher
) -> None:
    if parts.validates_on_training_text:
        warn(
            "No text can be held out: there is only one sequence, or a parent run has seen them "
            "all. So this run has no held-out figure. Training is checked on its own text, and "
            "those figures mean little. For a held-out one, give another text to --valid."
        )
    elif is_training_figure(encoded.trained_share):
        warn(
            f"{encoded.trained_share:.0%} of the validation sequences are also trained on, so "
            "their perplexity is a training figure. For a held-out one, give new text to --valid."
        )
    elif encoded.corpus.valid.tokens < _FEW_HELD_OUT_TOKENS:
        warn("There is too little held-out text: held-out figures mean little.")
    copied_bytes = parts.texts[LEFT_OUT].stat().st_size
    if copied_bytes > _NOTABLE_SHARE * parts.texts["train"].stat().st_size:
        watcher.note(f"Left out of training: {copied_bytes:,} bytes that repeat held-out text.")

    in_train, in_valid = encoded.unknown_in_train, encoded.unknown_in_valid
    if in_train.count:
        warn(f"{in_train.describe('training')} {in_train.remedy(plan, fixed, grown)}")
    if parts.validates_on_training_text:
        return
    if in_valid.share > _MANY_UNKNOWN:
        warn(in_valid.describe("validation"))
    elif in_valid.count:
        watcher.note(in_valid.describe("validation"))
