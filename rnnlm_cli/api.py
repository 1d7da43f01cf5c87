"""The Python interface. `rnnlm_cli` exports all of it; docs/python.md has examples."""

import contextlib
import math
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rnnlm_cli.arrays import Floats, log_softmax
from rnnlm_cli.commands.progress import Display, is_notebook
from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.inference.evaluate import Evaluation, evaluate, warn_of_unknown_tokens
from rnnlm_cli.inference.generation.filters import SampleFilter
from rnnlm_cli.inference.generation.prompt import Prompt
from rnnlm_cli.inference.generation.sample import Sample, draw, sampling_options
from rnnlm_cli.inference.keyboard.keyboard import Keyboard, remembering
from rnnlm_cli.inference.probing import network_of, read_through
from rnnlm_cli.inference.score import Scored, Scorer
from rnnlm_cli.inference.score_rows import classified
from rnnlm_cli.inference.stepping import State, WordStepper
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.loading import load_mixed
from rnnlm_cli.models.mixed_model import leading_network
from rnnlm_cli.models.recall.model import RememberingModel
from rnnlm_cli.models.texts import reading_for
from rnnlm_cli.recognition.choose import Chooser, Position, checked_position
from rnnlm_cli.recognition.decoder import Decoder, Stream, trial_paths
from rnnlm_cli.recognition.labels import Labels, LabelSource, interpret, label_names
from rnnlm_cli.recognition.scores import as_log_probs
from rnnlm_cli.recognition.search import combined, searches_for
from rnnlm_cli.recognition.transcript import Transcript as Transcript
from rnnlm_cli.recognition.transcript import Word as Word
from rnnlm_cli.settings.group import warn_of_idle_flags
from rnnlm_cli.settings.inference import (
    Choosing,
    Completing,
    Decoding,
    Sampling,
    Using,
    with_room_for_list,
)
from rnnlm_cli.settings.training import Reading, Settings
from rnnlm_cli.storage.files import scratch_folder
from rnnlm_cli.storage.record import Summary
from rnnlm_cli.text.buckets import in_groups
from rnnlm_cli.text.in_memory import files_of
from rnnlm_cli.text.normalise import normalise
from rnnlm_cli.text.readers import chosen_files, read_lines
from rnnlm_cli.text.sequences import read_word_list
from rnnlm_cli.text.tokenizers.tokenizer import MISSING, Encoded

if TYPE_CHECKING:
    from rnnlm_cli.network.modules import StandaloneNetwork

StrPath = str | os.PathLike[str]
Texts = Iterable[str | None]
_BLOCK_CHARACTERS = 200_000


class _Use:
    """A model with its present memory, and the helpers that have been made for it."""

    def __init__(self, model: LanguageModel, remembered: str = "") -> None:
        self.model, self.remembered = model, remembered
        self.decoding = threading.local()  # each thread's chooser and last decoder

    @cached_property
    def word_stepper(self) -> WordStepper:
        return WordStepper(self.model)


class Model:
    """A loaded model, with the scoring methods of `kenlm.Model`. Get one from `load`."""

    def __init__(
        self, model: LanguageModel, current: LanguageModel | None = None, remembered: str = ""
    ) -> None:
        self._loaded = model
        self._plain = model.plain if isinstance(model, RememberingModel) else model
        self._tokenizer = model.tokenizer
        self._use = _Use(current or model, remembered)
        self._remembering = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self._loaded, self._model, self._use.remembered)

    def __repr__(self) -> str:
        network, tokenizer = leading_network(self._plain), self._tokenizer
        kind = f"{self.order}-gram model"
        if network:
            shape = network.settings
            kind = f"{shape.cell.upper()} with {shape.layers} × {shape.hidden} units"
        if network and network is not self._plain:
            kind = f"{kind}, mixed with another model"
        names = " and ".join(path.name for path in self._model.paths)
        return f"<Model {names}: {kind}, and {len(tokenizer):,} {tokenizer.kind} tokens>"

    def save(self, path: StrPath) -> None:
        """Write the one file that `load` and `--model` open, without a chosen label or a memory."""
        from rnnlm_cli.training.shrink import save_model_file

        save_model_file(self._plain, Path(path))

    @property
    def _model(self) -> LanguageModel:
        return self._use.model

    def remember(self, text: str) -> None:
        """From now on, the model recalls this text, and the text of each call. No file changes."""
        if not isinstance(text, str | bytes):
            raise InputError(f"remember takes a text, not {type(text).__name__}.")
        sequences = self._plain.mode.sequences_of(_normalised(text))
        with self._remembering:
            model = self._model
            recalling = model if isinstance(model, RememberingModel) else RememberingModel(model)
            blocks = in_groups(sequences if any(sequences) else [], len, _BLOCK_CHARACTERS)
            self._use = _Use(
                recalling.remembering(blocks),
                remembering(self._use.remembered, ["\n".join(sequences)]),
            )

    def forget(self) -> None:
        """Undo every `remember`."""
        with self._remembering:
            self._use = _Use(self._loaded)

    @property
    def order(self) -> int:
        """An n-gram model's order; 0 for a model whose context has no limit."""
        return self._model.order

    @property
    def labels(self) -> list[str]:
        """The categories of a model that was trained with `label`."""
        return list(self._model.labels)

    def __contains__(self, word: str | bytes) -> bool:
        """Whether the model can spell `word` without <unk>."""
        (ids,) = self._tokenizer.look_up([self._tokenizer.prepared(_normalised(word))])
        known = MISSING not in ids and self._tokenizer.unk not in ids
        return word in ("<s>", "</s>") or (known and len(word.split()) == 1)

    @property
    def tokens(self) -> list[str]:
        """All tokens, by their ids."""
        return list(self._tokenizer.tokens)

    def tokenize(self, text: str) -> list[str]:
        """The tokens of a text, without its start and its end. An unknown one is <unk>."""
        return [self._tokenizer.tokens[token] for token in self._encoded(text).ids[:-1]]

    def _encoded(self, text: str) -> Encoded:
        return self._tokenizer.encode(self._model.mode.sequences_of(_normalised(text)))

    def hidden_states(self, text: str) -> Floats:
        """`[tokens, layers, hidden]`: h after each token that `tokenize` gives."""
        network = network_of(self._plain, "hidden states")
        return read_through(network, self._model.started(self._encoded(text))).h[:-1]

    def vectors(self) -> Floats:
        """`[vocab, width]`: a copy of the embedding, with a row for each of `tokens`."""
        return np.array(network_of(self._plain, "word vectors").weights["embedding"])

    def torch_module(self) -> "StandaloneNetwork":
        """A copy of the network: `logits, state = module(ids, state)`.

        `ids` are `[time, batch]`, and begin with `module.start_id`. The first state is None.
        """
        network = network_of(self._plain, "torch module")
        if network is not self._plain:
            raise InputError(
                "This model is a mixture, and one network cannot give its probabilities. Load the "
                'network alone: without `mix`, or with `part="recurrent"`.'
            )
        from rnnlm_cli.network.modules import StandaloneNetwork

        never_predicted = self._tokenizer.never_predicted
        return StandaloneNetwork(
            network.settings, network.weights, never_predicted, network.start()
        )

    def score(self, sentence: str | bytes, bos: bool = True, eos: bool = True) -> float:
        """The log10 probability of a sentence, and with `eos` of its ending there.

        An unknown word also pays for its spelling, except with an ARPA file.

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
        return [
            float(scored.log_probs[: self._counted(scored, eos)].sum()) / math.log(10)
            for scored in self._scored(sentences, bos)
        ]

    def classify(self, texts: Iterable[str]) -> list[dict[str, float]]:
        """For each text, the probability of each label."""
        if isinstance(texts, str | bytes):
            raise InputError("classify takes a list of texts. Put a single one in [ ].")
        results = []
        for some in in_groups(map(_normalised, texts), len, _BLOCK_CHARACTERS):
            probs, _ = classified(self._plain, some)
            results += [dict(zip(self.labels, row, strict=True)) for row in probs.tolist()]
        return results

    def full_scores(
        self, sentence: str | bytes, bos: bool = True, eos: bool = True
    ) -> Iterator[tuple[float, int, bool]]:
        """For each token: log10 probability, the length of the n-gram used, and whether it is OOV.

        A recurrent model uses all that came before, so its n-gram grows by one with each token.
        """
        (scored,) = self._scored([sentence], bos)
        has_bos = bos or self._tokenizer.has_marker(scored.text, "<s>")
        sequences = [scored.ids]
        if self._model.mode.restarts:
            sequence_ends = np.flatnonzero(scored.ids[:-1] == self._tokenizer.eos) + 1
            sequences = np.split(scored.ids, sequence_ends)
        lengths = np.concatenate([self._model.matched_lengths(ids, has_bos) for ids in sequences])
        log10_probs = scored.log_probs / math.log(10)
        rows = list(zip(log10_probs.tolist(), lengths.tolist(), scored.oov.tolist(), strict=True))
        return iter(rows[: self._counted(scored, eos)])

    def perplexity(self, sentence: str | bytes) -> float:
        """Of one sentence, per token, with its end counted."""
        return self._scored([sentence], bos=True)[0].totals()["perplexity"]

    def _scored(self, sentences: Iterable[str | bytes], bos: bool) -> list[Scored]:
        """A sentence that writes out its own <s> has it, whatever `bos` says."""
        texts = [_normalised(sentence) for sentence in sentences]
        have_bos = [bos or self._tokenizer.has_marker(text, "<s>") for text in texts]
        model, spells = self._model, self._model.scores_spellings
        if model.recalls:  # no sentence may help another
            pairs = zip(texts, have_bos, strict=True)
            return [Scorer(model, bos=has, spells=spells).alone([text])[0] for text, has in pairs]
        batches = {}  # those with <bos> are scored together, and so are those without
        for wanted in set(have_bos):
            scorer = Scorer(model, bos=wanted, spells=spells)
            batch = [text for text, has in zip(texts, have_bos, strict=True) if has == wanted]
            batches[wanted] = iter(scorer.alone(batch))
        return [next(batches[has_bos]) for has_bos in have_bos]

    def _counted(self, scored: Scored, eos: bool) -> int:
        """All its tokens, or all but its last <eos>. One that it writes out, as </s>, counts."""
        has_eos = eos or self._tokenizer.has_marker(scored.text, "</s>")
        return len(scored.ids) if has_eos else len(scored.ids) - 1

    def start(self, prompt: str = "") -> State:
        """The state before a sentence, or after the words of `prompt`."""
        return self._use.word_stepper.start(prompt)

    def advance(self, state: State, word: str) -> tuple[float, State]:
        """The log10 probability of one more word, and the state after it. The old one stays valid.

        For a model of text without spaces, `word` is any piece of text.
        """
        return self._stepper_for(state).advance([state], [word])[0]

    def advance_batch(
        self, states: Iterable[State], words: Iterable[str]
    ) -> list[tuple[float, State]]:
        """`advance` for each state and its word, and much faster than one at a time."""
        if isinstance(states, State) or isinstance(words, str | bytes):
            raise InputError("advance_batch takes two lists. For one word, use advance.")
        states = list(states)
        words = list(words)
        if len(states) != len(words):
            raise InputError(
                f"Each state needs one word: {len(states)} states, {len(words)} words."
            )
        steppers = list(map(self._stepper_for, states))
        results: dict[int, tuple[float, State]] = {}
        for stepper in set(steppers):
            places = [place for place, each in enumerate(steppers) if each is stepper]
            found = stepper.advance([states[n] for n in places], [words[n] for n in places])
            results |= dict(zip(places, found, strict=True))
        return [results[place] for place in range(len(states))]

    def finish(self, state: State) -> float:
        """The log10 probability that the sentence ends here."""
        return self._stepper_for(state).finish(state)

    def word_scores(self, sentence: str) -> list[float]:
        """A log10 probability for each word, and then one for the end. They add up to `score`."""
        return self._use.word_stepper.word_scores(sentence)

    def _stepper_for(self, state: State) -> WordStepper:
        """A state has its own memory, so it stays valid after `remember` and `forget`."""
        stepper = self._use.word_stepper
        if stepper.owns(state):
            return stepper
        return self._plain_stepper if self._model.recalls else self._recalling_stepper

    @cached_property
    def _plain_stepper(self) -> WordStepper:
        return WordStepper(self._plain)

    @cached_property
    def _recalling_stepper(self) -> WordStepper:
        return WordStepper(RememberingModel(self._plain))

    def decode(
        self,
        scores: Any,
        labels: LabelSource,
        *,
        hotwords: StrPath | Iterable[str] = (),
        blank: str | int | None = None,
        separator: str | int | None = None,
        **options: Any,
    ) -> Any:
        """The text of one clip's `[frames, labels]` CTC scores, as `rnnlm decode` finds it.

        Takes `beam`, `lm_weight`, `word_bonus` and `hotword_bonus`. With `nbest`, it returns a
        list of that many pairs of a text and its score.
        """
        decoding = with_room_for_list(Decoding.of(**options))
        warn_of_idle_flags(options, gives_times=False)
        log_probs, _ = as_log_probs(scores, "scores")
        columns = log_probs.shape[1] if len(log_probs) else None
        known_labels = interpret(label_names(labels), columns, blank, separator, "scores")
        known_labels = known_labels.as_used_in(known_labels.greedy(log_probs))
        decoder = self._last_decoder(known_labels, _hotword_names(hotwords, options))
        decoder.require_fit(trial_paths(log_probs))
        transcript, hypotheses = combined(decoder.found([log_probs], searches_for(decoding))[0])
        if decoding.nbest:
            return [(each.text, each.score) for each in hypotheses[: decoding.nbest]]
        return transcript.text

    def decoder(
        self,
        labels: LabelSource,
        *,
        hotwords: StrPath | Iterable[str] = (),
        blank: str | int | None = None,
        separator: str | int | None = None,
        **options: Any,
    ) -> Stream:
        """A stream that decodes one recording while its frames arrive.

        Takes what `decode` takes, except `nbest`. With `frame_seconds`, words have times too.
        """
        decoding = Decoding.of(**options)
        if decoding.nbest:
            raise InputError("A stream gives only the best text. For `nbest`, use `decode`.")
        names = label_names(labels)
        favoured = _hotword_names(hotwords, options)
        return Stream(
            lambda columns: interpret(names, columns, blank, separator, "The stream"),
            lambda known_labels: Decoder(self._model, known_labels, favoured),
            decoding,
        )

    def _last_decoder(self, labels: Labels, hotwords: list[str]) -> Decoder:
        """The last one again, if it suits: setting one up takes a moment."""
        use = self._use
        if getattr(use.decoding, "made_for", None) != (labels, hotwords):
            use.decoding.decoder = Decoder(use.model, labels, hotwords)
            use.decoding.made_for = (labels, hotwords)
        return use.decoding.decoder

    def choose(
        self, candidates: Iterable[Position], prompt: str = "", eos: bool = False, **options: Any
    ) -> Any:
        """The likeliest text that has one candidate from each position, after `prompt`.

        A position is a list of candidates, or a dict from each to its probability. Takes `beam`.
        With `nbest`, it returns a list of that many pairs of a text and its log10 probability.
        """
        choosing = with_room_for_list(Choosing.of(**options, eos=eos))
        positions = [checked_position(position) for position in candidates]
        use = self._use
        if not hasattr(use.decoding, "chooser"):
            use.decoding.chooser = Chooser(use.model)
        choices = use.decoding.chooser.choose(positions, choosing, prompt)
        return list(map(tuple, choices[: choosing.nbest])) if choosing.nbest else choices[0].text

    def evaluate(
        self,
        file: StrPath | None = None,
        *more: StrPath,
        texts: Texts | None = None,
        labels: Iterable[Any] | None = None,
        **reading: Any,
    ) -> Evaluation:
        """What `rnnlm eval` reports. Takes the reading flags, such as `field` and `extract`."""
        options = reading_for(self._model.paths[0], Reading.of(**reading))
        note = Watcher().note
        with scratch_folder() as folder:
            named = [] if file is None else [file, *more]
            known = self._model.labels
            paths = files_of(
                folder, "", named, texts, labels, known.path if known.lack_choice else ""
            )
            if not paths:
                raise InputError("Name a file to evaluate on, or give texts=.")
            files = chosen_files(paths, options, note)
            result = evaluate(self._model, self._model.read_texts(files, options, note=note))
        warn_of_unknown_tokens(result)
        return result

    def sample(
        self,
        prompt: str = "",
        *,
        seed: int | None = None,
        accept: Callable[[str], object] | None = None,
        label: str | None = None,
        **options: Any,
    ) -> list[Sample]:
        """Takes the sampling flags, such as `count`, `temperature`, `pattern`, `unique` and `new`.

        With `accept`, only samples for whose text it returns true are kept. If the model runs out
        of samples that pass, there is a warning, and the list is shorter than `count`.
        """
        Settings.checked({"seed": seed})
        if accept is not None and not callable(accept):
            raise InputError("accept must be a function that takes a text.")
        model = self._model if label is None else self._model.with_label(str(label))
        sampling = sampling_options(model, Sampling.of(**options))
        given = sampling.flags()
        warn_of_idle_flags(given if seed is None else given | {"seed": seed}, **given)
        if not (accept or sampling.unique or sampling.new):
            items = draw(model, prompt, sampling, seed)
            return [item for item in items if isinstance(item, Sample)]
        sample_filter = SampleFilter(model, sampling, accept)
        samples = list(sample_filter.samples(prompt, seed))
        shortfall = sample_filter.shortfall()
        if shortfall:
            warn(f"{shortfall} {sample_filter.report()}")
        return samples

    def complete(
        self,
        prompt: str = "",
        count: int = 5,
        exact: bool = False,
        block: StrPath | Iterable[str] = (),
        cache: bool = True,
    ) -> list[tuple[str, float]]:
        """The likeliest whole words, with their probabilities, as `rnnlm complete` finds them.

        After a space they are next words, and otherwise they finish the word being typed. `block`
        is a list or a file. A prompt that goes on from the last one is read quickly.
        """
        options = Completing(count=count, exact=exact, no_cache=not cache)
        blocked = tuple(_word_list(block, "block", read_lines))
        return self._keyboard.suggest(
            _text(prompt, "prompt"), options, blocked, self._use.remembered
        )

    def accept(self, prompt: str, word: str, after: str = "") -> str:
        """The prompt after that suggestion is taken. `after` is any text after the cursor."""
        texts = _text(prompt, "prompt"), _text(word, "word"), _text(after, "after")
        return self._keyboard.words.accept(*texts)

    @cached_property
    def _keyboard(self) -> Keyboard:
        return Keyboard(self._plain)

    def next_tokens(self, prompt: str = "", top: int | None = 10) -> list[tuple[str, float]]:
        """The likeliest tokens after `prompt`, with their probabilities. `top=None` gives all."""
        typed = Prompt(self._model, prompt, opens_word=False)
        typed.warn_of_what_is_lost()
        if typed.open_end:  # a space, which the next token must begin with
            spellings = self._tokenizer.spellings
            tokens = np.sort(spellings.tokens[spellings.span(typed.open_end)])
        else:
            tokens = np.setdiff1d(np.arange(len(self._tokenizer)), self._tokenizer.never_predicted)
        logits, _ = typed.read()
        probs = np.exp(log_softmax(logits[0, tokens].astype(np.float64)))
        ranked = np.argsort(-probs, kind="stable")[:top]
        return [(self._tokenizer.tokens[tokens[index]], float(probs[index])) for index in ranked]


def _word_list(
    entries: StrPath | Iterable[str], name: str, read: Callable[[Path, Reading], Iterable[str]]
) -> list[str]:
    if isinstance(entries, str | os.PathLike):
        return list(read(Path(entries), Reading())) if entries else []
    texts = list(entries)
    if isinstance(entries, Mapping) or not all(isinstance(text, str) for text in texts):
        raise InputError(f"{name} must be a file or a list of texts.")
    return texts


def _hotword_names(hotwords: StrPath | Iterable[str], options: dict[str, Any]) -> list[str]:
    names = _word_list(hotwords, "hotwords", read_word_list)
    warn_of_idle_flags(options, has_hotwords=bool(names))
    return names


def _text(value: Any, name: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"{name} must be a text, not {type(value).__name__}.")
    return value.encode(errors="replace").decode()  # half an emoji is no text


def _normalised(text: str | bytes) -> str:
    return normalise(text.decode() if isinstance(text, bytes) else text)


def load(
    path: StrPath,
    *,
    mix: StrPath | None = None,
    mix_weight: float | str | None = None,
    device: str = "auto",
    threads: int | None = None,
    encoding: str = "utf-8",
    fit_on: StrPath | None = None,
    part: str | None = None,
    label: str | None = None,
    cache: bool = False,
) -> Model:
    """Open a run, its summary or a model file, mixed with a second model if `mix` names one.

    With no `mix_weight`, the second model's weight is fitted on `fit_on`, or else on the
    run's validation text. With `cache`, each call recalls its own text.
    """
    if isinstance(mix_weight, float):
        mix_weight = f"{mix_weight:.12f}"
    using = Using.of(
        mix=os.fspath(mix) if mix else mix,
        mix_weight=mix_weight,
        fit_on=os.fspath(fit_on) if fit_on else fit_on,
        part=part,
        label=label,
        device=None if device == "auto" else device,
        threads=threads,
        encoding=encoding,
    )
    return Model(load_mixed(Path(path), using, Watcher(), cache=cache))


def train(
    corpus: StrPath | Sequence[StrPath] = (),
    *,
    texts: Texts | None = None,
    labels: Iterable[Any] | None = None,
    valid_texts: Texts | None = None,
    valid_labels: Iterable[Any] | None = None,
    test_texts: Texts | None = None,
    test_labels: Iterable[Any] | None = None,
    on_check: Callable[[dict[str, Any]], object] | None = None,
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
    from rnnlm_cli.text.corpus.sources import Inputs
    from rnnlm_cli.training.train import train

    if labels is not None:
        settings.setdefault("label", "label")
    chosen = Settings.of(**settings).configured(Path(config) if config else None)
    with contextlib.ExitStack() as stack:
        folder, field = stack.enter_context(scratch_folder()), chosen.label
        files = files_of(folder, "", corpus, texts, labels, field)
        for_valid = files_of(folder, "valid_", valid, valid_texts, valid_labels, field)
        for_test = files_of(folder, "test_", test, test_texts, test_labels, field)
        parent = Path(init_from) if init_from else None
        inputs = Inputs(files, next(iter(for_valid), None), next(iter(for_test), None), parent)
        watcher = Watcher()
        if verbose and is_notebook():  # which shows stderr in red, as if it were an error
            stack.enter_context(contextlib.redirect_stderr(sys.stdout))
            stack.enter_context(Display().showing_warnings())
        if verbose:
            watcher = stack.enter_context(Display())
        watcher.on_check = on_check
        try:
            summary = train(inputs, chosen, Path(out) if out else None, watcher, resume)
        except KeyboardInterrupt as interrupt:
            interrupt.add_note("In Python, call `train` again with resume=True.")
            raise
    _ = summary.history  # it is read now, before the run or the current folder can move
    return summary
