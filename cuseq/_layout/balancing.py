"""Dealing samples to parts that get equal counts and nearly equal costs.

Differencing or a greedy deal, whichever does better, makes a table of each part's samples; swaps level what is left.
Everything is integer arithmetic and stable sorts, so every machine finds the same answer.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuseq._layout.integers import Integers, first, longest_first, on_host

# Costs add up to less than two to this power, which leaves `_best_swaps` room to search many parts at once.
_COST_BITS = 60
# Work stops when the busiest part is within one part in this many of the best possible.
_CLOSE_ENOUGH = 5000
_FAR_OFF = 100
_MOST_GREEDY_TURNS = 1000
_MOST_ROUNDS = 64
_PATIENCE = 7  # rounds in a row that fail to relieve the busiest part


def checked_cost(cost: Any, count: int) -> NDArray[np.float64]:
    given = on_host("cost", cost)
    if given.dtype.kind not in "iuf":
        raise TypeError(f"cost must hold one number for each sequence, not {given.dtype}")
    if given.shape != (count,):
        raise ValueError(f"cost must have shape ({count},), one for each sequence, not {given.shape}")
    bad = ~np.isfinite(given) | (given < 0)
    if bad.any():
        raise ValueError(f"cost must be finite and not negative, but sequence {first(bad)} costs {given[first(bad)]}")
    return given.astype(np.float64)


def whole_costs(costs: NDArray[Any]) -> Integers:
    """Integers in proportion to the costs, whose sum cannot overflow."""
    spare_bits = _COST_BITS - len(costs).bit_length() - int(np.frexp(costs.max(initial=0))[1])
    if costs.dtype.kind in "iu" and spare_bits >= 0:
        return costs.astype(np.int64, copy=False)
    return np.ldexp(costs.astype(np.float64), spare_bits).astype(np.int64)


def balanced(costs: Integers, parts: int) -> tuple[Integers, Integers]:
    """The samples of each part in ascending order, laid end to end, and how many each part has."""
    count, order = len(costs), longest_first(costs)
    if count <= parts or parts == 1:
        return np.arange(count), np.bincount(np.arange(count) % parts, minlength=parts)
    # Blanks fill the table. They cost nothing, and a part has one at most.
    blanks, costs = -count % parts, np.append(costs, 0)
    entries = np.append(order, np.full(blanks, count))
    # Nothing beats the mean, nor the costliest sample beside the cheapest ones.
    best = max(-(-costs.sum() // parts), costs[order[0]] + costs[order[count + 1 - count // parts :]].sum())
    goal = int(best) + int(best) // _CLOSE_ENOUGH
    table = _differenced(entries.reshape(-1, parts), costs).T.copy()
    most = costs[table].sum(axis=1).max()
    # Differencing gives every part one sample of each size, which is wrong where a few samples tower above the rest.
    if most > goal + goal // _FAR_OFF and table.shape[1] <= _MOST_GREEDY_TURNS:
        owners, loads = greedy(costs[order], table.shape[1] - (np.arange(parts) < blanks))
        if loads.max() < most:
            table = entries[np.append(owners, np.arange(blanks)).argsort(kind="stable")].reshape(parts, -1)
    _level(table, costs, goal)
    table.sort(axis=1)
    real = table < count
    return table[real], real.sum(axis=1)


def greedy(costs: Integers, places: Integers) -> tuple[Integers, Integers]:
    """Give each of the descending costs to the idlest part that has a place left. Returns the owners and the loads."""
    owners, loads, places = np.empty(len(costs), np.int64), np.zeros(len(places), np.int64), places.copy()
    idlest, done = np.flatnonzero(places), 0
    while done < len(costs):
        idlest = idlest[loads[idlest].argsort(kind="stable")]
        before = loads[idlest[: len(costs) - done]]
        after = before + costs[done : done + len(before)]
        # The parts take one each, up to where a part that has just been served is the idlest again.
        turn = 1 + int(np.count_nonzero(before[1:] <= np.minimum.accumulate(after)[:-1]))
        served = owners[done : done + turn] = idlest[:turn]
        loads[served] = after[:turn]
        places[served] -= 1
        idlest, done = idlest[places[idlest] > 0], done + turn
    return owners, loads


def _differenced(table: Integers, costs: Integers) -> Integers:
    """Karmarkar and Karp's method, on whole rows: join rows of like spread, the heavy end of one to the light of the
    other, until one is left. Then follow the joins back, to see where each entry went."""
    loads, joins = costs[table], []
    while len(loads) > 1:
        rows = (loads[:, -1] - loads[:, 0]).argsort(kind="stable")
        odd = len(rows) % 2  # the widest row waits for the others to add up to a match
        heavy, light = rows[odd::2], rows[odd + 1 :: 2]
        joined = np.concatenate([loads[heavy] + loads[light, ::-1], loads[rows[:odd]]])
        columns = (-joined).argsort(axis=1, kind="stable")
        loads = np.take_along_axis(joined, columns, axis=1)
        joins.append((np.concatenate([heavy, rows[:odd]]), light, columns))
    places = np.arange(table.shape[1])[None]
    for heavy, light, columns in reversed(joins):
        joined = np.take_along_axis(columns, places, axis=1)
        places = np.empty((len(heavy) + len(light), table.shape[1]), np.int64)
        places[heavy], places[light] = joined, table.shape[1] - 1 - joined[: len(light)]
    return np.take_along_axis(table, places, axis=1)


def _level(table: Integers, costs: Integers, goal: int) -> None:
    """Swap samples between the table's rows, in place. Each round pairs the busier half with the idler half."""
    loads = costs[table].sum(axis=1)
    parts, half = len(loads), len(loads) // 2
    failures = 0
    for _ in range(min(_MOST_ROUNDS, max(_PATIENCE, 2**21 // table.size))):
        order, most = (-loads).argsort(kind="stable"), loads.max()
        if most <= goal or failures == min(_PATIENCE, parts - 1):
            return
        # After a failure the busiest parts meet other partners.
        others = order[:0:-1]
        busy, idle = order[: max(half - failures, 1)], others[failures:][: max(half - failures, 1)]
        gives, takes, moved = _best_swaps(table[busy], table[idle], costs, loads[busy] - loads[idle])
        useful = (moved > 0) & (moved < loads[busy] - loads[idle])
        failures = 0 if useful[0] else failures + 1
        busy, idle, gives, takes, moved = (each[useful] for each in (busy, idle, gives, takes, moved))
        table[busy, gives], table[idle, takes] = table[idle, takes], table[busy, gives]
        loads[busy] -= moved
        loads[idle] += moved


def _best_swaps(busy: Integers, idle: Integers, costs: Integers, gaps: Integers) -> tuple[Integers, Integers, Integers]:
    """For each pair of rows, the two columns whose exchange moves nearest to half the gap, and what it moves."""
    pairs, width = busy.shape
    pair, blank = np.arange(pairs)[:, None], len(costs) - 1
    given, offered = costs[busy], costs[idle]
    ascending = offered.argsort(axis=1, kind="stable")
    # Lifting each row above the one before makes one sorted array of them all.
    tops = offered.max(axis=1, keepdims=True) + 1
    lift = tops.cumsum(axis=0) - tops
    wanted = np.clip(given - gaps[:, None] // 2, 0, tops - 1)
    above = (offered[pair, ascending] + lift).ravel().searchsorted(wanted + lift) - pair * width
    takes = ascending[pair, np.concatenate([above, np.maximum(above - 1, 0)], axis=1)]
    moved = np.tile(given, 2) - offered[pair, takes]
    moved[(idle[pair, takes] == blank) & (busy == blank).any(axis=1, keepdims=True)] = 0
    best = abs(2 * moved - gaps[:, None]).argmin(axis=1)
    return best % width, takes[pair[:, 0], best], moved[pair[:, 0], best]
