"""From the user's files to a split, a tokenizer and token ids, in a few streaming passes."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import numpy as np

from rnnlm_cli.arrays import Mask
from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.models.loading import SavedModel
from rnnlm_cli.models.texts import reread_corpus
from rnnlm_cli.settings.group import warn_of_idle_flags
from rnnlm_cli.settings.modes import Mode
from rnnlm_cli.settings.training import Reading, Settings
from rnnlm_cli.storage.folders import is_run, source_hashes
from rnnlm_cli.storage.model_file import is_model_file
from rnnlm_cli.storage.run import Run
from rnnlm_cli.text.corpus.copy import LEFT_OUT, Copy, Parts, Span
from rnnlm_cli.text.corpus.seen import (
    HASHES_FORMAT,
    NONE,
    HashFile,
    Seen,
    TrainedShare,
    hashes_of,
    is_training_figure,
    training_hashes,
)
from rnnlm_cli.text.corpus.sources import PARTS
from rnnlm_cli.text.corpus.split import Split, WasTrained, fair_split, held_out_spans
from rnnlm_cli.text.corpus.store import Corpus, TokenStore, Unknowns
from rnnlm_cli.text.labels import listed
from rnnlm_cli.text.normalise import NUMBERS, small_i_of
from rnnlm_cli.text.sequences import choose_sequence, choose_tokenizer
from rnnlm_cli.text.tokenizers.saved import RUN_FILE, load_outside
from rnnlm_cli.text.tokenizers.tokenizer import Encoded, Tokenizer
from rnnlm_cli.text.tokenizers.vocabulary import learn_tokenizer, with_labels, with_new_tokens

_FEW_HELD_OUT_TOKENS = 500
_MANY_UNKNOWN = 0.05
_NOTABLE_SHARE = 0.001


def prepare(
    run: Run,
    files: dict[str, list[Path]],
    settings: Settings,
    parent: SavedModel | None,
    watcher: Watcher,
    for_arpa: bool = False,
) -> tuple[Corpus, Settings]:
    """The corpus, and the settings with what reading has chosen. The run records its text.

    The run that lends its tokens also lends its split, if it was trained on the same text.
    """
    lender = parent or tokenizer_lender(settings)
    earlier = lender.run if lender else None  # a model file alone knows nothing of its text
    given = given_tokenizer(settings, lender.description.tokenizer if lender else None)
    if given and given.numbers and "numbers" not in settings.mask:
        settings = dataclasses.replace(settings, mask=(*settings.mask, "numbers"))
    copies = _read_files(files, settings, run.work, watcher)
    text, sample = copies["train"], copies["train"].sample()
    text.private.save(run.work)
    settings = choose_kinds(text, sample, settings, for_arpa)
    given = suited(given, sample, settings)
    watcher.was_read(text.first_sequences(settings.mode))

    theirs = earlier.record.fingerprints if earlier else {}
    same_text = theirs.get("train") == text.fingerprint
    repeats_split = same_text and "valid" not in files
    inherited = _seen_by(parent, repeats_split, run.work, watcher) if parent else []
    if earlier and repeats_split:
        split, spans = _repeat_split(earlier, copies, settings, run.work, watcher)
    else:
        split, spans = _draw_split(inherited, copies, settings)
    run.spans_path.write_text(json.dumps(spans, separators=(",", ":")), encoding="ascii")
    _check_labels(copies, given, settings.label)
    fingerprints = _fingerprints(copies)
    if parent and same_text and fingerprints.get("valid") != theirs.get("valid"):
        warn(f"The validation text is not that of {parent.path}, so do not compare their figures.")
    parts = Parts(copies, spans, run.work, settings.mode, watcher)

    has_own_tokens = lender.description.has_own_tokens if lender else not given
    # Subwords spell any text already, and new ones would change how old text is cut.
    can_grow = bool(given and given.can_grow) and has_own_tokens
    grows = bool(parent) and can_grow and not same_text
    tokenizer, settings = make_tokenizer(given, grows, parts, settings)
    if "numbers" in settings.mask:
        tokenizer = dataclasses.replace(tokenizer, numbers=tokenizer.numbers or NUMBERS)
    added = list(tokenizer.tokens[len(given) :]) if given else []
    tokenizer = with_labels(tokenizer, settings.label, parts.label_counts())
    has_fixed_tokens = bool(given) and not added
    warn_of_idle_flags(
        settings.flags(), tokenizer=settings.tokenizer, has_fixed_tokens=has_fixed_tokens
    )

    in_train, in_valid = Unknowns(tokenizer), Unknowns(tokenizer)
    drawn = [part for part in parts.held_out if part not in copies]
    parent_run = parent.run if parent else None
    train, seen = _encode_training_text(run, parts, in_train, drawn, parent_run, inherited)
    counter = TrainedShare([seen, *inherited], settings.mode)
    blocks = counter.watch(parts.blocks("valid", "Encoding held-out text"))
    valid = TokenStore.write(run.work / "valid", map(in_valid.encode, blocks), len(tokenizer))
    trained_share = 1.0 if parts.validates_on_training_text else counter.share

    _report_split(parts, valid, trained_share, watcher)
    if in_train.count:
        remedy = in_train.remedy(settings, fixed=bool(parent) and not grows, grown=grows)
        warn(f"{in_train.describe('training')} {remedy}")
    if in_valid.count and not parts.validates_on_training_text:
        say = warn if in_valid.share > _MANY_UNKNOWN else watcher.note
        say(in_valid.describe("validation"))

    parts.keep_held_out(settings.label, run.path)
    _record_sources(run, files, settings, lender)
    run.save_tokenizer(tokenizer)
    run.update(
        fingerprints=fingerprints,
        split=asdict(split),
        hashes_format=HASHES_FORMAT,
        trained_share=trained_share,
        lacks_parent_hashes=bool(parent) and not (parent_run and parent_run.has_all_sequences),
        lacks_parent_record=not all(len(seen.hashes) for seen in inherited),
        outside_tokens=not has_own_tokens,
        added_tokens=len(added),
        added_examples=added[:10],
        preparation_seconds=watcher.clock(),
    )
    return Corpus(tokenizer, train, valid, has_own_tokens, run.is_held_out), settings


def tokenizer_lender(settings: Settings) -> SavedModel | None:
    """The run or model file that `--tokenizer` names."""
    path = settings.tokenizer_file
    if path and path.name == RUN_FILE:
        path = path.parent
    if path and (is_run(path) or is_model_file(path)):
        return SavedModel(path, "recurrent", "ngram")
    return None


def _record_sources(
    run: Run, files: dict[str, list[Path]], settings: Settings, lender: SavedModel | None
) -> None:
    """By these, no command will replace a file that this run or an earlier one was made from."""
    sources = [file for some in files.values() for file in some]
    if settings.tokenizer_file and not lender:
        sources.append(settings.tokenizer_file)
    hashes = source_hashes(sources)
    if lender and lender.run:
        hashes = np.append(hashes, lender.run.hashes(lender.run.sources_path))
    hashes.tofile(run.sources_path)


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
    mode = settings.mode
    drawn = [] if "valid" in copies else [part for part in PARTS if part not in copies]
    split = Split(seed=settings.seed, sequence=mode.value, parts=drawn, keeps_copies_together=True)
    split = fair_split(copies["train"], split)
    return split, held_out_spans(copies["train"], split, _judge_by(inherited, mode, True))


def _judge_by(records: list[Seen], mode: Mode, in_passages: bool) -> WasTrained | None:
    def was_trained(texts: list[str]) -> Mask:
        return np.any([seen.judge(texts, mode, in_passages) == 1 for seen in records], axis=0)

    return was_trained if records else None


def _repeat_split(
    earlier: Run, copies: dict[str, Copy], settings: Settings, work: Path, watcher: Watcher
) -> tuple[Split, list[Span]]:
    """Held-out texts that the earlier run was given as files are added to `copies`."""
    for part in PARTS[1:]:
        file = earlier.held_out_path(part)
        if part in earlier.record.fingerprints and part not in copies:
            if file.exists():
                as_saved = settings.without(*Reading.fields())
                copies[part] = Copy(
                    [earlier.verified(file)], as_saved, work / f"{part}.all", watcher
                )
            elif part == "valid":
                raise InputError(
                    f"{earlier.path} has lost its validation text. Give it to --valid."
                )
    watcher.note(f"{earlier.path} was trained on the same text, so its split is used again.")
    split, spans = Split(**earlier.record.split), earlier.spans()
    if spans is None:
        was_trained = _judge_by(earlier.seen(), split.mode, in_passages=False)
        spans = held_out_spans(copies["train"], split, was_trained)
    return split, [span for span in spans if span[2] not in copies]


def _seen_by(parent: SavedModel, same_split: bool, work: Path, watcher: Watcher) -> list[Seen]:
    """If its own hashes are lost, those of the same split or of its corpus stand in."""
    own, *inherited = parent.run.seen() if parent.run else [Seen(NONE)]
    if own.is_complete:
        return [own, *inherited]
    if same_split:
        return inherited
    if parent.run:
        with contextlib.suppress(InputError):  # its corpus has gone
            blocks = reread_corpus(parent.run)
            hashes = HashFile(work / "reread.hashes")
            for block in blocks:
                hashes.add(training_hashes(block, parent.settings.mode))
            hashes.finish()
            return [Seen(np.fromfile(hashes.path, "<u4")), *inherited]
    watcher.note(
        f"{parent.path} has no full record of its training text, so it may have seen "
        "some of this text. If it has, give other text to --valid and --test."
    )
    return [Seen(NONE), *inherited, own]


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
    run: Run,
    parts: Parts,
    encoder: Unknowns,
    drawn: list[str],
    parent: Run | None,
    inherited: list[Seen],
) -> tuple[TokenStore, Seen]:
    """Also write the hashes by which the run knows its text again."""
    tokenizer = encoder.tokenizer
    if parts.labels:
        parts.save_starts("train", tokenizer)
        parts.save_starts("valid", tokenizer)
    trained, sequences = HashFile(run.seen_path), HashFile(run.sequences_path)
    if parent:
        sequences.add(parent.hashes(parent.sequences_path))
    for seen in inherited:
        if seen.file_name == Seen.file_name:
            trained.add(seen.hashes)
        elif len(seen.hashes):
            seen.hashes.tofile(run.path / seen.file_name)

    def training_text() -> Iterator[Encoded]:
        for block in parts.blocks("train", "Encoding"):
            encoded = encoder.encode(block)
            trained.add(training_hashes(block, parts.mode))
            sequences.add(hashes_of(encoded))
            yield encoded

    train = TokenStore.write(run.work / "train", training_text(), len(tokenizer))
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


def given_tokenizer(settings: Settings, lent: Tokenizer | None) -> Tokenizer | None:
    """None if one is to be learnt from the text."""
    file = settings.tokenizer_file
    tokenizer = lent or (load_outside(file) if file else None)
    if tokenizer and settings.vocab_size < len(tokenizer):
        raise InputError(
            f"--tokenizer {settings.tokenizer} fixes the vocabulary. Leave out --vocab-size."
        )
    return tokenizer


def choose_kinds(corpus: Copy, sample: list[str], settings: Settings, for_arpa: bool) -> Settings:
    """Choose the kind of tokens and of sequences."""
    kind, why = choose_tokenizer(sample)
    if for_arpa and kind == "bpe":
        kind, why = "word", "other tools read an ARPA file as words"
    settings = settings.choose(why, tokenizer=kind)

    if for_arpa:
        mode, why = "line", "other tools give an ARPA model one sentence at a time"
    elif why := corpus.why_documents():
        mode = "document"
    elif corpus.labels:
        mode, why = "line", "each record is a line with a label"
    else:
        mode, why = choose_sequence(sample)
    return settings.choose(why, sequence=mode)


def suited(given: Tokenizer | None, sample: list[str], settings: Settings) -> Tokenizer | None:
    """A given tokenizer, as it suits this text."""
    if given and settings.lowercase and not given.lowercase:
        given = dataclasses.replace(given, lowercase=small_i_of("".join(sample)))
    return given.suited_to("\n".join(sample)) if given else None


def make_tokenizer(
    given: Tokenizer | None, grows: bool, parts: Parts, settings: Settings
) -> tuple[Tokenizer, Settings]:
    """The run's tokenizer, still without labels."""
    blocks = parts.blocks("train", "Counting")
    if given is None:
        size_bytes = parts.texts["train"].stat().st_size
        return learn_tokenizer(settings.tokenizer, blocks, size_bytes, settings)
    if not grows:
        return given, settings
    return with_new_tokens(given, blocks, settings)
