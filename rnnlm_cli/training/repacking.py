"""Pack a trained model again, and perhaps train it to make up for what it has lost."""

from functools import cached_property

import numpy as np
import torch

from rnnlm_cli.events import Watcher
from rnnlm_cli.models.loading import SavedModel
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.network.lookup import with_plain_rows
from rnnlm_cli.network.runtime import computing
from rnnlm_cli.settings.group import parse_seconds
from rnnlm_cli.settings.inference import Shrinking
from rnnlm_cli.settings.training import Running, Settings, Shape
from rnnlm_cli.storage.model_file import KEPT_SETTINGS
from rnnlm_cli.storage.record import Validation
from rnnlm_cli.text.corpus.store import Corpus
from rnnlm_cli.training.fit.checkpoint import Keeper
from rnnlm_cli.training.fit.language_task import LanguageTask
from rnnlm_cli.training.fitting import fit_and_pack, measure_importance
from rnnlm_cli.training.ngram_counts import expected_uses
from rnnlm_cli.training.ngram_part import NgramPart
from rnnlm_cli.training.packing import Packed, Packer, Rounder
from rnnlm_cli.training.planning import Start, plan_run
from rnnlm_cli.training.shrink import Texts
from rnnlm_cli.training.team.processes import Helpers

_LR_ON_OTHER_TEXT = 0.002  # far lower than usual, so that the model does not forget its own text


class Repacker:
    def __init__(self, saved: SavedModel, model: RecurrentModel, corpus: Corpus) -> None:
        self._model, self._corpus = model, corpus
        self._earlier = saved.packed_weights() if saved.file else None

    def pack(self, packer: Packer) -> Packed:
        """The best model that fits, or else the smallest."""
        if self._earlier:  # rounding it a second time would lose a little more
            unchanged = packer.holding(self._earlier)
            if packer.fits(unchanged):
                return unchanged
        return packer.pack(self._rounder)

    @cached_property
    def _rounder(self) -> Rounder:
        model, running = self._model, self._model.running
        kept = model.settings.values(Shape) | running.values(Running)
        settings = Settings(**kept, sequence=model.settings.sequence)
        uses = expected_uses(self._corpus, settings, model.weights.get("lookup_keys"))
        with computing(running.threads), torch.random.fork_rng([]):
            task = LanguageTask(self._corpus, settings, Validation(1, 1, 1))
            task.network.load_weights(with_plain_rows(model.weights))
            importance = measure_importance(task, uses)
        del task
        return Rounder(model.weights, importance, self._earlier)


def retrain(
    packed: Packed,
    saved: SavedModel,
    model: RecurrentModel,
    texts: Texts,
    packer: Packer,
    options: Shrinking,
    spare_seconds: float,
    watcher: Watcher,
) -> Packed:
    """It starts from the rows that `packed` has kept, as they were before they were rounded."""
    weights = with_plain_rows(model.weights)
    if "lookup" in weights:
        is_kept = np.isin(weights["lookup_keys"], packed.weights.keys)
        weights |= {name: weights[name][is_kept] for name in ("lookup", "lookup_keys")}

    as_packed = packed.description.settings
    kept = {name: getattr(as_packed, name) for name in KEPT_SETTINGS}
    kept["max_size"] = options.max_size or f"{packer.most_bytes:.0f}B"
    kept["time"] = f"{max(1.0, parse_seconds(options.time) - spare_seconds):.1f}s"
    earlier_tokens = 0
    if texts.fitted_on == "corpus":
        assert saved.run
        earlier_tokens = saved.run.tokens_read()
        for name in ("seed", "batch_size", "batch_growth", "bptt"):  # to read on in the same order
            kept[name] = getattr(as_packed, name)
    else:
        kept["lr"] = _LR_ON_OTHER_TEXT
    running = {name: value for name, value in options.flags().items() if name in Running.fields()}
    settings = Settings.of(**running).choose("as in the model", **kept)

    start = Start(
        weights=weights,
        inherited=True,
        continues=True,
        earlier_tokens=earlier_tokens,
        packed_weights=packed.weight_bytes,
        stays_rounded=True,
        ngram=NgramPart.of(saved.ngram().table) if packer.ngram_bytes else None,
    )
    with Helpers() as helpers:
        settings, start = plan_run(texts.corpus, settings, start, watcher, helpers)
        trained, _ = fit_and_pack(texts.corpus, settings, start, Keeper(), watcher, helpers)
    description = packed.description
    return trained.described_as(
        recited=description.recited, recited_by_network=description.recited_by_network
    )
