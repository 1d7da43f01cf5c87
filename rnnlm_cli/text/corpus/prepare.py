"""From the user's files to a split, a tokenizer and token ids, in a few streaming passes."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.settings.group import LEARNT_TOKENIZERS
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.corpus.audit import Leaks, Unknowns
from rnnlm_cli.text.corpus.copy import Copy
from rnnlm_cli.text.corpus.originals import Originals
from rnnlm_cli.text.corpus.parts import Parts
from rnnlm_cli.text.corpus.seen import NONE, Hashes, hashed, merged, share_seen
from rnnlm_cli.text.corpus.sources import PARTS, Sources
from rnnlm_cli.text.corpus.split import Split, fair_split
from rnnlm_cli.text.corpus.store import TokenStore
from rnnlm_cli.text.items import read_items
from rnnlm_cli.text.labels import LabelField, listed
from rnnlm_cli.text.sequences import choose_sequence, choose_tokenizer
from rnnlm_cli.text.tokenizers.extending import with_labels, with_new_tokens
from rnnlm_cli.text.tokenizers.outside import load_outside
from rnnlm_cli.text.tokenizers.tokenizer import ListTokenizer, Tokenizer
from rnnlm_cli.text.tokenizers.vocabulary import learn_tokenizer

_FEW_HELD_OUT_TOKENS = 500
_MANY_UNKNOWN = 0.05


@dataclass(frozen=True)
class Corpus:
    tokenizer: Tokenizer
    train: TokenStore
    valid: TokenStore

    @classmethod
    def open(cls, work: Path, tokenizer: Tokenizer) -> "Corpus":
        """What `prepare` left in `work`."""
        return cls(tokenizer, *(TokenStore(work / p, len(tokenizer)) for p in ("train", "valid")))


@dataclass(frozen=True, kw_only=True)
class Parent:
    """The run that lends its tokenizer, and perhaps its weights."""

    path: Path
    tokenizer: Tokenizer
    lends_weights: bool
    has_own_tokens: bool  # that did not come from outside
    fingerprints: dict[str, str]
    split: Split
    held_out: dict[str, Path]
    seen: Hashes  # of all that it and its own parents were trained on
    originals: Hashes  # none, unless it lends its weights


@dataclass(frozen=True)
class Prepared:
    corpus: Corpus
    fingerprints: dict[str, str]  # of each part's files, and of the corpus's labels
    split: Split
    drew_its_split: bool
    seen: Hashes
    originals: Hashes
    added: list[str]  # to the parent's vocabulary


def prepare(
    sources: Sources, parent: Parent | None, plan: Plan, work: Path, folder: Path, watcher: Watcher
) -> Prepared:
    """Put token ids into `work`, and the held-out texts into `folder`."""
    tokenizer = _given_tokenizer(plan, parent)
    if sources.note:
        watcher.note(sources.note)

    if (label := plan.get("label")).lower() == "text":
        raise InputError(
            "--label cannot be 'text', which names the text in a run. Rename the field."
        )
    if label and plan.get("sequence") == "stream":
        raise InputError(
            "A label belongs to a sequence, and a stream is all one. Use another --sequence."
        )

    def copy(part: str, files: list[Path], reading: Reading) -> Copy:
        apart, field = plan.get("sequence") == "paragraph", LabelField.to_train(label)
        return Copy(files, reading, apart, work / f"{part}.all", watcher, field)

    copies = {
        part: copy(part, getattr(sources, part), plan.settings)
        for part in reversed(PARTS)  # the short files first: their faults show at once
        if getattr(sources, part)
    }
    tokenizer = _look_at(copies["train"], tokenizer, plan)
    mode, corpus = plan.get("sequence"), copies["train"]
    same_text = parent and parent.fingerprints.get("train") == corpus.fingerprint
    inherits = same_text and not sources.valid
    if parent and inherits:
        if "valid" in parent.fingerprints and "valid" not in parent.held_out:
            raise InputError(f"{parent.path} has lost its validation text. Give it to --valid.")
        watcher.note(f"{parent.path} was trained on the same text, so its split is used again.")
        split, spans = parent.split, [s for s in parent.split.spans(corpus) if s[2] not in copies]
        for part in (parent.fingerprints.keys() & parent.held_out.keys()) - copies.keys():
            copies[part] = copy(part, [parent.held_out[part]], Reading())
    else:
        drawn = [] if sources.valid else [part for part in PARTS if part not in copies]
        split, spans = fair_split(corpus, Split(seed=plan.get("seed"), sequence=mode, parts=drawn))
    _require_known_labels(copies, tokenizer)
    if corpus.labels_look_like_ids:
        warn(f"Most records have a '{label}' of their own. Is it an id, and not a category?")
    fingerprints = {part: made.fingerprint for part, made in copies.items()}
    fingerprints |= {"labels": corpus.label_fingerprint()} if label else {}
    parts = Parts(copies, spans, work, mode, watcher)
    texts = parts.texts

    added: list[str] = []
    if tokenizer is None:
        counted, size_bytes = parts.blocks("train", "Counting"), texts["train"].stat().st_size
        tokenizer = learn_tokenizer(plan.get("tokenizer"), counted, size_bytes, plan)
    elif parent and parent.lends_weights and not same_text and _can_grow(parent):
        tokenizer = with_new_tokens(tokenizer, parts.blocks("train", "Counting"), plan)
        added = list(tokenizer.tokens[len(parent.tokenizer) :])
    tokenizer = with_labels(tokenizer, label, parts.label_counts())
    for part in ("train", "valid") if label else ():
        parts.save_starts(part, tokenizer)
    compared = {part: texts[part] for part in ("valid", "test") if texts[part].exists()}
    seen = hashed(texts["train"])
    if parent and len(parent.seen):
        if share := share_seen(compared.values(), seen, parent.seen):
            warn(
                f"{parent.path} has seen {share:.0%} of this run's held-out text in training, so "
                "figures on it that involve that run will look too good. "
                "Give new text to --valid and --test."
            )
        seen = merged(seen, parent.seen) if parent.lends_weights else seen
    elif parent and not inherits and not sources.valid:
        watcher.note(f"{parent.path} has no record of the lines that it was trained on.")
    leaks = Leaks({part: parts.blocks(part, "Comparing") for part in compared})
    unknown = {"train": Unknowns(tokenizer), "valid": Unknowns(tokenizer)}
    originals = Originals(parent.originals if parent else NONE)
    training = map(unknown["train"].encode, leaks.watch(parts.blocks("train", "Encoding")))
    train = TokenStore.write(work / "train", originals.watch(training), len(tokenizer))
    held_out = map(unknown["valid"].encode, parts.blocks("valid", "Encoding held-out text"))
    valid = TokenStore.write(work / "valid", held_out, len(tokenizer))
    for part in compared.keys() - copies.keys():  # drawn from the corpus, so no more new than it
        for block in parts.blocks(part, "Encoding held-out text"):
            originals.add(tokenizer.encode(block))
    kept = parts.keep_held_out(folder, label)
    if parent and (inherits or (same_text and parent.lends_weights)) and "valid" in parent.held_out:
        _check_inherited(parent, kept["valid"], given=bool(sources.valid))

    _report_leaks(leaks.shares(), fingerprints, parent)
    if valid.tokens < _FEW_HELD_OUT_TOKENS or valid.sequences == 1 == train.sequences:
        warn("There is too little held-out text: held-out figures mean little.")
    if unknown["train"].count:
        fixed = bool(parent and parent.lends_weights and (same_text or not _can_grow(parent)))
        remedy = unknown["train"].remedy(plan, fixed, grown=bool(parent and parent.lends_weights))
        warn(f"{unknown['train'].describe('training')} {remedy}")
    if unknown["valid"].count:
        say = warn if unknown["valid"].share > _MANY_UNKNOWN else watcher.note
        say(unknown["valid"].describe("validation"))
    return Prepared(
        Corpus(tokenizer, train, valid),
        fingerprints,
        split,
        bool(split.parts and not inherits),
        seen,
        originals.hashes(),
        added,
    )


def _can_grow(parent: Parent) -> bool:
    """Subwords spell any text already, and new ones would change how old text is cut."""
    return parent.has_own_tokens and parent.tokenizer.kind in ("word", "char")


def _require_known_labels(copies: dict[str, Copy], tokenizer: Tokenizer | None) -> None:
    known = [*copies["train"].labels, *(tokenizer.labels if tokenizer else ())]
    for part, copy in copies.items():
        if unknown := sorted(copy.labels.keys() - set(known)):
            raise InputError(
                f"The --{part} text has labels that the corpus lacks: {listed(unknown)}. "
                f"The corpus has {listed(known)}."
            )


def _given_tokenizer(plan: Plan, parent: Parent | None) -> Tokenizer | None:
    name, lowercase = plan.get("tokenizer"), plan.get("lowercase")
    if parent:
        tokenizer = dataclasses.replace(
            parent.tokenizer, lowercase=parent.tokenizer.lowercase or lowercase
        )
    elif name in ("auto", *LEARNT_TOKENIZERS):
        return None
    else:
        tokenizer = load_outside(Path(name), lowercase)
    if plan.given.get("vocab_size", len(tokenizer)) < len(tokenizer):
        raise InputError(f"--tokenizer {name} fixes the vocabulary. Leave out --vocab-size.")
    return tokenizer


def _look_at(corpus: Copy, tokenizer: Tokenizer | None, plan: Plan) -> Tokenizer | None:
    """Make the choices that depend on what kind of text this is."""
    plan.choose("tokenizer", *choose_tokenizer(sample := corpus.sample()))
    if why := corpus.why_documents():
        plan.choose("sequence", "document", why)
    elif corpus.labels:
        plan.choose("sequence", "line", "each record is a line with a label")
    else:
        plan.choose("sequence", *choose_sequence(sample))
    if all(line.startswith('{"') and line.endswith("}") for line in [*filter(None, sample)][:20]):
        warn("This looks like JSON Lines. To read only the text, name its key with --field.")
    text = "".join(sample)
    if isinstance(tokenizer, ListTokenizer) and "|" in text and " " not in text:
        return dataclasses.replace(tokenizer, separator=None)  # here the bar is a character
    return tokenizer


def _check_inherited(parent: Parent, valid: Path, given: bool) -> None:
    def words(path: Path) -> list[str]:
        return [w for block in read_items([path], Reading()) for w in " ".join(block.texts).split()]

    if words(parent.held_out["valid"]) == words(valid):
        return
    if given:
        warn(f"The validation text is not that of {parent.path}, so do not compare their figures.")
    else:
        warn(
            f"The split of {parent.path} could not be repeated, so it may have been trained on "
            "this run's held-out text. Give new text to --valid and --test."
        )


def _report_leaks(
    shares: dict[str, float], fingerprints: dict[str, str], parent: Parent | None
) -> None:
    for part, name in [("valid", "validation"), ("test", "test")]:
        if part in shares:
            warn(
                f"{shares[part]:.0%} of the {name} text also appears in the training text, so "
                "its perplexity will look too good. Remove the repeats."
            )
        elif fingerprints.get(part) == fingerprints["train"]:
            warn(f"The {name} text is the training text, so its perplexity will look too good.")
        elif parent and fingerprints.get(part, "") == parent.fingerprints.get("train"):
            warn(f"{parent.path} was trained on the {name} text, so it is not held out.")
