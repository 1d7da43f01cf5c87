"""The Python interface. `rnnlm_cli` exports all of it; docs/python.md has examples."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rnnlm_cli.arrays import log_softmax
from rnnlm_cli.commands.progress import Display
from rnnlm_cli.config import Mixing, Reading, Running, Sampling, Settings, read_config
from rnnlm_cli.errors import InputError
from rnnlm_cli.events import Watcher, perplexity
from rnnlm_cli.inference.evaluate import Evaluation, evaluate
from rnnlm_cli.inference.generation.prompt import Prompt, Sample
from rnnlm_cli.inference.generation.sample import generate
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.loading import load_mixed
from rnnlm_cli.models.scoring import score_rows
from rnnlm_cli.storage.record import Summary
from rnnlm_cli.text.normalise import normalise
from rnnlm_cli.text.sequences import read_texts
from rnnlm_cli.text.tokenizers.tokenizer import Encoded

StrPath = str | os.PathLike[str]


class Model:
    """A loaded model, with the scoring methods of `kenlm.Model`. Get one from `load`."""

    def __init__(self, model: LanguageModel) -> None:
        self._model, self._tokenizer = model, model.tokenizer

    @property
    def order(self) -> int:
        """An n-gram model's order; 0 for a model whose context has no limit."""
        return self._model.order

    def __contains__(self, word: str | bytes) -> bool:
        """Whether the model can spell `word` without <unk>."""
        known = self._tokenizer.unk not in self._encode([word]).ids
        return word in ("<s>", "</s>") or (known and len(word.split()) == 1)

    def score(self, sentence: str | bytes, bos: bool = True, eos: bool = True) -> float:
        """The log10 probability of a sentence, and with `eos` of its ending there.

        Without `bos`, an n-gram model starts from no context. A recurrent model has only one
        way to start, so to it `bos` makes no difference.
        """
        return self.score_batch([sentence], bos, eos)[0]

    def score_batch(
        self, sentences: Iterable[str | bytes], bos: bool = True, eos: bool = True
    ) -> list[float]:
        """`score` for many sentences, and much faster than one at a time."""
        if isinstance(sentences, str | bytes):
            raise InputError("score_batch takes a list of sentences. For one, use score.")
        text = self._encode(sentences)
        rows = score_rows(self._model.score, text.rows(text.ids), self._model.start(bos))
        return [float(row[: None if eos else -1].sum()) / math.log(10) for row in rows]

    def full_scores(
        self, sentence: str | bytes, bos: bool = True, eos: bool = True
    ) -> Iterator[tuple[float, int, bool]]:
        """For each token: log10 probability, the length of the n-gram used, and whether it is OOV.

        A recurrent model uses all that came before, so its n-gram grows by one with each token.
        """
        text = self._encode([sentence])
        (log_probs,) = score_rows(self._model.score, [text.ids], self._model.start(bos))
        lengths = self._model.matched_lengths(text.ids, bos)
        columns = (log_probs / math.log(10)).tolist(), lengths.tolist(), text.oov.tolist()
        return iter(list(zip(*columns, strict=True))[: None if eos else -1])

    def perplexity(self, sentence: str | bytes) -> float:
        """Of one sentence, per token, with its end counted."""
        tokens = len(self._encode([sentence]).ids)
        return perplexity(-self.score(sentence) * math.log(10) / tokens)

    def evaluate(self, file: StrPath, *more: StrPath, **reading: str) -> Evaluation:
        """What `rnnlm eval` reports. Takes `encoding`, `encoding_errors` and `field`."""
        options = Reading(**Reading.checked(reading))
        blocks = read_texts(list(map(Path, [file, *more])), options, self._model.sequence)
        return evaluate(self._model, blocks)

    def sample(self, prompt: str = "", *, seed: int | None = None, **options: Any) -> list[Sample]:
        """Takes `count`, `max_tokens`, `temperature`, `top_k`, `top_p` and `allow_unk`."""
        Settings.checked({"seed": seed})
        sampling = Sampling(**Sampling.checked(options))
        made = generate(self._model, Prompt(self._model, prompt), sampling, seed)
        return [item for item in made if isinstance(item, Sample)]

    def next_tokens(self, prompt: str = "", top: int | None = 10) -> list[tuple[str, float]]:
        """The likeliest tokens after `prompt`, with their probabilities. `top=None` gives all."""
        probs = np.exp(log_softmax(Prompt(self._model, prompt).read()[0][0].astype(np.float64)))
        ranked = np.argsort(-probs, kind="stable")
        ranked = ranked[~np.isin(ranked, self._tokenizer.never_predicted)][:top]
        return [(self._tokenizer.tokens[token], float(probs[token])) for token in ranked]

    def _encode(self, sentences: Iterable[str | bytes]) -> Encoded:
        texts = (s.decode() if isinstance(s, bytes) else s for s in sentences)
        return self._tokenizer.encode([normalise(text) for text in texts])


def load(
    path: StrPath,
    *,
    mix: StrPath | None = None,
    mix_weight: float | str | None = None,
    device: str = "auto",
    threads: int | None = None,
    encoding: str = "utf-8",
) -> Model:
    """Open a run folder or an ARPA file, mixed with a second model if `mix` names one.

    With no `mix_weight`, the second model's weight is fitted on validation text.
    """
    weight = f"{mix_weight:.12f}" if isinstance(mix_weight, float) else mix_weight
    given = Mixing.checked({"mix": mix and os.fspath(mix), "mix_weight": weight})
    given |= Running.checked({"device": device, "threads": threads})
    return Model(load_mixed(Path(path), given | Reading.checked({"encoding": encoding}), Watcher()))


def train(
    corpus: StrPath | Sequence[StrPath] = (),
    *,
    valid: StrPath | None = None,
    test: StrPath | None = None,
    out: StrPath | None = None,
    config: StrPath | None = None,
    init_from: StrPath | None = None,
    resume: bool = False,
    verbose: bool = False,
    **settings: Any,
) -> Summary:
    """What `rnnlm train` does. Each other flag is a keyword: `time="2m"`, `batch_size=32`."""
    from rnnlm_cli.training.request import Request
    from rnnlm_cli.training.train import train

    files = [corpus] if isinstance(corpus, str | os.PathLike) else corpus
    given = (read_config(Path(config)) if config else {}) | Settings.checked(settings)
    valid, test, out, init_from = (Path(p) if p else None for p in (valid, test, out, init_from))
    request = Request(list(map(Path, files)), given, valid, test, out, init_from, resume)
    with Display() as display:
        return train(request, display if verbose else Watcher())
