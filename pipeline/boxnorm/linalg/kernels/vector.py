"""The compiled passes over observed cells, where nearly all of a fit's time goes.

Cells come row by row, as `indptr` and `cols`. A cell (i, j) is predicted by the dot product of row
i of one factor and row j of the other. Factors must come from `linalg.factors`, which pads their
rows to whole vectors. An empty array of weights or values stands for all ones.

The first half of the file emits LLVM vector code for what a row does with the factor rows of its
cells: dot products, weighted sums and weighted updates, fused so that each is loaded as seldom as
can be. numba's own vectoriser is several times slower on such short rows. The second half builds
the passes from them. They share one file because numba's cache does not notice a change in another.

Every pass is serial and releases the GIL; threads come from running blocks side by side.
`reference.py` states what the passes compute in plain NumPy: read that first.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from boxnorm.compiling import compiled

Array = NDArray[Any]

GROUP = 8  # cells in flight at once: enough to hide the latency of a fused multiply-add
AHEAD = 16  # cells, between a prefetch and its use
LARGE = 1 << 18  # entries of a factor that falls out of the second-level cache
UNROLLED = (1, 2, 4)  # widths, in vectors, that get code of their own

# The terms of a row's quadratic on its plane: the three curvatures, padding, and the two slopes.
CURVATURE, MIXED, ANCHOR_CURVATURE = CURVATURES = range(3)
SLOPE, ANCHOR_SLOPE, TERMS = 4, 5, 8

intp = cgutils.intp_t

# A callee that is compiled apart rounds differently when fresh than when loaded from the cache.
inlined = njit(inline="always")


class RowCells(NamedTuple):
    """The LLVM values that say where one row's cells and their factor rows are."""

    other: Any
    width: Any
    cols: Any  # from the row's first cell on
    count: Any
    last_fetch: Any  # the last cell from which a group may be prefetched

    @classmethod
    def of(cls, context: Any, builder: Any, kinds: Any, args: Any) -> "RowCells":
        other, cols = (context.make_array(kinds[n])(context, builder, args[n]) for n in (0, 1))
        start, stop = (context.cast(builder, args[n], kinds[n], types.intp) for n in (2, 3))
        last_group = builder.sub(builder.sub(cols.nitems, start), intp(GROUP))
        return cls(
            other.data,
            builder.extract_value(other.shape, 1),
            builder.gep(cols.data, [start]),
            builder.sub(stop, start),
            builder.select(
                builder.icmp_signed(">", other.nitems, intp(LARGE)), last_group, intp(0)
            ),
        )


class RowCode:
    """Emits vector code over the cells of one row, whose factor rows are other[cols[start:stop]].

    With a `size`, the factors are known to be that many vectors wide. Loops over their width are
    then unrolled, and rows are held in registers.
    """

    def __init__(self, builder: Any, lanes: int, size: int | None, cells: RowCells) -> None:
        self.builder, self.lanes, self.size, self.cells = builder, lanes, size, cells
        self.number = cells.other.type.pointee
        self.vector, self.packed = (ir.VectorType(self.number, n) for n in (lanes, GROUP))
        self.width = intp(size * lanes) if size else cells.width
        self.bits = 32 if self.number == ir.FloatType() else 64

    def groups(self) -> Iterator["Group"]:
        """The whole groups, and then one that is filled up with repeats of the last cell."""
        builder, count = self.builder, self.cells.count
        whole = builder.and_(count, intp(-GROUP))
        with cgutils.for_range_slice(builder, intp(0), whole, intp(GROUP)) as (first, _):
            yield Group(self, first, None)
        with builder.if_then(builder.icmp_signed("<", whole, count)):
            yield Group(self, whole, builder.sub(count, whole))

    def over_width(self) -> Iterator[Any]:
        if self.size:
            yield from (intp(n * self.lanes) for n in range(self.size))
            return
        with cgutils.for_range_slice(self.builder, intp(0), self.width, intp(self.lanes)) as (k, _):
            yield k

    def in_registers(self, row: Any) -> Any:
        """A copy of a factor row that no store can reach, which LLVM then keeps in registers."""
        if not self.size:
            return row
        room = cgutils.alloca_once(self.builder, ir.ArrayType(self.vector, self.size))
        return self.copy(row, self.builder.bitcast(room, row.type))

    def copy(self, source: Any, target: Any) -> Any:
        for k in self.over_width() if source is not target else ():
            self.store(self.load(source, k), target, k)
        return target

    def force_reload(self) -> None:
        """Make LLVM load a group's rows again. Short of AVX-512 it would spill them instead."""
        if self.lanes * self.bits < 512:
            self.builder.fence("seq_cst", "singlethread")

    def column(self, t: Any) -> Any:
        return self.builder.zext(self.builder.load(self.builder.gep(self.cells.cols, [t])), intp)

    def factor_row(self, t: Any) -> Any:
        return self.builder.gep(self.cells.other, [self.builder.mul(self.column(t), self.width)])

    def load(self, row: Any, k: Any, kind: Any = None) -> Any:
        return self.builder.load(self._address(row, k, kind or self.vector), align=4)

    def store(self, value: Any, row: Any, k: Any) -> None:
        self.builder.store(value, self._address(row, k, value.type), align=4)

    def pack(self, scalars: list[Any]) -> Any:
        vector = ir.VectorType(scalars[0].type, len(scalars))(ir.Undefined)
        for n, scalar in enumerate(scalars):
            vector = self.builder.insert_element(vector, scalar, cgutils.int32_t(n))
        return vector

    def add_product(self, total: Any, x: Any, y: Any) -> Any:
        return self.call("fmuladd", x, y, total)

    def call(self, operation: str, *vectors: Any) -> Any:
        kind = vectors[0].type
        name = f"llvm.{operation}.v{kind.count}{self.number.intrinsic_name}"
        signature = ir.FunctionType(kind, [kind] * len(vectors))
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, vectors)

    def sum_each(self, vectors: list[Any]) -> Any:
        """The lane sum of each vector, packed in order.

        Folding pairs lets them share shuffles. The first folds stay within 128 bits, where a
        shuffle is cheapest, until each 128 bits hold parts of as many different sums as they can.
        """
        near = min(128 // self.bits, len(vectors))
        for fold in range(vectors[0].type.count.bit_length() - 1):
            paired, count = len(vectors) > 1, vectors[0].type.count
            pairs = zip(vectors[::2], vectors[paired::2], strict=True)
            lanes, run = list(range(count * (1 + paired))), near
            if 2**fold < near:
                lanes, run = sorted(lanes, key=lambda n: n % count // near), 1
            halves = [[n for n in lanes if n // run % 2 == half] for half in (0, 1)]
            vectors = [self.builder.fadd(*(self.pick(x, y, h) for h in halves)) for x, y in pairs]
        return self.pick(vectors[0], vectors[-1], range(vectors[0].type.count * len(vectors)))

    def pick(self, x: Any, y: Any, lanes: Sequence[int]) -> Any:
        order = ir.VectorType(cgutils.int32_t, len(lanes))(list(lanes))
        return self.builder.shuffle_vector(x, y, order)

    def _address(self, row: Any, k: Any, kind: Any) -> Any:
        return self.builder.bitcast(self.builder.gep(row, [k]), kind.as_pointer())


class Group:
    """GROUP cells from `first` on. A `count` says that only so many are real.

    A scalar for each of them travels as one short vector.
    """

    def __init__(self, code: RowCode, first: Any, count: Any) -> None:
        self.code, self.builder, self.first, self.count = code, code.builder, first, count
        self.offsets = [intp(n) for n in range(GROUP)]
        if count:
            last = self.builder.sub(count, intp(1))
            self.offsets = [self._least(n, last) for n in self.offsets]
        self.places = [self.builder.add(first, n) for n in self.offsets]
        self.rows = [code.factor_row(t) for t in self.places]

    def load(self, scalars: Any) -> Any:
        return self._load(self.builder.gep(scalars, [self.first]))

    def weights(self, scalars: Any) -> Any:
        """As `load`, but a null pointer stands for ones, and the repeats get 0."""
        builder, code = self.builder, self.code
        ones = cgutils.alloca_once(builder, code.packed)
        with builder.goto_entry_block():
            builder.store(code.packed(1.0), ones)
        own, ones = builder.gep(scalars, [self.first]), builder.bitcast(ones, scalars.type)
        return self.real(self._load(builder.select(cgutils.is_null(builder, scalars), ones, own)))

    def real(self, values: Any) -> Any:
        """0 in place of the repeats."""
        if not self.count:
            return values
        counts = self.code.pack([self.builder.trunc(self.count, cgutils.int32_t)] * GROUP)
        is_real = self.builder.icmp_signed("<", counts.type(list(range(GROUP))), counts)
        return self.builder.select(is_real, values, values.type(None))

    def store(self, values: Any, scalars: Any, has_room: bool = False) -> None:
        """With room for a whole group past the last cell, the repeats may be written there."""
        if has_room or not self.count:
            self.code.store(values, scalars, self.first)
            return
        for n, t in enumerate(self.places):
            value = self.builder.extract_element(values, cgutils.int32_t(n))
            self.builder.store(value, self.builder.gep(scalars, [t]))

    def prefetch(self) -> None:
        """If the factor is large, ask early for the rows that later cells will use.

        Loads alone overlap well enough without this. Stores between them do not.
        """
        code, builder = self.code, self.builder
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        first = builder.add(self.first, intp(AHEAD))
        with builder.if_then(builder.icmp_signed("<=", first, code.cells.last_fetch)):
            rows = [code.factor_row(builder.add(first, intp(n))) for n in range(GROUP)]
            for k in code.over_width():
                for row in rows:
                    address = builder.bitcast(builder.gep(row, [k]), cgutils.voidptr_t)
                    builder.call(fetch, [address, *map(cgutils.int32_t, (0, 3, 1))])

    def entries(self, k: Any) -> Any:
        """Entry k of each factor row."""
        return self.code.pack([self.builder.load(self.builder.gep(row, [k])) for row in self.rows])

    def dots(self, own: Any) -> Any:
        """own . row, for each factor row."""
        code, builder = self.code, self.builder
        sums = [cgutils.alloca_once_value(builder, code.vector(-0.0)) for _ in self.rows]
        for k in code.over_width():
            part = code.load(own, k)
            for total, row in zip(sums, self.rows, strict=True):
                builder.store(code.add_product(builder.load(total), part, code.load(row, k)), total)
        return code.sum_each([builder.load(total) for total in sums])

    def gather(self, values: Any, own: Any) -> None:
        """own += value * row, for each factor row."""
        code, splats = self.code, self._splats(values)
        for k in code.over_width():
            total = code.vector(-0.0)
            for value, row in zip(splats, self.rows, strict=True):
                total = code.add_product(total, value, code.load(row, k))
            # Unfenced, LLVM starts the chain from `own`, and each group waits for the one before.
            total = code.call("arithmetic.fence", total)
            code.store(self.builder.fadd(code.load(own, k), total), own, k)

    def scatter(self, values: Any, own: Any) -> None:
        """row += value * own, for each factor row."""
        code, splats = self.code, self._splats(values)
        for k in code.over_width():
            part = code.load(own, k)
            for value, row in zip(splats, self.rows, strict=True):
                code.store(code.add_product(code.load(row, k), value, part), row, k)

    def _load(self, scalars: Any) -> Any:
        if not self.count:
            return self.code.load(scalars, intp(0), self.code.packed)
        return self.code.pack(
            [self.builder.load(self.builder.gep(scalars, [n])) for n in self.offsets]
        )

    def _splats(self, values: Any) -> list[Any]:
        return [self.code.pick(values, values, [n] * self.code.lanes) for n in range(GROUP)]

    def _least(self, x: Any, y: Any) -> Any:
        return self.builder.select(self.builder.icmp_signed("<", x, y), x, y)


def row_intrinsic(emit: Callable[..., None]) -> Any:
    """Turn an emitter into f(other, cols, start, stop, *rest), which compiled code can call.

    The emitter gets a `RowCode` and the rest: numbers, and pointers from `at`.
    """

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        cells = RowCells.of(context, builder, signature.args, args)
        _, _, features = context.codegen().magic_tuple()
        lanes = (512 if "+avx512f" in features else 256) // signature.args[0].dtype.bitwidth
        rest, done = cgutils.unpack_tuple(builder, args[4]), builder.append_basic_block()
        for size in UNROLLED:
            with builder.if_then(builder.icmp_signed("==", cells.width, intp(size * lanes))):
                emit(RowCode(builder, lanes, size, cells), *rest)
                builder.branch(done)
        emit(RowCode(builder, lanes, None, cells), *rest)
        builder.branch(done)
        builder.position_at_end(done)

    def typed(_: Any, other: Any, cols: Any, start: Any, stop: Any, *rest: Any) -> Any:
        numbers = {getattr(kind, "dtype", other.dtype) for kind in rest}
        if numbers == {other.dtype} and other.layout == "C":
            return types.void(
                other, cols, start, stop, types.StarArgTuple.from_types(rest)
            ), codegen
        return None

    return intrinsic(typed)


def pointer_to(_: Any, array: Any, index: Any) -> Any:
    """A pointer to array[index], or null if the array is empty. It keeps no array alive."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        view = context.make_array(array)(context, builder, args[0])
        offset = context.cast(builder, args[1], index, types.intp)
        for length in cgutils.unpack_tuple(builder, view.shape)[1:]:
            offset = builder.mul(offset, length)
        pointer = builder.gep(view.data, [offset])
        return builder.select(cgutils.is_null(builder, view.nitems), pointer.type(None), pointer)

    return (types.CPointer(array.dtype)(array, index), codegen) if array.layout == "C" else None


at: Any = intrinsic(pointer_to)


@row_intrinsic
def dots(code: RowCode, own: Any, out: Any) -> None:
    """out[t] = own . other[cols[t]]"""
    own = code.in_registers(own)
    for group in code.groups():
        group.store(group.dots(own), out)


@row_intrinsic
def gather(code: RowCode, scalars: Any, own: Any) -> None:
    """own += scalars[t] * other[cols[t]]"""
    total = code.in_registers(own)
    for group in code.groups():
        group.gather(group.weights(scalars), total)
    code.copy(total, own)


@row_intrinsic
def scatter(code: RowCode, scalars: Any, own: Any) -> None:
    """other[cols[t]] += scalars[t] * own"""
    own = code.in_registers(own)
    for group in code.groups():
        group.prefetch()
        group.scatter(group.weights(scalars), own)


@row_intrinsic
def errors_and_gradient(
    code: RowCode, values: Any, weights: Any, mean: Any, own: Any, errors: Any, gradient: Any
) -> None:
    """errors[t] = weights[t] * (values[t] - mean - own . other[cols[t]]), and
    gradient += errors[t] * other[cols[t]], while that factor row is at hand."""
    builder, own, total = code.builder, code.in_registers(own), code.in_registers(gradient)
    means = code.pack([mean] * GROUP)
    for group in code.groups():
        group.prefetch()
        unweighted = builder.fsub(builder.fsub(group.load(values), means), group.dots(own))
        weighted = builder.fmul(unweighted, group.weights(weights))
        code.force_reload()
        group.gather(weighted, total)
        group.store(weighted, errors, has_room=True)
    code.copy(total, gradient)


@row_intrinsic
def row_curvatures(
    code: RowCode, weights: Any, direction: Any, anchor: Any, along: Any, across: Any, terms: Any
) -> None:
    """With x[t] = direction . other[cols[t]] and y[t] = other[cols[t], anchor]:

    along[t] = weights[t] * x[t], and across[t] = weights[t] * y[t]. The weighted sums of x * x,
    x * y and y * y are added to terms[CURVATURES].
    """
    builder, direction = code.builder, code.in_registers(direction)
    sums = {term: cgutils.alloca_once_value(builder, code.packed(None)) for term in CURVATURES}
    for group in code.groups():
        x, y, weight = group.dots(direction), group.entries(anchor), group.weights(weights)
        wx, wy = builder.fmul(weight, x), builder.fmul(weight, y)
        for total, pair in zip(sums.values(), ((wx, x), (wx, y), (wy, y)), strict=True):
            builder.store(code.add_product(builder.load(total), *pair), total)
        group.store(wx, along, has_room=True)
        group.store(wy, across, has_room=True)
    for term, total in sums.items():
        added = code.sum_each([builder.load(total)])
        code.store(builder.fadd(code.load(terms, intp(term), added.type), added), terms, intp(term))


@row_intrinsic
def scatter_errors(
    code: RowCode, errors: Any, along: Any, step: Any, across: Any, shift: Any, own: Any
) -> None:
    """other[cols[t]] += (errors[t] - step * along[t] - shift * across[t]) * own"""
    own = code.in_registers(own)
    moves = [(along, step), (across, shift)]
    moves = [(axis, code.pack([code.builder.fneg(length)] * GROUP)) for axis, length in moves]
    for group in code.groups():
        new = code.load(errors, group.first, code.packed)  # the repeats were stored as 0
        for axis, back in moves:
            new = code.add_product(new, back, code.load(axis, group.first, code.packed))
        group.prefetch()
        group.scatter(new, own)


@row_intrinsic
def scatter_curvatures(code: RowCode, weights: Any, own: Any, anchor: Any, terms: Any) -> None:
    """terms[cols[t], CURVATURES] += weights[t] * (x * x, x * anchor, anchor * anchor),
    where x = own . other[cols[t]]."""
    builder, own = code.builder, code.in_registers(own)
    anchors, quad = code.pack([anchor] * GROUP), ir.VectorType(code.number, 4)
    for group in code.groups():
        group.prefetch()
        x, weight = group.dots(own), group.weights(weights)
        wx, wy = builder.fmul(weight, x), builder.fmul(weight, anchors)
        first = code.pick(builder.fmul(wx, x), builder.fmul(wx, anchors), range(2 * GROUP))
        second = code.pick(builder.fmul(wy, anchors), code.packed(None), range(2 * GROUP))
        for n, t in enumerate(group.places):
            place = builder.mul(code.column(t), intp(TERMS))
            added = code.pick(first, second, range(n, 4 * GROUP, GROUP))
            code.store(builder.fadd(code.load(terms, place, quad), added), terms, place)


@compiled
def multiply(indptr: Array, cols: Array, values: Array, right: Array, out: Array) -> None:
    """out += S @ right. The sparse S is (rows, columns), and `right` is (columns, width)."""
    for i in range(len(indptr) - 1):
        gather(right, cols, indptr[i], indptr[i + 1], at(values, indptr[i]), at(out, i))


@compiled
def multiply_transposed(indptr: Array, cols: Array, values: Array, left: Array, out: Array) -> None:
    """out += S' @ left. The sparse S is (rows, columns), and `left` is (rows, width)."""
    for i in range(len(indptr) - 1):
        scatter(out, cols, indptr[i], indptr[i + 1], at(values, indptr[i]), at(left, i))


@compiled
def residuals(
    indptr: Array,
    cols: Array,
    values: Array,
    weights: Array,
    mean: float,
    left: Array,
    right: Array,
    out: Array,
) -> tuple[float, float]:
    """out[t] = weights[t] * e[t], where e[t] = values[t] - mean - left[row] . right[col].

    Returns the sums of weights * e^2 and of weights * e.
    """
    for i in range(len(indptr) - 1):
        dots(right, cols, indptr[i], indptr[i + 1], at(left, i), at(out, indptr[i]))
    squares = total = 0.0
    for t in range(len(values)):
        error = values[t] - mean - out[t]
        out[t] = error * weights[t] if len(weights) else error
        squares += out[t] * error
        total += out[t]
    return squares, total


class Ridge(NamedTuple):
    """The ridge problems of one side's rows, apart from their cells.

    Row i pays strength[i] * sum_k weights[k] * deviation[i, k]^2 / 2, where `deviation` is the
    factor less its prior mean. A coordinate whose weight is 0 stays fixed. `mass` is each row's
    summed cell weight, and the preconditioner takes the loss's curvature along coordinate k to be
    mass[i] * unit_curvature[k]. Steps are `relaxation` times as long as the best ones.

    A row moves in a plane: along its preconditioned gradient, and along the `anchor` coordinate.
    The anchor is the offset, or else the first component. It is hardly penalised and is correlated
    with all the others, so a search along the gradient alone would zigzag.
    """

    deviation: Array
    mass: Array
    strength: Array
    unit_curvature: Array
    weights: Array
    anchor: int
    relaxation: float


@inlined
def find_direction(ridge: Ridge, i: int, gradient: Array, terms: Array, n: int) -> None:
    """Turn gradient[n], the loss's negative gradient for row i, into its search direction d.

    With p = strength[i] * weights and g = gradient[n] - p * deviation[i], this is
    d = g / (mass[i] * unit_curvature + p), and 0 on the anchor. terms[n] gets the slopes g . d and
    g[anchor], and the penalty's share of the curvatures.
    """
    deviation, weights, anchor = ridge.deviation, ridge.weights, ridge.anchor
    unit_curvature = ridge.unit_curvature
    mass, strength = ridge.mass[i], ridge.strength[i]
    terms[n, MIXED] = 0
    terms[n, ANCHOR_CURVATURE] = strength * weights[anchor]
    terms[n, ANCHOR_SLOPE] = gradient[n, anchor] - strength * weights[anchor] * deviation[i, anchor]
    slope = curvature = zero = weights.dtype.type(0)
    for k in range(len(weights)):
        penalty = strength * weights[k]
        total = gradient[n, k] - penalty * deviation[i, k]
        direction = (
            total / (mass * unit_curvature[k] + penalty) if (penalty > 0) & (k != anchor) else zero
        )
        gradient[n, k] = direction
        slope += total * direction
        curvature += penalty * direction * direction
    terms[n, SLOPE], terms[n, CURVATURE] = slope, curvature


@inlined
def take_step(
    ridge: Ridge, factor: Array, i: int, directions: Array, terms: Array, n: int
) -> tuple[float, float]:
    """factor[i] += step * directions[n], and factor[i, anchor] += shift. Returns (step, shift).

    That pair is `relaxation` times the solution of this system, whose entries are in terms[n]:

        [CURVATURE  MIXED           ] x = [SLOPE       ]
        [MIXED      ANCHOR_CURVATURE]     [ANCHOR_SLOPE]
    """
    number = factor.dtype.type
    inverse = 1 / terms[n, ANCHOR_CURVATURE] if ridge.weights[ridge.anchor] > 0 else 0
    coupling = terms[n, MIXED] * inverse
    # The floor keeps rounding from sending a row far along a plane that is nearly a line.
    curvature = max(terms[n, CURVATURE] - coupling * terms[n, MIXED], 1e-4 * terms[n, CURVATURE])
    slope = terms[n, SLOPE] - coupling * terms[n, ANCHOR_SLOPE]
    step = number(ridge.relaxation * slope / curvature if curvature > 0 else 0)
    shift = number(ridge.relaxation * terms[n, ANCHOR_SLOPE] * inverse - coupling * step)
    for k in range(factor.shape[1]):
        factor[i, k] += step * directions[n, k]
    factor[i, ridge.anchor] += shift
    return step, shift


@compiled
def refine_rows(
    indptr: Array,
    cols: Array,
    values: Array,
    weights: Array,
    mean: float,
    left: Array,
    right: Array,
    ridge: Ridge,
    negative_gradient: Array,
) -> None:
    """Move each row of `left`, which is (rows, width), towards the solution of its ridge problem.

    While a row's cells are in cache, this also does negative_gradient += R' @ left, for the new
    weighted errors R. That is (columns, width), like `right`, and the columns need it next.
    """
    number = left.dtype.type
    scratch = np.empty((3, len(right) + GROUP), number)
    direction, terms = np.empty((1, left.shape[1]), number), np.empty((1, TERMS), number)
    for i in range(len(indptr) - 1):
        start, stop = indptr[i], indptr[i + 1]
        errors, along, across = at(scratch, 0), at(scratch, 1), at(scratch, 2)
        own, weight, search = at(left, i), at(weights, start), at(direction, 0)
        for k in range(left.shape[1]):
            direction[0, k] = 0
        errors_and_gradient(
            right, cols, start, stop, at(values, start), weight, number(mean), own, errors, search
        )
        find_direction(ridge, i, direction, terms, 0)
        row_curvatures(
            right, cols, start, stop, weight, search, ridge.anchor, along, across, at(terms, 0)
        )
        step, shift = take_step(ridge, left, i, direction, terms, 0)
        scatter_errors(
            negative_gradient, cols, start, stop, errors, along, step, across, shift, own
        )


@compiled
def column_directions(ridge: Ridge, gradient: Array, terms: Array) -> None:
    """Turn each column's negative gradient into its search direction, in place, and fill `terms`.

    `gradient` is (columns, width), and `terms` is (columns, TERMS). A column's cells lie in many
    blocks, so its step takes three calls: this, `column_curvatures` on each block, `move_columns`.
    """
    for j in range(len(gradient)):
        find_direction(ridge, j, gradient, terms, j)


@compiled
def column_curvatures(
    indptr: Array,
    cols: Array,
    weights: Array,
    left: Array,
    anchors: Array,
    directions: Array,
    terms: Array,
) -> None:
    """terms[j, CURVATURES] += the sum over column j's cells (i, j) of weight * (x*x, x*y, y*y).

    Here x = left[i] . directions[j], and y = anchors[i], the anchor coordinate of left[i].
    """
    for i in range(len(indptr) - 1):
        start, stop = indptr[i], indptr[i + 1]
        scatter_curvatures(
            directions, cols, start, stop, at(weights, start), at(left, i), anchors[i], at(terms, 0)
        )


@compiled
def move_columns(ridge: Ridge, right: Array, directions: Array, terms: Array) -> None:
    """Move each column along its search direction, in place. `right` is (columns, width)."""
    for j in range(len(right)):
        take_step(ridge, right, j, directions, terms, j)


@compiled
def pair_products(left: Array, right: Array, rows: Array, cols: Array, out: Array) -> None:
    """out[t] = left[rows[t]] . right[cols[t]], for pairs in any order."""
    start = 0
    for stop in range(1, len(rows) + 1):
        if stop == len(rows) or rows[stop] != rows[start]:
            dots(right, cols, start, stop, at(left, rows[start]), at(out, start))
            start = stop
