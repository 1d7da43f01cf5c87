"""A run from `--init-from` beside its parent: how good that was, and how to end up no worse."""

import torch

from rnnlm_cli.arrays import Floats
from rnnlm_cli.errors import warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.network.runtime import load_weights
from rnnlm_cli.storage.files import read_arrays, write_arrays
from rnnlm_cli.storage.run import Run
from rnnlm_cli.text.tokenizers.tokenizer import Encoded
from rnnlm_cli.training.fit.language_task import LanguageTask
from rnnlm_cli.training.fit.loop import Trainer

BLEND_CHECKS = 4  # trying the blend takes about as long as so many checks
_PARENTS_SHARE = 0.4


def log_probs_before(run: Run, task: LanguageTask, text: Encoded) -> Floats | None:
    """Those of the first weights. They are saved for a later sitting."""
    path = run.work / "start.safetensors"
    if "init_from" in run.record.paths and not (path.exists() or run.checkpoint_path.exists()):
        task.network.eval()
        write_arrays(path, {"log_probs": task.log_probs(text)}, {})
        task.network.train()
    return read_arrays(path)[0]["log_probs"] if path.exists() else None


@torch.no_grad()
def try_a_blend(run: Run, task: LanguageTask, trainer: Trainer, watcher: Watcher) -> None:
    """Each has memorised other things, so an average of the two often beats both."""
    parent = read_arrays(run.initial_path)[0]
    for name, weight in task.network.named_parameters():
        weight.lerp_(torch.from_numpy(parent[name]).to(weight), _PARENTS_SHARE)
    if (loss := task.validate()) < trainer.validator.best_loss:
        trainer.validator.keep(loss)
        watcher.note("An average of the new weights and the parent's does best, so it is kept.")
    load_weights(task.network, read_arrays(run.model_path)[0])


def keep_the_parent(run: Run, log_probs: Floats) -> None:
    warn(
        "More training did not help, so this run keeps its parent's weights. More text or a larger "
        "model may help."
    )
    facts = {"valid_loss": -float(log_probs.mean()), "step": 0}
    write_arrays(run.model_path, read_arrays(run.initial_path)[0], facts)
