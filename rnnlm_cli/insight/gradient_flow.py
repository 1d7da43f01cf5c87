"""How much one step's loss depends on the state k steps earlier."""

import copy
import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rnnlm_cli.arrays import Ids
from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.inference.probing import written_text
from rnnlm_cli.models.loading import SavedModel, load_recurrent
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.models.texts import opening, text_or_held_out
from rnnlm_cli.network.loss import plain_loss
from rnnlm_cli.network.modules import LanguageNetwork
from rnnlm_cli.network.runtime import computing
from rnnlm_cli.settings.inference import Using
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.storage.folders import is_run
from rnnlm_cli.storage.run import Run
from rnnlm_cli.text.readers import STDIN
from rnnlm_cli.text.tokenizers.tokenizer import Encoded

TEXT_TOKENS = 20_000  # that are worth reading
_MOST_WINDOWS, _MOST_STATE_NUMBERS = 128, 4_000_000
_WARM_UP = 10  # steps before the farthest state, so that it is a real one and not zero
_LITTLE, _MUCH = 0.01, 10.0
_FAR = 49  # a shorter stretch is judged by what its rate would leave after so many steps
_MEANINGS = {
    "vanishing": "Vanishing: under 1% of the gradient reaches 50 steps back, so the model mostly "
    "uses recent tokens. That is normal, and no problem if your text needs no more context than "
    "the table shows. If it does, --sequence stream and longer training help, and an LSTM or a "
    "GRU reaches further than an Elman cell.",
    "stable": "Stable: the gradient reaches far back without blowing up. There is nothing to do.",
    "exploding": "Exploding: the gradient grows more than tenfold, which can make training "
    "unstable. If the loss jumps, train again with a lower --lr or --clip.",
}


@dataclass(frozen=True, kw_only=True)
class GradientFlow:
    norm_by_distance: list[float]  # distance 0 first
    decay_per_step: float  # the factor that takes the first norm to the last
    one_percent_distance: int | None  # the first at which under 1% is left
    verdict: str  # vanishing, stable or exploding
    windows: int  # how many places in the text were averaged

    @property
    def meaning(self) -> str:
        return _MEANINGS[self.verdict]

    @property
    def reach(self) -> str:
        """How far back 1% of the gradient is left."""
        if self.one_percent_distance is None:
            return f"over {len(self.norm_by_distance) - 1} steps"
        return f"{self.one_percent_distance} steps"


def gradient_flows(
    paths: list[Path], texts: list[Path], length: int, using: Using, watcher: Watcher
) -> dict[str, GradientFlow]:
    """Of each model, on those texts or else on its `usual_text`."""
    if len(paths) > 1 and STDIN in texts:
        raise InputError("Standard input can be read only once. Give several models a file.")
    on_cpu = replace(using, device="cpu")
    models = {p: load_recurrent(SavedModel(p, "recurrent"), on_cpu, watcher) for p in paths}
    flows = {}
    for path, model in models.items():
        if texts:
            files, reading = text_or_held_out(texts, using, path, watcher)
            text = opening(model, files, reading, TEXT_TOKENS + length)
        else:
            text = usual_text(model, path, length, watcher)
        flows[str(path)] = gradient_flow(model, text, length)
        reached = len(flows[str(path)].norm_by_distance)
        if reached < length:
            warn(f"The longest sequence has {reached} tokens, fewer than --length {length}.")
    return flows


def usual_text(model: RecurrentModel, path: Path, length: int, watcher: Watcher) -> Encoded:
    """The held-out text of the run at `path`, or else one that the model writes."""
    if is_run(path):
        run = Run.open(path)
        for file in map(run.held_out_path, ("test", "valid")):
            if file.exists():
                watcher.note(f"Using {file}, the run's held-out text.")
                return opening(model, [run.verified(file)], Reading(), TEXT_TOKENS + length)
    watcher.note(f"{path} has no held-out text, so a model-written text is used.")
    return written_text(model, length + _WARM_UP)


def gradient_flow(model: RecurrentModel, text: Encoded, length: int) -> GradientFlow:
    """Distances 0 to `length` − 1, or as far as the text reaches."""
    inputs = np.roll(text.ids, 1)
    # Windows stay within a sequence, as the model was trained, wherever sequences are long enough.
    lengths = text.runs(model.mode).lengths
    length = min(length, int(lengths.max()))
    if length < 2:
        raise InputError("The text is too short to follow a gradient back. Give a longer one.")
    steps = min(length + _WARM_UP, int(lengths.max()))
    ends = lengths.cumsum()
    position = np.arange(len(inputs)) - np.repeat(ends - lengths, lengths)
    inputs[position == 0] = model.starts(text)[: len(lengths)]
    if (position >= steps - 1).sum() < _MOST_WINDOWS:
        steps = length
    lasts = np.flatnonzero(position >= steps - 1)
    affordable = _MOST_STATE_NUMBERS // (steps * model.settings.hidden * model.settings.layers)
    count = min(len(lasts), _MOST_WINDOWS, max(1, affordable))
    lasts = lasts[np.arange(count) * len(lasts) // count]
    windows = inputs[lasts + np.arange(1 - steps, 1)[:, None]]

    with computing(model.batched.threads):
        # In float64, which keeps a gradient that has shrunk or grown a great many times over.
        network = copy.deepcopy(model.batched.network).cpu().double()
        norms = state_gradient_norms(network, windows, text.ids[lasts])[:length].mean(1).tolist()
    return summarise(norms, count)


def state_gradient_norms(network: LanguageNetwork, inputs: Ids, targets: Ids) -> Tensor:
    """‖∂ loss of the last step / ∂ state k steps earlier‖, as `[k, batch]`.

    The state is all that one step hands to the next: every layer's h, and an LSTM's c.
    """
    stack = network.stack
    stack_outputs = []
    states = []
    with stack.register_forward_hook(lambda _, __, result: stack_outputs.append(result[0])):
        state = None
        for ids in torch.from_numpy(inputs):
            features, state = network(ids[None], state)
            for part in state.cell_parts:  # a cell may hand on a part of the zero state
                part.requires_grad_()
            states.append(state)
    weight, bias = network.output_weight, network.output_bias
    loss = plain_loss(features[0], weight, bias, torch.tensor(targets))

    earlier = [part for state in reversed(states[:-1]) for part in state.cell_parts]
    of_output, *of_earlier = torch.autograd.grad(
        loss, [stack_outputs[-1], *earlier], materialize_grads=True
    )
    # The last state counts only through the stack's output. That is the top layer's h, or with
    # residual paths the sum of every layer's h, each of which then gets the same gradient.
    layers_read = len(stack.layers) if stack.residual else 1
    last_norm = torch.linalg.vector_norm(of_output, dim=2) * math.sqrt(layers_read)
    by_distance = torch.stack(of_earlier).view(len(inputs) - 1, -1, inputs.shape[1], stack.hidden)
    return torch.cat([last_norm, torch.linalg.vector_norm(by_distance, dim=(1, 3))])


def summarise(norms: list[float], windows: int) -> GradientFlow:
    left = [norm / norms[0] if norms[0] else 0.0 for norm in norms]
    last = left[-1] if math.isfinite(left[-1]) else math.inf
    decay = last ** (1 / (len(norms) - 1))
    far = last if len(norms) > _FAR else min(decay, 100) ** _FAR
    verdict = "stable"
    if far < _LITTLE:
        verdict = "vanishing"
    elif far > _MUCH:
        verdict = "exploding"
    return GradientFlow(
        norm_by_distance=norms,
        decay_per_step=decay,
        one_percent_distance=next((k for k, share in enumerate(left) if share < _LITTLE), None),
        verdict=verdict,
        windows=windows,
    )
