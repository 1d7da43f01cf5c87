"""Learning a tokenizer from the training text."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable

import numpy as np

from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.group import parse_bytes
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.text.letter_case import small_i_of
from rnnlm_cli.text.tokenizers.specials import SPECIALS, UNKNOWN_WORDS
from rnnlm_cli.text.tokenizers.subword import learn_subwords
from rnnlm_cli.text.tokenizers.tokenizer import ListTokenizer, Lowercase, Tokenizer, all_prepared
from rnnlm_cli.text.tokenizers.words import END, indexed_words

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
    return _learn_list(kind, blocks, lowercase, settings)


def _learn_bpe(
    blocks: Iterable[list[str]], size_bytes: int, lowercase: Lowercase, settings: Settings
) -> tuple[Tokenizer, Settings]:
    texts = itertools.chain.from_iterable(blocks)
    step = math.ceil(size_bytes / _BPE_SAMPLE_BYTES)
    sample = all_prepared(list(itertools.islice(texts, 0, None, step)), "bpe", lowercase)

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
    kind: str, blocks: Iterable[list[str]], lowercase: Lowercase, settings: Settings
) -> tuple[Tokenizer, Settings]:
    """The commonest words or characters."""
    counts = count_tokens(blocks, kind, lowercase)
    if kind == "word":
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
    tokens = [*SPECIALS, *kept]
    learnt = ListTokenizer(kind=kind, tokens=tokens, unk=0, bos=1, eos=2, lowercase=lowercase)
    return learnt, settings


def count_tokens(blocks: Iterable[list[str]], kind: str, lowercase: Lowercase) -> Counter[str]:
    counts: Counter[str] = Counter()
    for block in blocks:
        block = all_prepared(block, kind, lowercase)
        if kind == "word":
            words, indices = indexed_words(block)
            for word, count in zip(words, np.bincount(indices).tolist(), strict=True):
                counts[word] = counts.get(word, 0) + count
            del counts[END]
        else:
            counts.update("".join(block))
        rarest = 1
        while len(counts) > MAX_COUNTED_TYPES:
            counts = Counter({token: n for token, n in counts.items() if n > rarest})
            rarest += 1
    return counts
