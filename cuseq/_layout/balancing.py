"""Dividing samples into parts that have equal counts and nearly equal costs.

The differencing method or a greedy assignment, whichever does better, makes a table with a row of samples for each
part. Swaps between the rows then reduce the remaining imbalance. A part's load is the sum of its costs. Everything is
integer arithmetic and stable sorts, so every machine finds the same answer.
"""

import heapq
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuseq._interop.foreign import on_host
from cuseq._layout.integers import Integers, ceil_div, first, longest_first

# Costs add up to less than two to this power, which leaves `_best_swaps` room to search many parts at once.
_COST_BITS = 60
# Work stops when the busiest part is within 1 / _CLOSE_ENOUGH of the best possible.
_CLOSE_ENOUGH = 5000
# The greedy assignment is tried if differencing misses that goal by more than 1 / _FAR_OFF, and parts are small enough.
_FAR_OFF = 100
_MOST_GREEDY_TURNS = 1000
# In the time that a heap takes to assign one cost, a turn of `greedy` sorts about this many parts.
_PARTS_PER_HEAP_STEP = 64
_TURN_OVERHEAD = 1000  # the fixed cost of a turn, counted in parts sorted
_MOST_ROUNDS = 64
_PATIENCE = 7  # swapping stops after this many rounds in a row fail to lighten the busiest part


def checked_cost(cost: Any, count: int) -> NDArray[np.float64]:
    given = on_host("cost", cost)
    if given.dtype.kind not in "iuf" and given.dtype.name != "bfloat16":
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
    """The indices of each part's samples in ascending order, concatenated, and the number in each part."""
    count = len(costs)
    order = longest_first(costs)
    if count <= parts or parts == 1:
        return np.arange(count), np.bincount(np.arange(count) % parts, minlength=parts)
    # Blanks pad the table to a rectangle. They cost nothing, and a part has at most one.
    blanks = -count % parts
    costs = np.append(costs, 0)
    entries = np.append(order, np.full(blanks, count))
    # Two lower bounds on the largest load: the mean, and the costliest sample in a part with the cheapest ones.
    best = max(ceil_div(costs.sum(), parts), costs[order[0]] + costs[order[count + 1 - count // parts :]].sum())
    goal = int(best) + int(best) // _CLOSE_ENOUGH
    table = _differenced(entries.reshape(-1, parts), costs).T.copy()
    most = costs[table].sum(axis=1).max()
    # Differencing gives every part one sample of each size, which is poor if a few cost far more than the rest.
    if most > goal + goal // _FAR_OFF and table.shape[1] <= _MOST_GREEDY_TURNS:
        owners, loads = greedy(costs[order], table.shape[1] - (np.arange(parts) < blanks))
        if loads.max() < most:
            table = entries[np.append(owners, np.arange(blanks)).argsort(kind="stable")].reshape(parts, -1)
    _improve_by_swaps(table, costs, goal)
    table.sort(axis=1)
    real = table < count
    return table[real], real.sum(axis=1)


def greedy(costs: Integers, vacancies: Integers) -> tuple[Integers, Integers]:
    """Give each cost, in descending order, to the least loaded part with a vacancy. Returns the owners and the loads.

    It works in turns. Each sorts the parts by load, and gives one cost each to as many of them as it can.
    """
    owners = np.empty(len(costs), np.int64)
    loads = np.zeros(len(vacancies), np.int64)
    vacancies = vacancies.copy()
    idlest = np.flatnonzero(vacancies)
    done = 0
    # A turn sorts all parts, but may assign only one cost. Once the turns have cost as much as a heap, switch to one.
    allowance = _PARTS_PER_HEAP_STEP * (len(costs) + len(idlest))
    while done < len(costs):
        idlest = idlest[loads[idlest].argsort(kind="stable")]
        allowance -= len(idlest) + _TURN_OVERHEAD
        if allowance < 0:
            owners[done:] = _greedy_by_heap(costs[done:], idlest, loads, vacancies)
            np.add.at(loads, owners[done:], costs[done:])
            break
        before = loads[idlest[: len(costs) - done]]
        after = before + costs[done : done + len(before)]
        # The turn ends where a part that it has already chosen would be the least loaded again.
        turn = 1 + int(np.count_nonzero(before[1:] <= np.minimum.accumulate(after)[:-1]))
        chosen = owners[done : done + turn] = idlest[:turn]
        loads[chosen] = after[:turn]
        vacancies[chosen] -= 1
        idlest = idlest[vacancies[idlest] > 0]
        done = done + turn
    return owners, loads


def _greedy_by_heap(costs: Integers, idlest: Integers, loads: Integers, vacancies: Integers) -> list[int]:
    """The owners that the rest of `greedy`'s turns would choose, ties included, in n log n time.

    The stable sort puts the parts of the latest turn first among equals, and keeps their order.
    """
    # An entry is (load, minus the turn that last chose the part, its position in that turn, the part).
    heap = list(zip(loads[idlest].tolist(), [0] * len(idlest), range(len(idlest)), idlest.tolist(), strict=True))
    left = vacancies.tolist()
    owners = []
    chosen: list[tuple[int, int, int, int]] = []
    turn, least_chosen = 1, 0
    for cost in costs.tolist():
        if chosen and (not heap or heap[0][0] > least_chosen):
            for entry in chosen:
                if left[entry[-1]]:
                    heapq.heappush(heap, entry)
            chosen.clear()
            turn += 1
        load, _, _, part = heapq.heappop(heap)
        least_chosen = min(least_chosen, load + cost) if chosen else load + cost
        chosen.append((load + cost, -turn, len(chosen), part))
        left[part] -= 1
        owners.append(part)
    return owners


def _differenced(table: Integers, costs: Integers) -> Integers:
    """Karmarkar and Karp's differencing method, on whole rows of the table. Each column of the result is a part.

    Rows of similar spread are joined, the heavy end of one to the light end of the other, until one row is left.
    Following the joins backwards then shows which column each entry went to.
    """
    loads = costs[table]
    joins = []
    while len(loads) > 1:
        rows = (loads[:, -1] - loads[:, 0]).argsort(kind="stable")
        odd = len(rows) % 2  # with an odd count, the row of widest spread is left for a later round
        heavy, light = rows[odd::2], rows[odd + 1 :: 2]
        joined = np.concatenate([loads[heavy] + loads[light, ::-1], loads[rows[:odd]]])
        columns = (-joined).argsort(axis=1, kind="stable")
        loads = np.take_along_axis(joined, columns, axis=1)
        joins.append((np.concatenate([heavy, rows[:odd]]), light, columns))
    positions = np.arange(table.shape[1])[None]
    for heavy, light, columns in reversed(joins):
        joined = np.take_along_axis(columns, positions, axis=1)
        positions = np.empty((len(heavy) + len(light), table.shape[1]), np.int64)
        positions[heavy], positions[light] = joined, table.shape[1] - 1 - joined[: len(light)]
    return np.take_along_axis(table, positions, axis=1)


def _improve_by_swaps(table: Integers, costs: Integers, goal: int) -> None:
    """Swap samples between the table's rows, in place. Each round pairs the busier half with the idler half."""
    loads = costs[table].sum(axis=1)
    parts = len(loads)
    half = len(loads) // 2
    failures = 0
    for _ in range(min(_MOST_ROUNDS, max(_PATIENCE, 2**21 // table.size))):
        order = (-loads).argsort(kind="stable")
        most = loads.max()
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
    """For each pair of rows, the two columns whose swap transfers closest to half the gap, and the cost transferred."""
    pairs, width = busy.shape
    pair = np.arange(pairs)[:, None]
    blank = len(costs) - 1
    given, offered = costs[busy], costs[idle]
    ascending = offered.argsort(axis=1, kind="stable")
    # Shifting each row above the one before makes a single sorted array, so one search covers all the rows.
    tops = offered.max(axis=1, keepdims=True) + 1
    lift = tops.cumsum(axis=0) - tops
    wanted = np.clip(given - gaps[:, None] // 2, 0, tops - 1)
    above = (offered[pair, ascending] + lift).ravel().searchsorted(wanted + lift) - pair * width
    takes = ascending[pair, np.concatenate([above, np.maximum(above - 1, 0)], axis=1)]
    moved = np.tile(given, 2) - offered[pair, takes]
    moved[(idle[pair, takes] == blank) & (busy == blank).any(axis=1, keepdims=True)] = 0
    best = abs(2 * moved - gaps[:, None]).argmin(axis=1)
    return best % width, takes[pair[:, 0], best], moved[pair[:, 0], best]
