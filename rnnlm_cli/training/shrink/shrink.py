"""`rnnlm shrink`, from a saved model to a smaller file."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rnnlm_cli.errors import InputError
from rnnlm_cli.events import Watcher, perplexity
from rnnlm_cli.inference.reciting import count_recited
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.loading import load_model
from rnnlm_cli.models.mixed_model import leading_network
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.models.saved_model import SavedModel
from rnnlm_cli.ngram.packing import entries_of, write_table
from rnnlm_cli.settings.checks import parse_bytes
from rnnlm_cli.settings.inference import Shrinking
from rnnlm_cli.storage.files import write_atomically
from rnnlm_cli.storage.folders import scratch_run
from rnnlm_cli.storage.outputs import require_safe_output
from rnnlm_cli.storage.packed.model_file import SUFFIX, Description
from rnnlm_cli.text.readers import expand
from rnnlm_cli.training.pack.packer import Packed, Packer
from rnnlm_cli.training.plan.size import USUAL_LIMIT_BYTES, as_size, rounded_up_size
from rnnlm_cli.training.shrink.texts import Texts, find_texts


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


def shrink(path: Path, out: Path | None, options: Shrinking, watcher: Watcher) -> Shrunk:
    saved = SavedModel(path, "recurrent")
    out = _checked_output(saved, out, options)
    whole = load_model(path, options)
    model = leading_network(whole)
    assert model
    with scratch_run() as scratch, watcher.stopwatch.skipping_pauses():
        texts = find_texts(saved, whole, options, scratch, watcher)
        from rnnlm_cli.training.shrink import repacking  # late, as it imports torch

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
    from rnnlm_cli.training.shrink import repacking  # late, as it imports torch

    with scratch_run() as scratch:
        texts = find_texts(saved, model, Shrinking(), scratch, watcher)
        packer = Packer(_described(saved, "").network_alone())
        return repacking.Repacker(saved, model, texts.corpus).pack(packer)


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
