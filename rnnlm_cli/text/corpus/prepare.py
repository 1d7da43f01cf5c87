"""From the user's files to a split, a tokenizer and token ids, in a few streaming passes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.settings.group import LEARNT_TOKENIZERS
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.corpus.choosing import choose_kinds, given_tokenizer, make_tokenizer
from rnnlm_cli.text.corpus.copy import Copy
from rnnlm_cli.text.corpus.earlier_run import EarlierRun
from rnnlm_cli.text.corpus.hashes import HashFile, hashes_of
from rnnlm_cli.text.corpus.parts import Parts
from rnnlm_cli.text.corpus.repeats import WasTrained, held_out_spans, nothing_was_trained
from rnnlm_cli.text.corpus.seen import Seen, TrainedShare, is_training_figure, training_hashes
from rnnlm_cli.text.corpus.sources import PARTS, Sources
from rnnlm_cli.text.corpus.split import Span, Split, fair_split
from rnnlm_cli.text.corpus.store import Corpus, TokenStore
from rnnlm_cli.text.corpus.unknowns import Unknowns
from rnnlm_cli.text.labels import LabelField, listed
from rnnlm_cli.text.tokenizers.tokenizer import Encoded, Tokenizer

_FEW_HELD_OUT_TOKENS = 500
_MANY_UNKNOWN = 0.05


@dataclass(frozen=True, kw_only=True)
class Prepared:
    corpus: Corpus
    held_out: dict[str, Path]  # the validation and test texts
    fingerprints: dict[str, str]  # of each part's files, and of the corpus's labels
    split: Split
    drew_its_split: bool
    hash_files: list[Path]  # by which its text is known again
    trained_share: float | None  # of the validation text
    lacks_parent_hashes: bool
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
    given = choose_kinds(copies["train"], given, plan, for_arpa)

    same_text = bool(earlier and earlier.fingerprints.get("train") == copies["train"].fingerprint)
    parent = earlier if earlier and earlier.lends_weights else None
    repeats_split = same_text and not sources.valid
    if earlier and repeats_split:
        split, spans = _repeat_split(earlier, copies, plan, work, watcher)
    else:
        split, spans = _draw_split(parent, copies, plan, work, watcher)
    _check_labels(copies, given, plan.get("label"))
    fingerprints = _fingerprints(copies)
    if parent and same_text and fingerprints.get("valid") != parent.fingerprints.get("valid"):
        warn(f"The validation text is not that of {parent.path}, so do not compare their figures.")
    parts = Parts(copies, spans, work, plan.get("sequence"), watcher)

    grows = bool(parent and parent.can_grow and not same_text)
    tokenizer, added = make_tokenizer(given, grows, parts, plan)
    drawn = [part for part in parts.held_out if part not in copies]
    encoded = _encode(parts, tokenizer, drawn, parent, work)
    _report(encoded, parts, plan, fixed=bool(parent) and not grows, grown=grows, watcher=watcher)

    learnt = earlier.has_own_tokens if earlier else plan.get("tokenizer") in LEARNT_TOKENIZERS
    return Prepared(
        corpus=encoded.corpus,
        held_out=parts.keep_held_out(plan.get("label")),
        fingerprints=fingerprints,
        split=split,
        drew_its_split=bool(split.parts) and not repeats_split,
        hash_files=encoded.hash_files,
        trained_share=encoded.trained_share,
        lacks_parent_hashes=bool(parent and parent.lacks_sequence_hashes),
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
            copies[part] = _copy(files, plan.settings, plan, work / f"{part}.all", watcher)
    return copies


def _copy(files: list[Path], reading: Reading, plan: Plan, path: Path, watcher: Watcher) -> Copy:
    apart = plan.get("sequence") == "paragraph"
    return Copy(files, reading, apart, path, watcher, LabelField.to_train(plan.get("label")))


def _draw_split(
    parent: EarlierRun | None, copies: dict[str, Copy], plan: Plan, work: Path, watcher: Watcher
) -> tuple[Split, list[Span]]:
    mode = plan.get("sequence")
    drawn = [] if "valid" in copies else [part for part in PARTS if part not in copies]
    split = Split(seed=plan.get("seed"), sequence=mode, parts=drawn, keeps_copies_together=True)
    if not drawn:
        return split, []
    split = fair_split(copies["train"], split)
    if not parent:
        return split, held_out_spans(copies["train"], split, nothing_was_trained)
    was_trained = parent.test_for_new_text(mode, work, watcher)
    return split, held_out_spans(copies["train"], split, was_trained)


def _repeat_split(
    earlier: EarlierRun, copies: dict[str, Copy], plan: Plan, work: Path, watcher: Watcher
) -> tuple[Split, list[Span]]:
    """Held-out texts that the earlier run was given as files are added to `copies`."""
    if "valid" in earlier.fingerprints and "valid" not in earlier.held_out:
        raise InputError(f"{earlier.path} has lost its validation text. Give it to --valid.")
    watcher.note(f"{earlier.path} was trained on the same text, so its split is used again.")
    split = earlier.split
    was_trained: WasTrained = earlier.was_trained_on_own_text
    if not earlier.lends_weights and not split.keeps_copies_together:
        # An old split may have copies on both sides. This run can do better.
        split, was_trained = replace(split, keeps_copies_together=True), nothing_was_trained
    spans = held_out_spans(copies["train"], split, was_trained)
    spans = [span for span in spans if span[2] not in copies]
    for part, file in earlier.held_out.items():
        if part in earlier.fingerprints and part not in copies:
            copies[part] = _copy([file], Reading(), plan, work / f"{part}.all", watcher)
    return split, spans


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
    parts: Parts, tokenizer: Tokenizer, drawn: list[str], parent: EarlierRun | None, work: Path
) -> _Encoded:
    if parts.labels:
        parts.save_starts("train", tokenizer)
        parts.save_starts("valid", tokenizer)
    in_train, in_valid = Unknowns(tokenizer), Unknowns(tokenizer)
    trained, sequences = HashFile(work / "trained.hashes"), HashFile(work / "sequences.hashes")
    hash_files = [trained.path, sequences.path]
    of_format_2 = []
    if parent:
        sequences.add(parent.sequence_hashes)
        for seen in parent.seen:
            if not seen.of_format_2:
                trained.add(seen.hashes)
            elif len(seen.hashes):
                of_format_2.append(seen)
                hash_files.append(work / "parent.hashes")
                seen.hashes.tofile(hash_files[-1])

    def training_text() -> Iterator[Encoded]:
        for block in parts.blocks("train", "Encoding"):
            encoded = in_train.encode(block)
            trained.add(training_hashes(block, parts.mode))
            sequences.add(hashes_of(encoded))
            yield encoded

    train = TokenStore.write(work / "train", training_text(), len(tokenizer))
    for part in drawn:  # they are of the corpus, so `sample --new` must not give them either
        for block in parts.blocks(part, "Encoding held-out text"):
            sequences.add(hashes_of(tokenizer.encode(block)))
    trained.finish()
    sequences.finish()

    counter = TrainedShare([Seen(np.memmap(trained.path, "<u4", "r")), *of_format_2], parts.mode)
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
    in_train, in_valid = encoded.unknown_in_train, encoded.unknown_in_valid
    if in_train.count:
        warn(f"{in_train.describe('training')} {in_train.remedy(plan, fixed, grown)}")
    if parts.validates_on_training_text:
        return
    if in_valid.share > _MANY_UNKNOWN:
        warn(in_valid.describe("validation"))
    elif in_valid.count:
        watcher.note(in_valid.describe("validation"))
