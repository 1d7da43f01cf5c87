"""Learning a tokenizer from the training text, and adding tokens to one that exists."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.settings.group import parse_bytes
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.text.labels import Labels, listed
from rnnlm_cli.text.normalise import folded, small_i_of
from rnnlm_cli.text.tokenizers.lists import LIST_KINDS, ListTokenizer
from rnnlm_cli.text.tokenizers.subword import learn_subwords
from rnnlm_cli.text.tokenizers.tokenizer import (
    MISSING,
    SPECIALS,
    UNKNOWN_WORDS,
    Lowercase,
    Tokenizer,
    in_case,
)

# Past this many distinct words the rarest are forgotten, so that counting has bounded memory.
MAX_COUNTED_TYPES = 2_500_000
LEAST_UNKNOWN_SHARE = 1 / 2000  # of the words. With fewer, a text only mentions <unk>
_BPE_SAMPLE_BYTES = 4_000_000
# Of --max-size, a token needs so much for its spelling, a useful vector and its share of the rest.
# Words are given up only where they must be, since each one that is left out becomes <unk>.
_BYTES_FOR_A_SUBWORD, _BYTES_FOR_A_WORD = 100, 25
_FEWEST_WORDS = 300


def learn_tokenizer(
    kind: str, blocks: Iterable[list[str]], size_bytes: int, settings: Settings
) -> tuple[Tokenizer, Settings]:
    blocks = iter(blocks)
    first_block = next(blocks, [])
    lowercase = settings.lowercase and small_i_of("".join(first_block))
    blocks = itertools.chain([first_block], blocks)
    if kind == "bpe":
        return _learn_bpe(blocks, size_bytes, lowercase, settings)
    empty = LIST_KINDS[kind](tokens=SPECIALS, unk=0, bos=1, eos=2, lowercase=lowercase)
    return _learn_list(empty, blocks, settings)


def _learn_bpe(
    blocks: Iterable[list[str]], size_bytes: int, lowercase: Lowercase, settings: Settings
) -> tuple[Tokenizer, Settings]:
    texts = itertools.chain.from_iterable(blocks)
    step = math.ceil(size_bytes / _BPE_SAMPLE_BYTES)
    sample = [in_case(text, lowercase) for text in itertools.islice(texts, 0, None, step)]

    size = round(3 * math.sqrt(size_bytes), -2)
    size = min(8000, max(500, size))
    if settings.max_size:
        affordable = round(parse_bytes(settings.max_size) / _BYTES_FOR_A_SUBWORD, -2)
        size = min(size, max(400, affordable))
    # Bytes and single characters come first; a large alphabet needs room of its own.
    alphabet = set("".join(sample))
    size = max(size, 2 * len(alphabet) + 300)
    settings = settings.choose("a longer text gets more subwords", vocab_size=int(size))
    return learn_subwords(sample, settings.vocab_size, lowercase), settings


def _learn_list(
    empty: ListTokenizer, blocks: Iterable[list[str]], settings: Settings
) -> tuple[Tokenizer, Settings]:
    """The commonest words or characters."""
    counts = _count_tokens(empty, blocks)
    if empty.tokens_are_words:
        own_unknown_words = sum(counts.pop(word, 0) for word in UNKNOWN_WORDS)
        if own_unknown_words > LEAST_UNKNOWN_SHARE * counts.total():
            settings = settings.choose("the text has its own <unk>, so all words stay", min_count=1)
        elif any(count > 1 for count in counts.values()):
            settings = settings.choose("words seen once teach the model <unk>", min_count=2)
    min_count = settings.min_count
    if settings.max_size:
        affordable = max(_FEWEST_WORDS, int(parse_bytes(settings.max_size) / _BYTES_FOR_A_WORD))
        if affordable < len(SPECIALS) + sum(count >= min_count for count in counts.values()):
            settings = settings.choose("as many as fit in --max-size", vocab_size=affordable)
    frequent = counts.most_common(settings.vocab_size - len(SPECIALS))
    kept = [token for token, count in frequent if count >= min_count]
    if not kept:
        raise InputError(f"No token appears {min_count} times in the text. Lower --min-count.")
    return replace(empty, tokens=[*SPECIALS, *kept]), settings


def _count_tokens(tokenizer: ListTokenizer, blocks: Iterable[list[str]]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for block in blocks:
        tokenizer.count(block, counts)
        rarest = 1
        while len(counts) > MAX_COUNTED_TYPES:
            counts = Counter({token: n for token, n in counts.items() if n > rarest})
            rarest += 1
    return counts


def with_new_tokens(
    tokenizer: Tokenizer, blocks: Iterable[list[str]], settings: Settings
) -> tuple[Tokenizer, Settings]:
    """Add the words or characters of a text that the tokenizer lacks, the commonest first."""
    assert isinstance(tokenizer, ListTokenizer)  # as are all that `can_grow`
    settings = settings.choose(
        "rarer new tokens stay <unk>", min_count=2 if tokenizer.tokens_are_words else 1
    )
    counts = _count_tokens(tokenizer, blocks)
    frequent = [token for token, count in counts.most_common() if count >= settings.min_count]
    looked_up = zip(frequent, tokenizer.look_up(frequent), strict=True)
    new = [token for token, ids in looked_up if ids == [MISSING]]
    room = max(0, settings.vocab_size - len(tokenizer))
    return replace(tokenizer, tokens=[*tokenizer.tokens, *new[:room]]), settings


def with_labels(tokenizer: Tokenizer, field: str, counts: dict[str, int]) -> Tokenizer:
    """A token for each new label. With no `field`, the tokens of old labels are left unused."""
    names = sorted({*tokenizer.labels, *counts}) if field else []
    tokens = list(tokenizer.tokens)
    # A label's token is never predicted, so it is listed with the padding.
    padding_ids = {tokens[id_]: id_ for id_ in tokenizer.padding}
    ids = {}
    for label in names:
        token = f"<label {label}>"
        ids[label] = padding_ids.setdefault(token, len(tokens))
        if ids[label] == len(tokens):
            tokens.append(token)

    unseen = [
        label for label in counts if not counts[label] and label not in tokenizer.labels.tokens
    ]
    if unseen:
        warn(f"These labels are only in held-out text, so they are not learnt: {listed(unseen)}.")
    alike = Counter(map(folded, names))
    twins = [label for label in names if alike[folded(label)] > 1]
    if twins:
        warn(f"These labels differ only in letter case, and are learnt apart: {listed(twins)}.")
    labels = Labels(field, ids, {label: counts.get(label, 0) for label in names})
    padding = sorted({*tokenizer.padding, *ids.values()})
    return replace(tokenizer, tokens=tokens, padding=padding, labels=labels)
