"""A fixed-width vector type for Numba, which LLVM lowers to the instructions at hand.

Vectors take `+ - * / & | << < <= > >= ==`, with another vector or with a scalar. Offsets count
elements from the start of a contiguous array, whatever its shape, and are never checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FEATURES = set(
    (binding.get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
)
LANES = 16 if "+avx512f" in _FEATURES else 8
"""The number of float32 values that the kernels treat as one register."""
HALF = LANES // 2
"""The number of float64 values in one register."""
HAS_BYTE_DOT = bool(_FEATURES & ({"+avx512vnni"} if LANES == 16 else {"+avxvnni"}))
"""Whether the processor has the VNNI instruction that `byte_dot` needs."""

_I32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _primitive(define: Callable[..., Any]) -> Any:
    return intrinsic(prefer_literal=True)(define)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _suffix(vector: Any) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def _shuffle(builder: Any, left: Any, right: Any, picks: Any) -> Any:
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(_I32, len(picks)), list(picks)))


def _broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, lanes), None), scalar, _I32(0))
    return _shuffle(builder, first, first, [0] * lanes)


def _broadcast_operands(context: Any, builder: Any, kinds: Any, values: Any, vector: Vector) -> list[Any]:
    """Return the operands as vectors, broadcasting each scalar to every lane."""
    return [
        value
        if isinstance(kind, Vector)
        else _broadcast(builder, context.cast(builder, value, kind, vector.dtype), vector.lanes)
        for kind, value in zip(kinds, values, strict=True)
    ]


def _vector_among(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Vector)), None)


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any, lanes: int = 0) -> Any:
    element = builder.gep(context.make_array(kind)(context, builder, array).data, [offset])
    if not lanes:
        return element
    return builder.bitcast(element, ir.VectorType(context.get_data_type(kind.dtype), lanes).as_pointer())


def _define_operator(function: Any, on_floats: str, on_integers: str, compares: bool = False) -> None:
    def result_type(left: Any, right: Any) -> Any:
        vector = _vector_among(left, right)
        return Vector(types.boolean, vector.lanes) if vector and compares else vector

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = _vector_among(*signature.args)
        operands = _broadcast_operands(context, builder, signature.args, values, vector)
        is_float = isinstance(vector.dtype, types.Float)
        if compares:
            return (builder.fcmp_ordered if is_float else builder.icmp_signed)(on_floats, *operands)
        return getattr(builder, on_floats if is_float else on_integers)(*operands)

    type_callable(function)(lambda _: result_type)
    for kinds in [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]:
        lower_builtin(function, *kinds)(emit)


for _name, _instructions in {
    "add": ("fadd", "add"),
    "sub": ("fsub", "sub"),
    "mul": ("fmul", "mul"),
    "truediv": ("fdiv", "sdiv"),
    "and_": ("and_", "and_"),
    "or_": ("or_", "or_"),
    "lshift": ("shl", "shl"),
}.items():
    _define_operator(getattr(operator, _name), *_instructions)
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define_operator(getattr(operator, _name), _symbol, _symbol, compares=True)


@_primitive
def at(_: Any, array: Any, offset: Any) -> Any:
    """Read one element, without the cost of Numba's check for negative indices."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values))

    return array.dtype(array, types.intp), emit


@_primitive
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write a vector, or one element."""
    lanes = value.lanes if isinstance(value, Vector) else 0

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, array, values[0], values[1], lanes)
        builder.store(values[2], address, align=array.dtype.bitwidth // 8)

    return types.void(array, types.intp, Vector(array.dtype, lanes) if lanes else array.dtype), emit


@_primitive
def load(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """Read a vector of `lanes` elements."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, array, values[0], values[1], lanes.literal_value)
        return builder.load(address, align=1)

    return Vector(array.dtype, lanes.literal_value)(array, types.intp, lanes), emit


@_primitive
def load_first(_: Any, array: Any, offset: Any, count: Any, lanes: Any) -> Any:
    """Read at most `count` elements, and fill the other lanes with zeros. Memory past them is not touched."""
    width = lanes.literal_value

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, array, values[0], values[1], width)
        vector = context.get_value_type(signature.return_type)
        result = cgutils.alloca_once(builder, vector)
        # Masked loads are emulated on some processors, so only a row's tail takes one.
        with builder.if_else(builder.icmp_signed(">=", values[2], values[2].type(width))) as (whole, tail):
            with whole:
                builder.store(builder.load(address, align=1), result)
            with tail:
                positions = ir.Constant(ir.VectorType(_I32, width), list(range(width)))
                mask = builder.icmp_signed("<", positions, _broadcast(builder, builder.trunc(values[2], _I32), width))
                name = f"llvm.masked.load.{_suffix(vector)}.p0"
                builder.store(_call(builder, name, vector, address, _I32(1), mask, vector(None)), result)
        return builder.load(result)

    return Vector(array.dtype, width)(array, types.intp, types.intp, lanes), emit


@_primitive
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Ask the processor to bring an element into its cache."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, *values), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(2), _I32(1))

    return types.void(array, types.intp), emit


@_primitive
def splat(_: Any, scalar: Any, lanes: Any) -> Any:
    """Broadcast a scalar to every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _broadcast(builder, values[0], lanes.literal_value)

    dtype = types.unliteral(scalar)
    return Vector(dtype, lanes.literal_value)(dtype, lanes), emit


@_primitive
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """Convert each lane to `np.float32` or `np.float64`."""
    source, target = vector.dtype, dtype.instance_type

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if source == target:
            return values[0]
        resize = builder.fpext if target.bitwidth > source.bitwidth else builder.fptrunc
        cast = resize if isinstance(source, types.Float) else builder.sitofp
        return cast(values[0], context.get_value_type(signature.return_type))

    return Vector(target, vector.lanes)(vector, dtype), emit


@_primitive
def reinterpret(_: Any, vector: Any, dtype: Any) -> Any:
    """View the same bits as another type of the same width."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(signature.return_type))

    return Vector(dtype.instance_type, vector.lanes)(vector, dtype), emit


@_primitive
def fma(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """Return `left * right + addend`, fused if the processor can."""
    vector = _vector_among(left, right, addend)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = _broadcast_operands(context, builder, signature.args, values, vector)
        return _call(builder, f"llvm.fmuladd.{_suffix(operands[0].type)}", operands[0].type, *operands)

    return vector(left, right, addend), emit


@_primitive
def where(_: Any, mask: Any, chosen: Any, other: Any) -> Any:
    """Select each lane from `chosen` where `mask` holds, and otherwise from `other`."""
    vector = _vector_among(chosen, other)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(values[0], *_broadcast_operands(context, builder, signature.args[1:], values[1:], vector))

    return vector(mask, chosen, other), emit


def _extreme(symbol: str) -> Any:
    def define(_: Any, left: Any, right: Any) -> Any:
        vector = _vector_among(left, right)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            operands = _broadcast_operands(context, builder, signature.args, values, vector)
            return builder.select(builder.fcmp_ordered(symbol, *operands), *operands)

        return vector(left, right), emit

    return _primitive(define)


def _elementwise(name: str) -> Any:
    def define(_: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return _call(builder, f"llvm.{name}.{_suffix(values[0].type)}", values[0].type, values[0])

        return vector(vector), emit

    return _primitive(define)


minimum, maximum = _extreme("<"), _extreme(">")  # Both return the second operand if either is NaN.
sqrt, absolute = _elementwise("sqrt"), _elementwise("fabs")


def _reduction(combine: Callable[[Any, Any, Any], Any]) -> Any:
    """Define a function that combines the lanes of a vector, always in the same order."""

    def define(_: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            result = values[0]
            while (lanes := result.type.count) > 1:
                halves = range(lanes // 2), range(lanes // 2, lanes)
                result = combine(builder, *(_shuffle(builder, result, result, half) for half in halves))
            return builder.extract_element(result, _I32(0))

        return vector.dtype(vector), emit

    return _primitive(define)


total = _reduction(lambda builder, a, b: builder.fadd(a, b))
least = _reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))


@_primitive
def totals(_: Any, vectors: Any) -> Any:
    """Return a vector of the sums of a tuple of vectors, whose length is a power of two and at most their lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sums, run = cgutils.unpack_tuple(builder, values[0]), vectors.dtype.lanes
        # Each stage halves the run of adjacent lanes that belong to one sum.
        while run > 1:
            lanes, run = sums[0].type.count * min(len(sums), 2), run // 2
            halves = [[lane for lane in range(lanes) if lane // run % 2 == half] for half in (0, 1)]
            pairs = zip(sums[::2], sums[1::2] or sums, strict=True)
            sums = [builder.fadd(*(_shuffle(builder, *pair, half) for half in halves)) for pair in pairs]
        return sums[0]

    return Vector(vectors.dtype.dtype, vectors.count)(vectors), emit


@_primitive
def bits(_: Any, mask: Any) -> Any:
    """Pack the result of a comparison into an integer with one bit for each lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.int64(mask), emit


@_primitive
def lowest_bit(_: Any, word: Any) -> Any:
    """Return the position of the lowest set bit of an integer that is not 0."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.true_bit)

    return types.int64(types.int64), emit


@_primitive
def byte_dot(_: Any, unsigned: Any, signed: Any, sums: Any) -> Any:
    """Add to each int32 lane of `sums` the dot product of that lane's four unsigned and four signed bytes.

    The vectors are two registers wide. The result is meaningless unless `HAS_BYTE_DOT` is true.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if not HAS_BYTE_DOT:
            return values[2]
        left, right, addend = _broadcast_operands(context, builder, signature.args, values, sums)
        left = builder.bitcast(left, addend.type)
        name, halves = f"llvm.x86.avx512.vpdpbusd.{32 * LANES}", []
        for half in range(LANES), range(LANES, 2 * LANES):
            operands = [_shuffle(builder, vector, vector, half) for vector in (addend, left, right)]
            halves.append(_call(builder, name, operands[0].type, *operands))
        return _shuffle(builder, halves[0], halves[1], range(2 * LANES))

    return sums(unsigned, signed, sums), emit


@_primitive
def transpose(_: Any, source: Any, start: Any, step: Any, target: Any, offset: Any, stride: Any) -> Any:
    """Transpose a square of `LANES` rows that lie `step` apart into rows that lie `stride` apart."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def row(kind: Any, array: Any, first: Any, gap: Any, number: int) -> Any:
            position = builder.add(first, builder.mul(gap, gap.type(number)))
            return _address(context, builder, kind, array, position, LANES)

        rows = [builder.load(row(source, *values[:3], number), align=1) for number in range(LANES)]  # type: ignore[call-arg]
        half = LANES // 2
        zips = [[base + lane // 2 + lane % 2 * LANES for lane in range(LANES)] for base in (0, half)]
        for _ in range(LANES.bit_length() - 1):
            rows = [_shuffle(builder, rows[i], rows[i + half], picks) for i in range(half) for picks in zips]
        for number, column in enumerate(rows):
            builder.store(column, row(target, *values[3:], number), align=1)  # type: ignore[call-arg]

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), emit
