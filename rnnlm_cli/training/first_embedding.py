"""A first embedding that comes from counting the training text, in bounded memory."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.network.runtime import computing
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.text.corpus.store import Corpus, TokenStore

_NEIGHBOUR_TOKENS = 2_000_000
_DISTANCES = {1: 1.0, 2: 0.5}  # and the weight of each
_POWER_ITERATIONS = 2
_VECTOR_RMS = 0.12


def first_embedding(corpus: Corpus, settings: Settings) -> Floats:
    with computing(settings.threads), torch.random.fork_rng([]):
        torch.manual_seed(settings.seed)
        return vectors_from_neighbours(corpus.train, settings.embedding).numpy()


def vectors_from_neighbours(store: TokenStore, width: int) -> Tensor:
    """`[vocab, width]` vectors of one length that are alike for tokens with like neighbours.

    They are the leading singular vectors of the positive pointwise mutual information between
    each token and those up to two places before and after it.
    """
    ids = store.excerpt(_NEIGHBOUR_TOKENS, in_runs=True).ids
    size = len(store.counts)
    counts = np.bincount(ids, minlength=size) + 1e-9
    smoothed = counts**0.75 / (counts**0.75).sum()
    rows: list[Ids] = []
    columns, values = [], []
    for distance, weight in _DISTANCES.items():
        pairs, together = np.unique(ids[:-distance] * size + ids[distance:], return_counts=True)
        left, right = np.divmod(pairs, size)
        for token, neighbour in [(left, right), (right, left)]:
            information = np.log(together / (counts[token] * smoothed[neighbour]))
            positive = information > 0
            columns.append(neighbour[positive] + size * len(rows))
            rows.append(token[positive])
            values.append(weight * information[positive])
    row, column, value = map(np.concatenate, (rows, columns, values))
    value /= np.sqrt(np.bincount(row, value**2, size))[row]
    matrix, transposed = _Sparse(row, column, value, size), _Sparse(column, row, value, 4 * size)
    basis = torch.randn(size, width + 9)
    for _ in range(_POWER_ITERATIONS):
        basis = _orthonormal(matrix @ (transposed @ basis))
    reduced = transposed @ basis
    strengths, directions = torch.linalg.eigh(reduced.T @ reduced)
    # The strongest direction only tells how frequent a token is.
    vectors = (basis @ (directions * strengths.clamp(min=0) ** 0.25))[:, -width - 1 : -1]
    vectors -= vectors.mean(0)
    vectors /= vectors.norm(dim=1, keepdim=True) + 1e-9
    return vectors * (_VECTOR_RMS * width**0.5)


class _Sparse:
    def __init__(self, rows: Ids, columns: Ids, values: np.ndarray, height: int) -> None:
        order = np.sort(rows << 32 | np.arange(len(rows))) & 0xFFFFFFFF  # sooner than argsort
        counts = np.bincount(rows, minlength=height)
        self._starts = torch.from_numpy(counts.cumsum() - counts)
        self._columns = torch.from_numpy(columns[order])
        self._values = torch.from_numpy(values[order]).float()

    def __matmul__(self, dense: Tensor) -> Tensor:
        return functional.embedding_bag(
            self._columns,
            dense.contiguous(),
            self._starts,
            mode="sum",
            per_sample_weights=self._values,
        )


def _orthonormal(vectors: Tensor) -> Tensor:
    strengths, directions = torch.linalg.eigh((vectors.T @ vectors).double())
    strengths = strengths.clamp(min=1e-6 * float(strengths[-1]) + 1e-30)
    return vectors @ (directions * strengths.rsqrt()).float()
