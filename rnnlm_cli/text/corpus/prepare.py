"""From the user's files to a split, a tokenizer and token ids, in a few streaming passes."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import numpy as np

from rnnlm_cli.arrays import Mask
from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.settings.group import LEARNT_TOKENIZERS
from rnnlm_cli.settings.training import Reading, Settings
from rnnlm_cli.text.corpus.choosing import choose_kinds, given_tokenizer, make_tokenizer, suited
from rnnlm_cli.text.corpus.copies import WasTrained, held_out_spans
from rnnlm_cli.text.corpus.copy import Copy
from rnnlm_cli.text.corpus.earlier_run import EarlierRun
from rnnlm_cli.text.corpus.hashes import HashFile, hashes_of
from rnnlm_cli.text.corpus.parts import Parts
from rnnlm_cli.text.corpus.seen import (
    HASHES_FORMAT,
    Seen,
    TrainedShare,
    is_training_figure,
    training_hashes,
)
from rnnlm_cli.text.corpus.sources import PARTS
from rnnlm_cli.text.corpus.split import LEFT_OUT, Span, Split, fair_split
from rnnlm_cli.text.corpus.store import Corpus, TokenStore
from rnnlm_cli.text.corpus.unknowns import Unknowns
from rnnlm_cli.text.labels import listed
from rnnlm_cli.text.tokenizers.extending import with_labels
from rnnlm_cli.text.tokenizers.tokenizer import Encoded, Tokenizer

_FEW_HELD_OUT_TOKENS = 500
_MANY_UNKNOWN = 0.05
_NOTABLE_SHARE = 0.001


WORK_FOLDER, SPANS_FILE = "resume", "split.json"  # in a run


def prepare(
    files: dict[str, list[Path]],
    settings: Settings,
    earlier: EarlierRun | None,
    folder: Path,
    watcher: Watcher,
    for_arpa: bool = False,
) -> tuple[Corpus, Settings]:
    """The corpus, and the settings with what reading has chosen.

    `folder` gets the files that a run keeps of its text. The token ids go into its WORK_FOLDER.
    """
    work = folder / WORK_FOLDER
    work.mkdir(exist_ok=True)
    given = given_tokenizer(settings, earlier)
    copies = _read_files(files, settings, work, watcher)
    text, sample = copies["train"], copies["train"].sample()
    text.private.save(work)
    settings = choose_kinds(text, sample, settings, for_arpa)
    given = suited(given, sample, settings)
    watcher.was_read(text.first_sequences(settings.sequence))

    same_text = bool(earlier and earlier.fingerprints.get("train") == text.fingerprint)
    parent = earlier if earlier and earlier.lends_weights else None
    repeats_split = same_text and "valid" not in files
    inherited = parent.all_it_has_seen(repeats_split, work, watcher) if parent else []
    if earlier and repeats_split:
        split, spans = earlier.split, _repeat_split(earlier, copies, settings, work, watcher)
    else:
        split, spans = _draw_split(inherited, copies, settings)
    (folder / SPANS_FILE).write_text(json.dumps(spans, separators=(",", ":")), encoding="ascii")
    _check_labels(copies, given, settings.label)
    fingerprints = _fingerprints(copies)
    if parent and same_text and fingerprints.get("valid") != parent.fingerprints.get("valid"):
        warn(f"The validation text is not that of {parent.path}, so do not compare their figures.")
    parts = Parts(copies, spans, work, settings.sequence, watcher)

    grows = bool(parent and parent.can_grow and not same_text)
    tokenizer, settings = make_tokenizer(given, grows, parts, settings)
    added = list(tokenizer.tokens[len(given) :]) if given else []
    tokenizer = with_labels(tokenizer, settings.label, parts.label_counts())
    in_train, in_valid = Unknowns(tokenizer), Unknowns(tokenizer)
    drawn = [part for part in parts.held_out if part not in copies]
    train, seen = _encode_training_text(parts, in_train, drawn, parent, inherited, folder)
    counter = TrainedShare([seen, *inherited], settings.sequence)
    blocks = counter.watch(parts.blocks("valid", "Encoding held-out text"))
    valid = TokenStore.write(work / "valid", map(in_valid.encode, blocks), len(tokenizer))
    trained_share = 1.0 if parts.validates_on_training_text else counter.share

    _report_split(parts, valid, trained_share, watcher)
    if in_train.count:
        remedy = in_train.remedy(settings, fixed=bool(parent) and not grows, grown=grows)
        warn(f"{in_train.describe('training')} {remedy}")
    if in_valid.count and not parts.validates_on_training_text:
        say = warn if in_valid.share > _MANY_UNKNOWN else watcher.note
        say(in_valid.describe("validation"))
    parts.keep_held_out(settings.label, folder)

    has_own_tokens = earlier.has_own_tokens if earlier else settings.tokenizer in LEARNT_TOKENIZERS
    knows_parents_text = all(len(seen.hashes) for seen in inherited)
    record = {
        "fingerprints": fingerprints,
        "split": asdict(split),
        "hashes_format": HASHES_FORMAT,
        "trained_share": trained_share,
        "lacks_parent_hashes": bool(parent and parent.lacks_sequence_hashes),
        "lacks_parent_record": not knows_parents_text,
        "outside_tokens": not has_own_tokens,
        "added_tokens": len(added),
        "added_examples": added[:10],
    }
    is_held_out = knows_parents_text and not is_training_figure(trained_share)
    return Corpus(tokenizer, train, valid, has_own_tokens, is_held_out, record), settings


def _read_files(
    files: dict[str, list[Path]], settings: Settings, work: Path, watcher: Watcher
) -> dict[str, Copy]:
    label = settings.label
    if label.lower() == "text":
        raise InputError(
            "--label cannot be 'text', which names the text in a run. Rename the field."
        )
    if label and settings.sequence == "stream":
        raise InputError(
            "A label belongs to a sequence, and a stream is all one. Use another --sequence."
        )
    return {
        part: Copy(files[part], settings, work / f"{part}.all", watcher)
        for part in reversed(files)  # the short ones first: their faults show at once
    }


def _draw_split(
    inherited: list[Seen], copies: dict[str, Copy], settings: Settings
) -> tuple[Split, list[Span]]:
    mode = settings.sequence
    drawn = [] if "valid" in copies else [part for part in PARTS if part not in copies]
    split = Split(seed=settings.seed, sequence=mode, parts=drawn, keeps_copies_together=True)
    split = fair_split(copies["train"], split)
    return split, held_out_spans(copies["train"], split, _judge_by(inherited, mode, True))


def _judge_by(records: list[Seen], mode: str, in_passages: bool) -> WasTrained | None:
    def was_trained(texts: list[str]) -> Mask:
        return np.any([seen.judge(texts, mode, in_passages) == 1 for seen in records], axis=0)

    return was_trained if records else None


def _repeat_split(
    earlier: EarlierRun, copies: dict[str, Copy], settings: Settings, work: Path, watcher: Watcher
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
            as_saved = settings.without(*Reading.fields())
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


def _encode_training_text(
    parts: Parts,
    encoder: Unknowns,
    drawn: list[str],
    parent: EarlierRun | None,
    inherited: list[Seen],
    folder: Path,
) -> tuple[TokenStore, Seen]:
    """Also write the hashes by which the run knows its text again."""
    tokenizer = encoder.tokenizer
    if parts.labels:
        parts.save_starts("train", tokenizer)
        parts.save_starts("valid", tokenizer)
    trained, sequences = HashFile(folder / Seen.file_name), HashFile(folder / "sequences.hashes")
    if parent:
        sequences.add(parent.sequence_hashes)
    for seen in inherited:
        if seen.file_name == Seen.file_name:
            trained.add(seen.hashes)
        elif len(seen.hashes):
            seen.hashes.tofile(folder / seen.file_name)

    def training_text() -> Iterator[Encoded]:
        for block in parts.blocks("train", "Encoding"):
            encoded = encoder.encode(block)
            trained.add(training_hashes(block, parts.mode))
            sequences.add(hashes_of(encoded))
            yield encoded

    train = TokenStore.write(folder / WORK_FOLDER / "train", training_text(), len(tokenizer))
    # These are of the corpus, so `sample --new` must not give them either.
    for part in [*drawn, LEFT_OUT]:
        for block in parts.blocks(part, "Encoding held-out text"):
            sequences.add(hashes_of(tokenizer.encode(block)))
    trained.finish()
    sequences.finish()
    return train, Seen(np.memmap(trained.path, "<u4", "r"))


def _report_split(
    parts: Parts, valid: TokenStore, trained_share: float | None, watcher: Watcher
) -> None:
    if parts.validates_on_training_text:
        warn(
            "No text can be held out: there is only one sequence, or a parent run has seen them "
            "all. So this run has no held-out figure. Training is checked on its own text, and "
            "those figures mean little. For a held-out one, give another text to --valid."
        )
    elif is_training_figure(trained_share):
        warn(
            f"{trained_share:.0%} of the validation sequences are also trained on, so "
            "their perplexity is a training figure. For a held-out one, give new text to --valid."
        )
    elif valid.tokens < _FEW_HELD_OUT_TOKENS:
        warn("There is too little held-out text: held-out figures mean little.")
    copied_bytes = parts.texts[LEFT_OUT].stat().st_size
    if copied_bytes > _NOTABLE_SHARE * parts.texts["train"].stat().st_size:
        watcher.note(f"Left out of training: {copied_bytes:,} bytes that repeat held-out text.")
