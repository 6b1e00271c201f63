"""Plain loops over one sequence at a time, and seeded inputs."""

import itertools
from typing import NamedTuple

import numpy as np

from cuseq import Ragged

LENGTHS = [3, 0, 7, 1, 7, 2]


class Case(NamedTuple):
    emissions: Ragged
    transitions: np.ndarray
    start: np.ndarray
    end: np.ndarray
    tags: Ragged

    def call(self, device, function, *between, tags=False, **options):
        x, transitions, start, end, gold = device.put(tuple(self))
        first = (x, gold) if tags else (x,)
        return device.get(function(*first, transitions, *between, start=start, end=end, **options))


def case(tags, lengths=LENGTHS, dtype=np.float32, scale=1.0, forbidden=0.0, ties=False):
    """Random scores. The gold path is never forbidden."""
    random = np.random.default_rng(tags)
    shapes = (sum(lengths), tags), (tags, tags), tags, tags
    drawn = [random.integers(0, 3, shape) if ties else scale * random.normal(size=shape) for shape in shapes]
    emissions, transitions, start, end = (array.astype(dtype) for array in drawn)
    gold = Ragged.from_lengths(random.integers(0, tags, sum(lengths)), lengths)
    if forbidden:
        banned = random.random((tags, tags)) < forbidden
        banned[gold.values[:-1], gold.values[1:]] = False
        transitions[banned] = -np.inf
        banned = random.random(emissions.shape) < forbidden / 4
        banned[np.arange(len(banned)), gold.values] = False
        emissions[banned] = -np.inf
    return Case(gold.with_values(emissions), transitions, start, end, gold)


def level_of(scores):
    finite = scores[np.isfinite(scores)]
    is_shared = len(finite) and ((finite > 256).all() or (finite < -256).all())
    return min(finite, key=abs) if is_shared else scores.dtype.type(0)


def best_path(emissions, *chain):
    """In the dtype of the transitions, with the promised order of additions."""
    if not len(emissions):
        return 0.0, []
    levels = [level_of(part) for part in chain]
    transitions, arrived, end = (part - level for part, level in zip(chain, levels, strict=True))
    total, limit, pointers = 0.0, 4096, []
    for row in emissions:
        best = arrived + row
        if limit < abs(best.max()) < np.inf:
            total, limit, best = total + float(best.max()), 256, arrived + (row - best.max())
        candidates = best[:, None] + transitions
        pointers.append(candidates.argmax(axis=0))
        arrived = candidates.max(axis=0)
    path = [(best + end).argmax()]
    total += (len(emissions) - 1) * float(levels[0]) + (float(levels[1]) + float(levels[2]))
    score = total + float((best + end).max())
    for came_from in reversed(pointers[:-1]):
        path.append(came_from[path[-1]])
    return score, path[::-1] if score > -np.inf else [-1] * len(path)


def best_paths(c, dtype=None):
    dtype = dtype or c.transitions.dtype
    chain = [part.astype(dtype) for part in (c.transitions, c.start, c.end)]
    found = [best_path(sequence.astype(dtype), *chain) for sequence in c.emissions.to_list()]
    return np.array([score for score, _ in found], dtype), np.array([t for _, path in found for t in path], np.int32)


def ranked_paths(emissions, n, *chain):
    """The n best scores and paths, found by sorting all that arrives at each tag. Ties go by the last tag first."""
    levels = [level_of(part) for part in chain]
    transitions, start, end = (part - level for part, level in zip(chain, levels, strict=True))

    def best_into(moves):
        found = [(score + move, path) for move, kept in zip(moves, lists, strict=True) for score, path in kept]
        return sorted(found, key=lambda entry: -entry[0])[:n]

    total, limit, arrived = 0.0, 4096, [[(score, ())] for score in start]
    for row in emissions:
        top = max(kept[0][0] + emitted for kept, emitted in zip(arrived, row, strict=True))
        if limit < abs(top) < np.inf:
            total, limit, row = total + float(top), 256, row - top
        lists = [[(score + row[tag], (*path, tag)) for score, path in kept] for tag, kept in enumerate(arrived)]
        arrived = [best_into(moves) for moves in transitions.T]
    total += (len(emissions) - 1) * float(levels[0]) + (float(levels[1]) + float(levels[2]))
    found = best_into(end) if len(emissions) else []
    found = [(total + float(score), path) for score, path in found if score > -np.inf] if found else [(0, ())]
    scores, paths = zip(*(found + [(-np.inf, (-1,) * len(emissions))] * n)[:n], strict=True)
    return np.array(scores, transitions.dtype), np.array(paths, np.int32).T


def path_score(emissions, transitions, start, end, path):
    between = sum(float(transitions[i, j]) for i, j in itertools.pairwise(path))
    emitted = sum(float(row[tag]) for row, tag in zip(emissions, path, strict=True))
    return float(start[path[0]]) + emitted + between + float(end[path[-1]])


class Sums(NamedTuple):
    partitions: np.ndarray
    likelihoods: np.ndarray
    marginals: np.ndarray
    counts: np.ndarray
    gradients: tuple


def sums(c, weights=None):
    """The forward-backward algorithm in float64 logarithms."""
    transitions, start, end = (part.astype(np.float64) for part in (c.transitions, c.start, c.end))
    count, width = len(c.emissions), len(start)
    partitions, likelihoods, counts = np.zeros(count), np.zeros(count), np.zeros((width, width))
    marginals, d_emissions = np.zeros((2, *c.emissions.values.shape))
    d_transitions, d_start, d_end = np.zeros((width, width)), np.zeros(width), np.zeros(width)
    for n, (first, last) in enumerate(itertools.pairwise(c.emissions.offsets)):
        if first == last:
            continue
        e, path = c.emissions.values[first:last].astype(np.float64), c.tags.values[first:last]
        alpha, beta = [start + e[0]], [end]
        for step in range(1, len(e)):
            alpha.append(np.logaddexp.reduce(alpha[-1][:, None] + transitions, axis=0) + e[step])
            beta.append(np.logaddexp.reduce(transitions + e[-step] + beta[-1], axis=1))
        beta.reverse()
        partitions[n] = z = np.logaddexp.reduce(alpha[-1] + end)
        likelihoods[n] = path_score(e, transitions, start, end, path) - z
        marginals[first:last] = np.exp(np.add(alpha, beta) - z)
        own = sum(np.exp(alpha[t - 1][:, None] + transitions + e[t] + beta[t] - z) for t in range(1, len(e)))
        weight = 1 if weights is None else weights[n]
        counts += own
        d_emissions[first:last] = weight * (np.eye(width)[path] - marginals[first:last])
        d_transitions -= weight * own
        np.add.at(d_transitions, (path[:-1], path[1:]), weight)
        d_start += d_emissions[first]
        d_end += d_emissions[last - 1]
    return Sums(partitions, likelihoods, marginals, counts, (d_emissions, d_transitions, d_start, d_end))
