"""Writing on from a prompt: by sampling, where each drawn token is the next input, or by beams."""

import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from rnnlm_cli.arrays import Floats, Ids, Mask, log_softmax
from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.inference.generation.prompt import Prompt
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.network.weights import IMPOSSIBLE
from rnnlm_cli.settings.inference import Sampling
from rnnlm_cli.settings.modes import Mode
from rnnlm_cli.text.tokenizers.tokenizer import Detokenizer

if TYPE_CHECKING:
    from rnnlm_cli.inference.generation.pattern import Pattern, Place

_BATCH = 64
_BLOCK = 128  # tokens
_LABELS_AT_ONCE = 256
_DOCUMENT_TOKENS = 10_000
_NOTABLE_SHARE = 0.05
_BEFORE_GREEDY = 0.5  # the temperature of a model that recalls, before its best token is taken


@dataclass(frozen=True)
class Sample:
    """A generated text."""

    text: str  # the prompt as typed, and its continuation
    tokens: int  # how many were generated, <eos> included, but not those that only spell the prompt
    log10_prob: float  # the model's own, untempered, of its tokens, given that it begins so
    ids: tuple[int, ...]
    finished: bool  # whether it ended by itself, and was not cut off by `max_tokens`
    label: str | None = None


class _Start:
    """How a text may begin after the prompt, which tokens it may have, and which one ends it."""

    def __init__(self, model: LanguageModel, prompt: Prompt, options: Sampling) -> None:
        self.model = model
        self.typed, self.min_tokens = prompt.typed, options.min_tokens
        ends = model.mode.restarts or options.judges_sequences
        self.end_token = model.tokenizer.eos if ends else None
        self.between_sequences = "\n\n" if model.mode.is_multiline else "\n"
        self.banned = _banned_tokens(model, options)
        log_probs, ways, self.shown = prompt.openings
        states = (way.after for way in ways)
        self.state = model.join([model.select(state, np.array([at])) for state, at in states])
        self.log_probs = log_probs.copy()  # `[ways, vocab]`, with -inf for what is ruled out
        self.log_probs[:, self.banned] = -np.inf
        self.pattern: Pattern | None = None
        self.places: list[Place] = []  # in the pattern, of each way
        if options.pattern:
            # Patterns rest on a private module of Python. If that changes, only they should break.
            from rnnlm_cli.inference.generation.pattern import cached_pattern

            self.pattern = cached_pattern(options.pattern, model.tokenizer, tuple(self.banned))
            # In a stream, the pattern is for one line.
            text = prompt.typed if model.mode.restarts else prompt.typed.rpartition("\n")[2]
            self.places = self.pattern.places_after(text, self.shown)
            needed = self.pattern.tokens_needed(self.places)
            self.pattern.require_room(needed[self.log_probs > -np.inf], options.max_tokens)
            self.log_probs[needed >= options.max_tokens] = -np.inf
        elif self.log_probs.max() == -np.inf:
            raise InputError(
                "This model can go on from the prompt only with <unk>. Add --allow-unk."
            )


def _banned_tokens(model: LanguageModel, options: Sampling) -> list[int]:
    tokenizer = model.tokenizer
    banned = list(tokenizer.never_predicted)
    if not options.allow_unk:
        banned.append(tokenizer.unk)
    if options.judges_sequences:  # a line break inside a line would make it two
        is_one_line = not model.mode.is_multiline
        for token, spelling in tokenizer.spellings.by_token.items():
            if b"\r" in spelling or (is_one_line and b"\n" in spelling):
                banned.append(token)
    return banned


class _Continuation:
    """Spells out the tokens that follow one way to spell the prompt."""

    def __init__(self, start: _Start, way: int) -> None:
        self._start = start
        self._shown = start.shown[way]
        self._detokenizer = Detokenizer(start.model.tokenizer, at_line_start=False)
        self._ids: list[int] = []
        self.parts = [start.typed]
        self.is_finished = False

    def push(self, token: int) -> None:
        shown = b"" if self._ids else self._shown
        self._ids.append(token)
        start = self._start
        self.is_finished = token == start.end_token and len(self._ids) >= start.min_tokens
        text = self._detokenizer.push(token, shown)
        if token == start.end_token:
            text = "" if self.is_finished else start.between_sequences
        self.parts.append(text)

    def sample(self, log_prob: float) -> Sample:
        return Sample(
            text="".join(self.parts),
            tokens=len(self._ids),
            log10_prob=float(log_prob / np.log(10)),
            ids=tuple(self._ids),
            finished=self.is_finished,
            label=self._start.model.labels.chosen,
        )


def generate(
    model: LanguageModel, prompt: Prompt, options: Sampling, seed: int | None, endless: bool = False
) -> Iterator[str | Sample]:
    """For each sample in turn: its text, in pieces as they are made, and then the Sample."""
    seeds = np.random.SeedSequence(seed)
    start = _Start(model, prompt, options)
    samples_left = math.inf if endless else options.count
    while samples_left > 0:
        count = int(min(_BATCH, samples_left))
        samples_left -= count
        yield from _sample_batch(start, count, options, np.random.default_rng(seeds.spawn(1)[0]))


def _sample_batch(
    start: _Start, count: int, options: Sampling, random: np.random.Generator
) -> Iterator[str | Sample]:
    """The sampling loop. The first sample is shown while it grows, and the others at the end."""
    model, pattern = start.model, start.pattern
    # Always a whole batch of numbers: a sample does not depend on how many others are asked for.
    columns, tokens = _choose_first(start.log_probs, random.random(_BATCH)[:count], options)
    token_log_probs = start.log_probs[columns, tokens]
    texts = [_Continuation(start, way) for way in columns.tolist()]
    log_probs = np.zeros(count)
    unfinished = np.arange(count)
    state = model.select(start.state, columns)
    places = [start.places[way] for way in columns] if pattern else []
    own_temperature = 1.0  # that a model which recalls applies itself
    if model.recalls and options.is_greedy:
        own_temperature = _BEFORE_GREEDY
    elif model.recalls and options.temperature < 1:
        own_temperature = options.temperature
        options = dataclasses.replace(options, temperature=1.0)
    yield start.typed

    for tokens_left in reversed(range(options.max_tokens)):
        log_probs[unfinished] += token_log_probs
        for index, token in zip(unfinished.tolist(), tokens.tolist(), strict=True):
            texts[index].push(token)
        if unfinished[0] == 0:
            yield texts[0].parts[-1]
        if start.end_token in tokens.tolist():
            columns = np.flatnonzero([not texts[index].is_finished for index in unfinished])
            unfinished, tokens = unfinished[columns], tokens[columns]
            state = model.select(state, columns)
            places = [places[column] for column in columns] if pattern else []
            tokens, state = model.restarted(tokens, state)  # those that are too short to end
        if not len(tokens) or not tokens_left:
            break
        logits, state = model.predict(tokens[None], state)
        if model.recalls:
            own, logits = logits, model.for_sampling(logits, state, own_temperature)
        uniforms = random.random(_BATCH)[unfinished]
        if pattern:
            places = list(map(pattern.advance, places, tokens.tolist()))
            ruled_out = pattern.tokens_needed(places) >= tokens_left
            tokens, token_log_probs = _choose_in_pattern(logits, uniforms, options, ruled_out)
        else:
            tokens, token_log_probs = choose(logits, uniforms, options, start.banned)
        if model.recalls:
            token_log_probs = own[np.arange(len(own)), tokens]

    yield texts[0].sample(log_probs[0])
    for text, log_prob in zip(texts[1:], log_probs[1:], strict=True):
        yield "".join(text.parts)
        yield text.sample(log_prob)


def choose(
    logits: Floats, uniforms: Floats, options: Sampling, banned: list[int]
) -> tuple[Ids, Floats]:
    """A token for each row of `[batch, vocab]` logits, and its untempered log probability.

    `uniforms` has a random number from 0 to 1 for each row. The logits are overwritten.
    """
    banned_logits = logits[:, banned]
    logits[:, banned] = -np.inf
    peak = logits.max(1, keepdims=True)
    logits -= peak
    weights = np.exp(logits)
    with np.errstate(over="ignore"):
        # A banned token is never drawn, but it keeps its share of the probability.
        banned_weight = np.exp(banned_logits - peak, dtype=np.float64).sum(1)
        log_total = np.log(weights.sum(1) + banned_weight)
        if options.is_greedy:
            tokens = logits.argmax(1)
        else:
            if options.temperature != 1:
                weights = np.exp(logits * np.float32(max(1 / options.temperature, 1e-12)))
            tokens = _inverse_cdf(_truncated(weights, options.top_k, options.top_p), uniforms)
    return tokens, logits[np.arange(len(logits)), tokens] - log_total


def _choose_first(log_probs: Floats, uniforms: Floats, options: Sampling) -> tuple[Ids, Ids]:
    """A way to spell the end of the prompt and the first new token, drawn together."""
    possible = np.flatnonzero(log_probs > -np.inf)
    rows = np.tile(log_probs.flat[possible], (len(uniforms), 1))
    chosen, _ = choose(rows, uniforms, options, banned=[])
    return np.divmod(possible[chosen], log_probs.shape[1])


def _choose_in_pattern(
    logits: Floats, uniforms: Floats, options: Sampling, ruled_out: Mask
) -> tuple[Ids, Floats]:
    """As `choose`, but each row has its own banned tokens."""
    allowed = np.where(ruled_out, np.float32(-np.inf), logits.clip(min=IMPOSSIBLE))
    tokens, _ = choose(allowed, uniforms, options, banned=[])
    return tokens, log_softmax(logits)[np.arange(len(logits)), tokens]


def _truncated(weights: Floats, top_k: int, top_p: float) -> Floats:
    """Zero all but the top k, then all but the fewest that hold top_p of what is left."""
    if not top_k and top_p == 1:
        return weights
    ranked = np.sort(weights, axis=1)[:, ::-1]
    if top_k:
        ranked = ranked[:, :top_k]
    running_sum = ranked.cumsum(1, dtype=np.float64)
    kept_count = (running_sum < top_p * running_sum[:, -1:]).sum(1, keepdims=True) + 1
    least_kept = np.take_along_axis(ranked, kept_count - 1, axis=1)
    above = weights > least_kept
    tied = weights == least_kept
    if ((above | tied).sum(1, keepdims=True) > kept_count).any():  # ties go to the lower ids
        room_for_ties = kept_count - above.sum(1, keepdims=True)
        tied &= tied.cumsum(1) <= room_for_ties
    return np.where(above | tied, weights, 0)


def _inverse_cdf(weights: Floats, uniforms: Floats) -> Ids:
    """Draw a block of tokens, then a token in it: a running sum of every weight is slow."""
    vocab_size = weights.shape[1]
    if vocab_size <= _BLOCK:
        return _index_at_share(weights, uniforms)
    rows = np.arange(len(weights))
    block_weights = np.add.reduceat(weights, np.arange(0, vocab_size, _BLOCK), axis=1)
    running_sum = block_weights.cumsum(1, dtype=np.float64)
    point = uniforms * running_sum[:, -1]
    block = (running_sum <= point[:, None]).sum(1)
    share_of_block = 1 - (running_sum[rows, block] - point) / block_weights[rows, block]

    ids = block[:, None] * _BLOCK + np.arange(_BLOCK)
    token_weights = weights[rows[:, None], ids % vocab_size]
    token_weights[ids >= vocab_size] = 0  # the last block is not full
    return ids[rows, _index_at_share(token_weights, share_of_block.clip(0, 1 - 1e-12))]


def _index_at_share(weights: Floats, shares: Floats) -> Ids:
    """In each row, the first index at which the running sum passes that share of the total."""
    running_sum = weights.cumsum(1, dtype=np.float64)
    return (running_sum <= shares[:, None] * running_sum[:, -1:]).sum(1)


def sampling_options(model: LanguageModel, options: Sampling) -> Sampling:
    if model.mode == Mode.DOCUMENT:
        options = options.choose("a whole document", max_tokens=_DOCUMENT_TOKENS)
    if not options.min_tokens:
        return options
    if options.judges_sequences:
        raise InputError("--min-tokens cannot go with --pattern, --unique or --new.")
    if options.is_given("max_tokens"):
        if options.max_tokens < options.min_tokens:
            raise InputError("--min-tokens is more than --max-tokens. Raise that, or leave it out.")
        return options
    if model.mode.restarts:  # the last sequence needs room to end
        return dataclasses.replace(options, max_tokens=options.min_tokens + options.max_tokens)
    return dataclasses.replace(options, max_tokens=max(options.min_tokens, options.max_tokens))


def draw(
    model: LanguageModel, typed: str, options: Sampling, seed: int | None, endless: bool = False
) -> Iterator[str | Sample]:
    """As `generate`, but from the text of a prompt."""
    if model.labels and model.label_blind_share > _NOTABLE_SHARE:
        remedy = "Leave out --mix." if len(model.paths) > 1 else "Use --part recurrent."
        warn(
            f"{model.label_blind_share:.0%} of this mixture knows no labels, so samples may not "
            f"keep to theirs. {remedy}"
        )
    if model.labels.lack_choice:
        yield from _with_drawn_labels(model, typed, options, seed, endless)
    else:
        yield from generate(model, _checked_prompt(model, typed), options, seed, endless)


def _checked_prompt(model: LanguageModel, typed: str) -> Prompt:
    prompt = Prompt(model, typed)
    prompt.warn_of_what_is_lost()
    return prompt


def _with_drawn_labels(
    model: LanguageModel, typed: str, options: Sampling, seed: int | None, endless: bool
) -> Iterator[str | Sample]:
    """A label is drawn by its share of the training sequences."""
    labels = list(model.labels)
    sequence_counts = np.array([model.labels.counts[label] for label in labels])
    shares = sequence_counts / sequence_counts.sum()
    random = np.random.default_rng(seed)
    prompts: dict[str, Prompt] = {}
    samples_left = math.inf if endless else options.count
    while samples_left > 0:
        indices = random.choice(len(labels), int(min(_LABELS_AT_ONCE, samples_left)), p=shares)
        drawn = [labels[index] for index in indices]
        samples_left -= len(drawn)
        # The samples of one label are made together, and handed out in the order of the draws.
        generators = {}
        for label, count in Counter(drawn).items():
            labelled = model.with_label(label)
            if label not in prompts:
                prompts[label] = _checked_prompt(labelled, typed)
            own_options = dataclasses.replace(options, count=count)
            own_seed = int(random.integers(2**63))
            generators[label] = generate(labelled, prompts[label], own_options, own_seed)
        for label in drawn:
            for item in generators[label]:
                yield item
                if isinstance(item, Sample):
                    break


def beam_search(
    model: LanguageModel,
    prompt: Prompt,
    width: int,
    options: Sampling,
    accept: Callable[[str], bool] = lambda text: True,
) -> list[Sample]:
    """The best `width` texts found, best first. Each ends at <eos> or at `options.max_tokens`."""
    start = _Start(model, prompt, options)
    best: dict[tuple[str, bool], tuple[float, Sample]] = {}  # by the text, and whether it ended
    floor = -np.inf  # the log probability that a new text must beat

    def offer(path: tuple[int, ...], log_prob: float) -> None:
        """Of two spellings of one text, the likelier counts."""
        nonlocal floor
        text = _Continuation(start, way=path[0])
        for token in path[1:]:
            text.push(token)
        sample = text.sample(log_prob)
        key = (sample.text, sample.finished)
        if (key not in best or best[key][0] < log_prob) and accept(sample.text):
            best[key] = (log_prob, sample)
        if len(best) > width:
            del best[min(best, key=lambda other: best[other][0])]
        if len(best) == width:
            floor = min(kept_log_prob for kept_log_prob, _ in best.values())

    # A path is the number of its way to spell the prompt, and then its tokens.
    paths: list[tuple[int, ...]] = [(way,) for way in range(len(start.shown))]
    state, places = start.state, start.places
    extended = start.log_probs.astype(np.float64)  # of each path and then each token
    for tokens_left in reversed(range(options.max_tokens)):
        if start.end_token is not None:
            for path, log_prob in zip(paths, extended[:, start.end_token].tolist(), strict=True):
                if log_prob > floor:
                    offer((*path, start.end_token), log_prob)
            extended[:, start.end_token] = -np.inf
        # A path only gets less likely, so one that is below the floor can be dropped.
        largest = np.argpartition(-extended, min(width, extended.size - 1), axis=None)[:width]
        columns, tokens = np.divmod(largest[extended.flat[largest] > floor], extended.shape[1])
        log_probs = extended[columns, tokens]
        steps = list(zip(columns.tolist(), tokens.tolist(), strict=True))
        paths = [(*paths[column], token) for column, token in steps]
        if not paths or not tokens_left:
            break
        logits, state = model.predict(tokens[None], model.select(state, columns))
        extended = log_probs[:, None] + log_softmax(logits)
        extended[:, start.banned] = -np.inf
        if start.pattern:
            places = [start.pattern.advance(places[column], token) for column, token in steps]
            extended[start.pattern.tokens_needed(places) >= tokens_left] = -np.inf
    for path, log_prob in zip(paths, log_probs.tolist(), strict=True):
        offer(path, log_prob)
    return [sample for _, sample in sorted(best.values(), key=lambda pair: -pair[0])]
