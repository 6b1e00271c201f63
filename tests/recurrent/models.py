"""Whole models of random weights, and their results by the reference."""

import numpy as np

import cuseq
from tests.recurrent import reference
from tests.recurrent.layers import VARIANTS


class RandomModel:
    def __init__(self, cell, inputs, hidden, layers=1, directions=1, dtype=np.float32, reverse=False, bias=True):
        self.variant, self.reverse = VARIANTS[cell], reverse
        self.cases = [
            [
                self.variant.case([], hidden, dtype, hidden * directions if layer else inputs, seed=2 * layer + d)
                for d in range(directions)
            ]
            for layer in range(layers)
        ]
        for case in self.each_case():
            del case["x"], case["h0"]
            if self.variant.cell.relu:
                case["w_hh"] /= 3  # or the states would grow without end
            if not bias:
                case["b_ih"] = case["b_hh"] = None

    def each_case(self):
        return [case for layer in self.cases for case in layer]

    def made(self):
        cell, options = self.variant.cell, self.variant.options | {"reverse": self.reverse}
        if cell.has_memory and cell.peepholes:
            options["peepholes"] = [[case["peepholes"] for case in layer] for layer in self.cases]
        weights = [[[case[name] for name in reference.WEIGHTS] for case in layer] for layer in self.cases]
        return getattr(cuseq, cell.name.upper())(weights, **options)

    def initial(self, sequences):
        """As the model takes it."""
        w_hh = self.cases[0][0]["w_hh"]
        shape = len(self.variant.starts), len(self.each_case()), sequences, w_hh.shape[1]
        states = np.random.default_rng(3).uniform(-1, 1, shape).astype(w_hh.dtype)
        return tuple(states) if self.variant.cell.has_memory else states[0]

    def true_results(self, x, lengths, initial):
        """The top layer's states, then the last ones, in float64."""
        starts = iter(zip(*as_tuple(initial), strict=True))
        lasts = []
        for layer in self.cases:
            results = []
            for d, case in enumerate(layer):
                given = case | {"x": x} | dict(zip(self.variant.starts, next(starts), strict=True))
                results.append(
                    reference.forward(given, lengths, reverse=self.reverse != bool(d), **self.variant.options)
                )
            x = np.hstack([states for states, *_ in results])
            lasts += [last for _, *last in results]
        return [x, *map(np.stack, zip(*lasts, strict=True))]


def as_tuple(state):
    return state if isinstance(state, tuple) else (state,)


def flat(results):
    """A model's states and last states, in one list."""
    states, last = results
    return [states, *as_tuple(last)]
