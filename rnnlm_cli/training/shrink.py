"""`rnnlm shrink`, from a saved model to a smaller file."""

import dataclasses
import itertools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rnnlm_cli.errors import InputError, RnnlmWarning, warn
from rnnlm_cli.events import Watcher, perplexity
from rnnlm_cli.inference.probing import as_encoded, written_samples
from rnnlm_cli.inference.reciting import count_recited
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.loading import SavedModel, load_model
from rnnlm_cli.models.mixed_model import leading_network
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.models.texts import (
    corpus_files,
    files_of_same_text,
    files_to_fit,
    first_tokens,
    opening,
)
from rnnlm_cli.network.weights import count_parameters
from rnnlm_cli.ngram.table import entries_of, write_table
from rnnlm_cli.settings.group import parse_bytes, parse_seconds, warn_of_idle_flags
from rnnlm_cli.settings.inference import Sampling, Shrinking
from rnnlm_cli.settings.training import Conditioning, Masking, Reading, Running, Settings
from rnnlm_cli.storage.files import write_atomically
from rnnlm_cli.storage.folders import require_safe_output, scratch_run
from rnnlm_cli.storage.model_file import SUFFIX, Description, is_model_file
from rnnlm_cli.storage.run import Run
from rnnlm_cli.system import restoring_umask
from rnnlm_cli.text.corpus.seen import Seen, TrainedShare, is_training_figure, training_hashes
from rnnlm_cli.text.corpus.sources import Inputs
from rnnlm_cli.text.corpus.store import Corpus, TokenStore
from rnnlm_cli.text.readers import expand
from rnnlm_cli.text.sequences import read_texts
from rnnlm_cli.text.tokenizers.tokenizer import Encoded
from rnnlm_cli.training.corpus import prepare
from rnnlm_cli.training.ngram_counts import MOST_COUNTED_TOKENS
from rnnlm_cli.training.packing import Packed, Packer
from rnnlm_cli.training.plan.cost import USUAL_LIMIT_BYTES, as_size, rounded_up_size

_MOST_VALID_TOKENS = 200_000
_FEWEST_NAMED_TOKENS = 1000
_HELD_OUT_SHARE = 0.1  # of a text, for a model without a validation text
_SAMPLING = Sampling(count=64, max_tokens=128, allow_unk=True)
_FEWEST_WRITTEN_TOKENS, _MOST_WRITTEN_TOKENS = 5000, 150_000
_WEIGHTS_FOR_A_WRITTEN_TOKEN = 10
_WRITING_SHARE = 0.4  # of --time


@dataclass(frozen=True, kw_only=True)
class Shrunk:
    out: str
    bytes_before: int
    bytes_after: int
    perplexity_before: float
    perplexity_after: float
    tokens: int  # that both perplexities cover
    scored_on: str  # validation, corpus, fit-on or model-written
    fitted_on: str  # corpus, fit-on or model-written


class Texts(NamedTuple):
    corpus: Corpus
    fitted_on: str  # what its training part is: corpus, fit-on or model-written
    scored_on: str  # what its validation part is: validation, or else the same as `fitted_on`


def shrink(path: Path, out: Path | None, options: Shrinking, watcher: Watcher) -> Shrunk:
    saved = SavedModel(path, "recurrent")
    out = _checked_output(saved, out, options)
    whole = load_model(path, options)
    model = leading_network(whole)
    assert model
    with scratch_run() as scratch, watcher.stopwatch.skipping_pauses():
        texts = find_texts(saved, whole, options, scratch, watcher)
        from rnnlm_cli.training import repacking

        def perplexity_of(packed: Packed) -> float:
            trial = scratch.packed_path
            write_atomically(trial, packed.as_bytes())
            return _perplexity(load_model(trial, options.without("label")), texts)

        began = watcher.clock()
        before = _perplexity(whole, texts)
        scoring_seconds = watcher.clock() - began

        repack = repacking.Repacker(saved, model, texts.corpus).pack
        packed, packer = _best_packing(repack, saved, options, perplexity_of, watcher)
        if options.time:
            packed = repacking.retrain(
                packed, saved, model, texts, packer, options, scoring_seconds, watcher
            )
        after = perplexity_of(packed)
    data = packed.as_bytes()
    write_atomically(out, data)
    return Shrunk(
        out=str(out),
        bytes_before=saved.size_bytes,
        bytes_after=len(data),
        perplexity_before=before,
        perplexity_after=after,
        tokens=texts.corpus.valid.tokens,
        scored_on=texts.scored_on,
        fitted_on=texts.fitted_on,
    )


def packed_network(saved: SavedModel, model: RecurrentModel, watcher: Watcher) -> Packed:
    """The network of a run that has no model file, rounded only as far as does no harm."""
    from rnnlm_cli.training import repacking

    watcher.note(f"{saved.path} has no model file, so its weights are packed now.")
    with scratch_run() as scratch:
        texts = find_texts(saved, model, Shrinking(), scratch, watcher)
        packer = Packer(_described(saved, "").network_alone())
        return repacking.Repacker(saved, model, texts.corpus).pack(packer)


def save_model_file(model: LanguageModel, out: Path) -> None:
    """For a model that was loaded from one run or file."""
    network = leading_network(model)
    if not network or len(model.paths) > 1:
        raise InputError(
            "A model file holds a network, with any n-gram part that was trained with it. To keep "
            "this model, copy the folders or files that you loaded it from."
        )
    if out.suffix.lower() != SUFFIX:
        raise InputError(f"The name of a model file must end in {SUFFIX}, and {out} does not.")
    with restoring_umask():
        require_safe_output(out, model.paths, model.paths, is_ours=is_model_file)
        if network.file:
            write_atomically(out, network.file.as_bytes(model.mix_weight))
        else:
            write_atomically(out, _packed_now(model, network).as_bytes())
    written = SavedModel(out)
    if written.description.recited or count_recited(written):
        warn(f"Do not share {out}. It recites private strings of its training text.")


def _packed_now(model: LanguageModel, network: RecurrentModel) -> Packed:
    """An unfinished or old run. Packing needs its folder as it was."""
    saved = SavedModel(model.paths[0], "recurrent")
    if model is not network:
        raise InputError(f"{saved.path} has no model file. `rnnlm shrink` makes one.")
    if saved.network(Running()).fingerprint() != network.fingerprint():
        raise InputError(f"{saved.path} has changed since it was loaded. Load it again.")
    return packed_network(saved, network, Watcher())


def _described(saved: SavedModel, max_size: str) -> Description:
    """For the new file."""
    count = count_recited(saved)
    return dataclasses.replace(
        saved.description,
        settings=dataclasses.replace(saved.settings, max_size=max_size or saved.settings.max_size),
        recited=max(count, saved.description.recited),
        recited_by_network=count,
    )


def _checked_output(saved: SavedModel, out: Path | None, options: Shrinking) -> Path:
    if out is None:
        name = saved.path.resolve().name.removesuffix(SUFFIX)
        size = (options.max_size or "small").replace(" ", "")
        out = Path(f"{name}-{size}{SUFFIX}")
        if out.exists():
            raise InputError(f"{out} exists. Move it, or choose a name with --out.")
    if out.suffix.lower() != SUFFIX:
        raise InputError(f"--out must end in {SUFFIX}, and {out} does not.")
    inputs = expand([Path(options.fit_on)]) if options.fit_on else []
    require_safe_output(out, [*inputs, saved.path], [saved.path])
    return out


def _best_packing(
    repack: Callable[[Packer], Packed],
    saved: SavedModel,
    options: Shrinking,
    perplexity_of: Callable[[Packed], float],
    watcher: Watcher,
) -> tuple[Packed, Packer]:
    """With the n-gram part or without it."""
    most_bytes = min(USUAL_LIMIT_BYTES, saved.size_bytes / 2)
    if options.max_size:
        most_bytes = parse_bytes(options.max_size)
    has_room = saved.file is not None and saved.size_bytes <= most_bytes
    if has_room:
        watcher.note(f"{saved.path} already fits in {options.max_size}.")

    whole = _described(saved, "" if has_room else options.max_size)
    packer = Packer(whole.network_alone(), b"", most_bytes)
    alone = repack(packer)
    if "ngram" in saved.parts:
        table = saved.ngram().table
        description = dataclasses.replace(whole, ngram_entries=entries_of(table))
        with_ngram = Packer(description, write_table(table), most_bytes)
        both = repack(with_ngram)
        if with_ngram.fits(both) and (has_room or perplexity_of(both) <= perplexity_of(alone)):
            return both, with_ngram
        watcher.note(
            f"The n-gram part is left out. It would take {as_size(len(both.ngram_bytes))}, and "
            "the network makes better use of the room."
        )
    return alone, _require_fit(alone, packer, saved, options)


def _require_fit(packed: Packed, packer: Packer, saved: SavedModel, options: Shrinking) -> Packer:
    """Without `--max-size`, the smallest model will do, if it is smaller than its source."""
    if packer.fits(packed):
        return packer
    smallest = packer.size_of(packed)
    if not options.max_size and smallest < saved.size_bytes:
        return dataclasses.replace(packer, most_bytes=smallest)
    raise InputError(
        f"{saved.path} cannot be made as small as {as_size(packer.most_bytes)}. The smallest that "
        f"it can be is --max-size {rounded_up_size(smallest)}. For less, train a narrower model "
        "with `rnnlm train --max-size`."
    )


def _perplexity(model: LanguageModel, texts: Texts) -> float:
    text = texts.corpus.valid.excerpt(texts.corpus.valid.tokens, in_runs=True)
    return perplexity(-float(model.text_scorer()(text).mean()))


def find_texts(
    saved: SavedModel, model: LanguageModel, options: Shrinking, scratch: Run, watcher: Watcher
) -> Texts:
    """The run's corpus, another text from `--fit-on`, or else one that the model writes."""
    run = saved.run
    problem = f"{saved.path} does not know its corpus"
    valid = None
    if run and run.held_out_path("valid").exists():
        paths = [run.held_out("valid")]
        valid = opening(model, paths, Reading(), _MOST_VALID_TOKENS, own_labels=True)

    def in_memory(text: Encoded) -> TokenStore:
        return TokenStore.in_memory(text, len(model.tokenizer))

    if run:
        try:
            found = _own_corpus(saved, options, scratch, watcher)
        except InputError as error:
            problem = f"The corpus of {saved.path} {error}"
        else:
            warn_of_idle_flags(options.flags(), uses_own_corpus=bool(options.fit_on))
            watcher.note(f"Using the corpus of {saved.path} to see which weights matter.")
            scored = valid or found.valid.excerpt(_MOST_VALID_TOKENS, not model.mode.restarts)
            corpus = Corpus(
                model.tokenizer, found.train, in_memory(scored), saved.description.has_own_tokens
            )
            return Texts(corpus, "corpus", "validation" if run.has_held_out_text else "corpus")

    if options.fit_on:
        fitted_on = "fit-on"
        held_out = None
        if run and valid and not is_training_figure(run.record.trained_share):
            held_out = run.held_out("valid")
        text = _named_text(saved.path, model, options, held_out, watcher)
    else:
        fitted_on = "model-written"
        watcher.note(
            f"{problem}, so model-written text is used to see which weights matter. Real text, "
            "given to `rnnlm shrink --fit-on`, makes a better model."
        )
        text = _written_text(model, saved, options, watcher)

    scored_on = "validation" if valid else fitted_on
    if not valid:
        text, valid = _in_two_parts(text)
    corpus = Corpus(
        model.tokenizer, in_memory(text), in_memory(valid), saved.description.has_own_tokens
    )
    return Texts(corpus, fitted_on, scored_on)


def _own_corpus(saved: SavedModel, options: Shrinking, scratch: Run, watcher: Watcher) -> Corpus:
    """Split as it was for training. The InputError says what has become of it."""
    run = saved.run
    assert run
    settings = Settings.of(**run.settings().values(Reading, Masking, Conditioning))
    settings = settings.choose("as in the run", sequence=saved.settings.sequence)
    if options.fit_on:  # it may be the corpus in another place
        reading = {
            name: value for name, value in options.flags().items() if name in Reading.fields()
        }
        settings = dataclasses.replace(settings, **reading)
        files = files_of_same_text(Inputs([Path(options.fit_on)]), settings, run)
        if not files:
            raise InputError("is another text")
    else:
        files = corpus_files(run)
    if "valid" in run.record.fingerprints and not run.held_out_path("valid").exists():
        raise InputError("has lost its validation text")

    with warnings.catch_warnings(action="ignore", category=RnnlmWarning):  # `train` has shown them
        return prepare(scratch, {"train": files}, settings, saved, _Quiet(watcher))[0]


class _Quiet(Watcher):
    """Shows progress, but no notes."""

    def __init__(self, watcher: Watcher) -> None:
        super().__init__()
        self._watcher = watcher

    def preparing(self, stage: str, done_bytes: int, total_bytes: int | None) -> None:
        self._watcher.preparing(stage, done_bytes, total_bytes)


def _named_text(
    path: Path, model: LanguageModel, options: Shrinking, held_out: Path | None, watcher: Watcher
) -> Encoded:
    """The opening of the text of `--fit-on`, which must not hold the `held_out` one."""
    files, reading = files_to_fit(path, options)
    blocks = model.read_texts(files, reading, note=watcher.note)
    parts, hashes = [], []
    for block in watcher.counting("Reading", blocks):
        parts.append(model.tokenizer.encode(block))
        hashes.append(training_hashes(block, model.mode))
        if sum(len(part.ids) for part in parts) >= MOST_COUNTED_TOKENS:
            break

    if held_out:
        counter = TrainedShare([Seen(np.sort(np.concatenate(hashes)))], model.mode)
        next(counter.watch(read_texts([held_out], Reading(), model.mode)))
        if is_training_figure(counter.share):
            raise InputError(
                f"{options.fit_on} holds {counter.share:.0%} of the validation text of {path}, on "
                "which the result is measured. Give --fit-on a text without it."
            )
    text = model.started(Encoded.joined(parts))
    if len(text.ids) < _FEWEST_NAMED_TOKENS:
        raise InputError(
            f"{options.fit_on} is too short to show which weights matter. Give --fit-on a text "
            f"of at least {_FEWEST_NAMED_TOKENS:,} tokens, or leave it out."
        )
    return text


def _written_text(
    model: LanguageModel, saved: SavedModel, options: Shrinking, watcher: Watcher
) -> Encoded:
    """More for a larger model, and with `--time` as much as it has time for."""
    weights = count_parameters(saved.settings, len(model.tokenizer))
    wanted = min(_MOST_WRITTEN_TOKENS, weights // _WEIGHTS_FOR_A_WRITTEN_TOKEN)
    deadline = None
    if options.time:
        wanted, deadline = MOST_COUNTED_TOKENS, _WRITING_SHARE * parse_seconds(options.time)
    parts = []
    tokens = 0
    for seed in itertools.count():
        parts.append(as_encoded(model, written_samples(model, _SAMPLING, seed)))
        tokens += len(parts[-1].ids)
        done = watcher.clock() / deadline if deadline else tokens / max(1, wanted)
        watcher.worked("Writing", min(100, int(100 * done)), 100)
        if tokens >= _FEWEST_WRITTEN_TOKENS and (done >= 1 or tokens >= wanted):
            break
    return Encoded.joined(parts)


def _in_two_parts(text: Encoded) -> tuple[Encoded, Encoded]:
    """The end is held out. It may begin inside a sequence, since a text may be only one."""
    cut = len(text.ids) - min(_MOST_VALID_TOKENS, round(_HELD_OUT_SHARE * len(text.ids)))
    ends = text.lengths.cumsum()
    lengths = np.diff(ends[ends > cut], prepend=cut)
    starts = None if text.starts is None else text.starts[ends > cut]
    return first_tokens(text, cut), Encoded(text.ids[cut:], lengths, text.oov[cut:], starts)
