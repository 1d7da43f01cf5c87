"""An n-gram table as the lists of whole numbers that a model file holds."""

from collections.abc import Sequence

import numpy as np

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.ngram.table import Level, Table
from rnnlm_cli.storage.integers import IntegerReader, IntegerWriter

_STEPS_IN_A_LOG10 = 2**14  # about the four decimals that many ARPA files have


def write_table(table: Table) -> bytes:
    writer = IntegerWriter()
    for n, level in enumerate(table.levels):
        if n:
            contexts, tokens = np.divmod(level.keys, table.vocab_size)
            writer.write(np.bincount(contexts, minlength=len(table.levels[n - 1].keys)))
            writer.write(tokens)
        writer.write_signed(_in_steps(level.log10_probs))
        writer.write_signed(_in_steps(level.log10_backoffs))
    return writer.finish()


def read_table(data: bytes, entries: Sequence[int]) -> Table:
    """`entries` are those of each level. Raises ValueError if `data` does not fit them."""
    reader = IntegerReader(data, 4 * sum(entries))
    levels = []
    keys = np.arange(entries[0])
    for n, count in enumerate(entries):
        if n:
            successors, tokens = reader.read(entries[n - 1]), reader.read(count)
            if successors.max(initial=0) > count or successors.sum() != count:
                raise ValueError("the entries do not add up")
            keys = np.arange(entries[n - 1]).repeat(successors) * entries[0] + tokens
        log10_probs = _read_log10s(reader, count)
        is_top = n == len(entries) - 1
        levels.append(Level(keys, log10_probs, _read_log10s(reader, 0 if is_top else count)))
    return Table(levels)


def entries_of(table: Table) -> tuple[int, ...]:
    return tuple(len(level.keys) for level in table.levels)


def _in_steps(log10s: Floats) -> Ids:
    return np.rint(log10s * _STEPS_IN_A_LOG10).astype(np.int64)


def _read_log10s(reader: IntegerReader, count: int) -> Floats:
    return reader.read_signed(count, np.int32).astype(np.float32) / _STEPS_IN_A_LOG10
