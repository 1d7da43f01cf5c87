"""From the user's files to a split, a tokenizer and token ids, in a few streaming passes."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.settings.group import LEARNT_TOKENIZERS
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.corpus.audit import Leaks, Unknowns
from rnnlm_cli.text.corpus.choosing import choose_kinds, given_tokenizer, make_tokenizer
from rnnlm_cli.text.corpus.copy import Copy
from rnnlm_cli.text.corpus.earlier_run import EarlierRun
from rnnlm_cli.text.corpus.originals import Originals
from rnnlm_cli.text.corpus.parts import Parts
from rnnlm_cli.text.corpus.seen import NONE, Hashes, hashed, merged
from rnnlm_cli.text.corpus.sources import PARTS, Sources
from rnnlm_cli.text.corpus.split import Span, Split, fair_split
from rnnlm_cli.text.corpus.store import Corpus, TokenStore
from rnnlm_cli.text.labels import LabelField, listed
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer

_FEW_HELD_OUT_TOKENS = 500
_MANY_UNKNOWN = 0.05


@dataclass(frozen=True, kw_only=True)
class Prepared:
    corpus: Corpus
    held_out: dict[str, Path]  # the validation and test texts
    fingerprints: dict[str, str]  # of each part's files, and of the corpus's labels
    split: Split
    drew_its_split: bool
    seen: Hashes
    originals: Hashes
    lacks_parent_hashes: bool
    outside_tokens: bool  # the tokenizer came from another tool
    added: list[str]  # tokens, to the earlier run's vocabulary


def prepare(
    sources: Sources, earlier: EarlierRun | None, plan: Plan, work: Path, watcher: Watcher
) -> Prepared:
    """All files that it makes go into `work`."""
    given = given_tokenizer(plan, earlier)
    copies = _read_files(sources, plan, work, watcher)
    given = choose_kinds(copies["train"], given, plan)

    same_text = bool(earlier and earlier.fingerprints.get("train") == copies["train"].fingerprint)
    repeats_split = same_text and not sources.valid
    if earlier and repeats_split:
        split, spans = _repeat_split(earlier, copies, plan, work, watcher)
    else:
        split, spans = _draw_split(copies, plan)
    _check_labels(copies, given, plan.get("label"))
    fingerprints = _fingerprints(copies)
    parts = Parts(copies, spans, work, plan.get("sequence"), watcher)

    grows = bool(earlier and earlier.can_grow and not same_text)
    tokenizer, added = make_tokenizer(given, grows, parts, plan)
    drawn = [part for part in parts.held_out if part not in copies]
    encoded = _encode(parts, tokenizer, drawn, earlier.originals if earlier else NONE, work)
    seen = _lines_seen(parts, earlier, drew=bool(drawn) and not repeats_split, watcher=watcher)
    held_out = parts.keep_held_out(plan.get("label"))

    if earlier and (repeats_split or (same_text and earlier.lends_weights)):
        earlier.warn_if_validated_otherwise(held_out["valid"], named_by_user=bool(sources.valid))
    encoded.leaks.report(fingerprints, earlier)
    inherited = bool(earlier and earlier.lends_weights)
    _report(encoded, plan, fixed=inherited and not grows, grown=grows, watcher=watcher)
    learnt = earlier.has_own_tokens if earlier else plan.get("tokenizer") in LEARNT_TOKENIZERS
    return Prepared(
        corpus=encoded.corpus,
        held_out=held_out,
        fingerprints=fingerprints,
        split=split,
        drew_its_split=bool(split.parts) and not repeats_split,
        seen=seen,
        originals=encoded.originals,
        lacks_parent_hashes=bool(earlier and earlier.lacks_originals),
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


def _draw_split(copies: dict[str, Copy], plan: Plan) -> tuple[Split, list[Span]]:
    drawn = [] if "valid" in copies else [part for part in PARTS if part not in copies]
    split = Split(seed=plan.get("seed"), sequence=plan.get("sequence"), parts=drawn)
    return fair_split(copies["train"], split)


def _repeat_split(
    earlier: EarlierRun, copies: dict[str, Copy], plan: Plan, work: Path, watcher: Watcher
) -> tuple[Split, list[Span]]:
    """Held-out texts that the earlier run was given as files are added to `copies`."""
    if "valid" in earlier.fingerprints and "valid" not in earlier.held_out:
        raise InputError(f"{earlier.path} has lost its validation text. Give it to --valid.")
    watcher.note(f"{earlier.path} was trained on the same text, so its split is used again.")
    spans = [span for span in earlier.split.spans(copies["train"]) if span[2] not in copies]
    for part, file in earlier.held_out.items():
        if part in earlier.fingerprints and part not in copies:
            copies[part] = _copy([file], Reading(), plan, work / f"{part}.all", watcher)
    return earlier.split, spans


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
    originals: Hashes
    leaks: Leaks
    unknown_in_train: Unknowns
    unknown_in_valid: Unknowns


def _encode(
    parts: Parts, tokenizer: Tokenizer, drawn: list[str], known_originals: Hashes, work: Path
) -> _Encoded:
    if parts.labels:
        parts.save_starts("train", tokenizer)
        parts.save_starts("valid", tokenizer)
    leaks = Leaks({part: parts.blocks(part, "Comparing") for part in parts.held_out})
    in_train, in_valid = Unknowns(tokenizer), Unknowns(tokenizer)
    originals = Originals(known_originals)

    training = map(in_train.encode, leaks.watch(parts.blocks("train", "Encoding")))
    train = TokenStore.write(work / "train", originals.watch(training), len(tokenizer))
    validation = map(in_valid.encode, parts.blocks("valid", "Encoding held-out text"))
    valid = TokenStore.write(work / "valid", validation, len(tokenizer))
    for part in drawn:  # they are of the corpus, so `sample --new` must not give them either
        for block in parts.blocks(part, "Encoding held-out text"):
            originals.add(tokenizer.encode(block))
    return _Encoded(Corpus(tokenizer, train, valid), originals.hashes(), leaks, in_train, in_valid)


def _lines_seen(parts: Parts, earlier: EarlierRun | None, drew: bool, watcher: Watcher) -> Hashes:
    seen = hashed(parts.texts["train"])
    if not earlier:
        return seen
    if len(earlier.seen):
        earlier.warn_if_it_has_seen([parts.texts[part] for part in parts.held_out], seen)
    elif drew:
        watcher.note(f"{earlier.path} has no record of the lines that it was trained on.")
    return merged(seen, earlier.seen) if earlier.lends_weights else seen


def _report(encoded: _Encoded, plan: Plan, fixed: bool, grown: bool, watcher: Watcher) -> None:
    train, valid = encoded.corpus.train, encoded.corpus.valid
    if valid.tokens < _FEW_HELD_OUT_TOKENS or valid.sequences == 1 == train.sequences:
        warn("There is too little held-out text: held-out figures mean little.")
    in_train, in_valid = encoded.unknown_in_train, encoded.unknown_in_valid
    if in_train.count:
        warn(f"{in_train.describe('training')} {in_train.remedy(plan, fixed, grown)}")
    if in_valid.share > _MANY_UNKNOWN:
        warn(in_valid.describe("validation"))
    elif in_valid.count:
        watcher.note(in_valid.describe("validation"))
