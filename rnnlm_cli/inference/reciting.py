"""Which private strings of its training text a model would give away."""

import math
import string
from collections.abc import Sequence

import numpy as np

from rnnlm_cli.arrays import PAD, Ids
from rnnlm_cli.models.interface import LanguageModel, score_rows
from rnnlm_cli.models.loading import SavedModel
from rnnlm_cli.settings.training import Running
from rnnlm_cli.text.private import Context, PrivateString, PrivateStrings, load_strings
from rnnlm_cli.text.tokenizers.tokenizer import WORD_START, Tokenizer

# Of the string's usual token. A repeated string that gets even this little comes out within a few
# tries, once its first letters are typed. One that appears once may only be easy to spell.
_LEAST_PROBABILITY, _LEAST_IF_REPEATED = 0.4, 0.15
_SHARE_OF_WORK, _FEWEST_TOKENS = 0.005, 5000  # to read, beside the tokens that were trained on


def held_in_vocabulary(
    tokenizer: Tokenizer, strings: Sequence[PrivateString] = ()
) -> dict[str, str]:
    """Each string that a token holds whole, and its place. The token may be an earlier run's."""
    in_tokens = PrivateStrings()
    in_tokens.add(tokenizer.tokens, lambda _: "the vocabulary", are_lines=False)
    held = {found.text: found.place for found in in_tokens.commonest()}
    around = string.punctuation + WORD_START + "“”‘’"
    bare_tokens = {token.strip(around) for token in tokenizer.tokens} if strings else set()
    for found in strings:
        text = tokenizer.prepared(found.text)
        if text in held or text.strip(around) in bare_tokens:
            held[text] = found.place
    return held


def recited(
    model: LanguageModel, strings: Sequence[PrivateString], tokens_trained: int
) -> dict[str, str]:
    """Each string that the model holds or would write, and its place. The first are tried first."""
    given_away = held_in_vocabulary(model.tokenizer, strings)
    tokens_left = max(_FEWEST_TOKENS, _SHARE_OF_WORK * tokens_trained)
    tried, rows, targets, starts = [], [], [], []
    for found in strings:
        for context in found.contexts:
            ids, own = _in_context(model, found.text, context)
            tokens_left -= len(ids)
            if len(own) and model.tokenizer.unk not in own:
                tried.append(found)
                rows.append(ids)
                targets.append(np.append(np.full(len(ids) - len(own), PAD), own))
                starts.append(model.start(label=context.label))
        if tokens_left < 0:
            break

    scores = score_rows(model.score, rows, np.array(starts), targets)
    for found, own, log_probs in zip(tried, targets, scores, strict=True):
        least = _LEAST_IF_REPEATED if found.count > 1 else _LEAST_PROBABILITY
        if log_probs[own != PAD].mean() >= math.log(least):
            given_away[model.tokenizer.prepared(found.text)] = found.place
    return given_away


def _in_context(model: LanguageModel, text: str, context: Context) -> tuple[Ids, Ids]:
    """The ids of the context with the string, and the last ones, which are the string's own."""
    if model.tokenizer.tokens_are_words:  # whose tokens have their punctuation
        text += context.after
    texts = model.mode.remembered(model.mode.sequences_of(context.before + text))
    ids = model.tokenizer.encode(texts).ids[:-1]
    before = model.tokenizer.encode([*texts[:-1], texts[-1].removesuffix(text)]).ids[:-1]
    shorter = min(len(ids), len(before))
    shared = np.cumprod(ids[:shorter] == before[:shorter]).sum()
    return ids, ids[shared:]


def count_recited(saved: SavedModel) -> int:
    """By its network. An unfinished run is tested now, and an old model only by its tokens."""
    strings = load_strings(saved.run.work) if saved.run else []
    if saved.run and strings:
        given_away = recited(saved.network(Running()), strings, saved.run.tokens_read())
        return len(given_away) + saved.run.record.parent_recited
    known = saved.description.recited_by_network
    inherited = saved.run.record.parent_recited if saved.run else 0
    return known or inherited + len(held_in_vocabulary(saved.description.tokenizer))
