"""A small forest of extremely randomised regression trees (Geurts, Ernst and Wehenkel, 2006).

scikit-learn's takes longer than all the rest of an imputer's fit, and is stored only by pickle.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxnorm.compiling import compiled
from boxnorm.data.cells import Floats

Integers = NDArray[np.int32]

LEAF = 3  # the fewest examples in one


@dataclass(frozen=True)
class Forest:
    """The trees' nodes, end to end. A node sends an example on to `children[node]` or, if its value
    of `features[node]` is above the threshold, to the node after that. A leaf has the feature -1.
    `values` is (nodes, targets). Inputs are multiplied by the `signs` of their skews, so that a
    column and its negative give the same trees."""

    signs: Floats
    roots: Integers
    features: Integers
    thresholds: Floats
    children: Integers
    values: Floats

    @classmethod
    def grown(cls, inputs: Floats, targets: Floats, bags: Integers, seed: int) -> "Forest":
        """A tree for each line of `bags`, on the examples that it numbers."""
        size = bags.size * 2 // LEAF + len(bags)
        roots, (features, children) = np.zeros(len(bags), np.int32), np.zeros((2, size), np.int32)
        nodes = features, np.zeros(size, np.float32), children, np.zeros((size, targets.shape[1]))
        signs = np.where(np.sum(inputs**3, axis=0) < 0, -1.0, 1.0)
        columns, tries = (inputs * signs).T.astype(np.float32, "C"), max(len(signs) // 2, 5)
        count = grow(
            columns, np.ascontiguousarray(targets), bags.copy(), tries, seed, roots, *nodes
        )
        used: list[NDArray[Any]] = [array[:count].copy() for array in nodes]
        return cls(signs, roots, *used)

    def predict(self, inputs: Floats, bags: Integers | None = None) -> Floats:
        """With the `bags`, each example is predicted by the trees that did not see it."""
        is_used = np.ones((len(self.roots), len(inputs)), bool)
        if bags is not None:
            np.put_along_axis(is_used, bags, False, axis=1)
        totals = np.zeros((len(inputs), self.values.shape[1]))
        rows = (inputs * self.signs).astype(np.float32, "C")
        nodes = self.features, self.thresholds, self.children, self.values.astype(float)
        add_leaves(rows, is_used, self.roots, *nodes, totals)
        return totals / np.maximum(is_used.sum(axis=0), 1)[:, None]


@compiled
def grow(
    columns: Floats,
    targets: Floats,
    bags: Integers,
    tries: int,
    state: int,
    roots: Integers,
    features: Integers,
    thresholds: Floats,
    children: Integers,
    values: Floats,
) -> int:
    """Fills the last five arrays, and returns the number of nodes.

    A node takes the best of some random splits. They are judged along one direction of the targets:
    that from their mean to a random example's.
    """
    count, width = 0, targets.shape[1]
    firsts, ends = np.empty(len(features), np.int32), np.empty(len(features), np.int32)
    along, direction = np.empty(bags.shape[1], np.float32), np.empty(width)
    for tree in range(len(bags)):
        node = roots[tree] = count
        firsts[node], ends[node], count = 0, bags.shape[1], count + 1
        while node < count:
            own = bags[tree, firsts[node] : ends[node]]
            size, best, features[node] = len(own), 0.0, -1
            for example in own:
                for c in range(width):
                    values[node, c] += targets[example, c] / size
            if size >= 2 * LEAF:
                state, pick = drawn(state, size)
                for c in range(width):
                    direction[c] = targets[own[pick], c] - values[node, c]
                for i in range(size):
                    along[i] = 0
                    for c in range(width):
                        along[i] += (targets[own[i], c] - values[node, c]) * direction[c]
                for _ in range(tries):
                    state, feature = drawn(state, len(columns))
                    state, one = drawn(state, size)
                    state, other = drawn(state, size)
                    column = columns[feature]
                    threshold = np.float32(0.5) * (column[own[one]] + column[own[other]])
                    above, total = 0, np.float32(0)
                    for i in range(size):
                        is_above = column[np.uint32(own[i])] > threshold
                        above, total = above + is_above, total + along[i] * np.float32(is_above)
                    if min(above, size - above) >= LEAF:
                        gain = float(total) ** 2 / (above * (size - above))
                        if gain > best:
                            best, features[node], thresholds[node] = gain, feature, threshold
            if features[node] >= 0:
                column, middle = columns[features[node]], 0
                for i in range(size):
                    example = own[i]
                    own[i], own[middle] = own[middle], example
                    middle += column[example] <= thresholds[node]
                children[node], firsts[count], ends[count + 1] = count, firsts[node], ends[node]
                ends[count] = firsts[count + 1] = firsts[node] + middle
                count += 2
            node += 1
    return count


@compiled
def drawn(state: int, size: int) -> tuple[int, int]:
    """The next state of a linear congruential generator, and a number below `size`."""
    state = state * 6364136223846793005 + 1442695040888963407
    return state, (((state >> 33) & 0x7FFFFFFF) * size) >> 31


@compiled
def add_leaves(
    rows: Floats,
    is_used: NDArray[np.bool_],
    roots: Integers,
    features: Integers,
    thresholds: Floats,
    children: Integers,
    values: Floats,
    totals: Floats,
) -> None:
    for tree in range(len(roots)):
        for i in np.flatnonzero(is_used[tree]):
            node = roots[tree]
            while features[node] >= 0:
                node = children[node] + (rows[i, features[node]] > thresholds[node])
            for c in range(values.shape[1]):
                totals[i, c] += values[node, c]
