"""Routes: the order of the sites along a tree's leaves, with strong couplings merged early."""

import numpy as np
from scipy.sparse import coo_array, csr_array, triu

from vmc.io.couplings import Couplings


def n_leaves(n_sites: int) -> int:
    """Return the leaves of the smallest tree for so many sites."""
    return 2 ** max(1, (n_sites - 1).bit_length())


def route(couplings: Couplings, length: int, candidate: int = 0) -> np.ndarray:
    """Pair the most strongly coupled groups, level by level. Later candidates add noise.

    Only ties depend on how the sites are numbered.
    """
    rng, n_sites = np.random.default_rng(candidate), couplings.n_sites
    strengths = (couplings.exchange**2).sum(axis=(1, 2))
    weights = coo_array((strengths, couplings.pairs.T), shape=(n_sites,) * 2).tocsr()
    weights = weights + weights.T
    sizes = weights.sum(axis=1) + (couplings.field**2).sum(axis=1)
    groups = np.arange(n_sites)[:, None]
    while groups.shape[1] < length:
        links = triu(weights, 1).tocoo()
        scores = links.data * np.exp(0.7 * bool(candidate) * rng.normal(size=links.nnz))
        pairs = _matched(np.column_stack([links.row, links.col])[_falling(scores)], sizes)
        groups = np.vstack([groups, np.full_like(groups[0], -1)])[pairs].reshape(len(pairs), -1)
        parents = np.argsort(np.where(pairs < 0, len(sizes), pairs), axis=None)[: len(sizes)] // 2
        merging = csr_array((np.ones(len(sizes)), (parents, np.arange(len(sizes)))))
        weights, sizes = merging @ weights @ merging.T, merging @ sizes
    return groups[0]


def _falling(values: np.ndarray) -> np.ndarray:
    return np.argsort(-values.astype(np.float32), kind="stable")


def _matched(links: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Take links greedily, and pair what is left by size. The larger of a pair comes first."""
    order, is_free, paired = _falling(sizes), np.ones(len(sizes), bool), []
    places = np.argsort(order)
    for link in links.tolist():
        if is_free[link[0]] and is_free[link[1]]:
            is_free[link] = False
            paired += sorted(link, key=places.__getitem__)
    paired += order[is_free[order]].tolist()
    return np.array(paired + [-1] * (len(sizes) % 2)).reshape(-1, 2)
