"""What programs are made of. A move that does not fit raises Undefined, and another is tried."""

import contextlib
import math
from collections.abc import Callable

import torch

from generator.builder import FLOATS, INTEGERS, ONE, Builder, static
from generator.program import Program, Shape, Size, is_static
from generator.reference import Undefined

Move = Callable[[Builder], object]

MOVES: dict[Move, int] = {}


def move(weight: int) -> Callable[[Move], Move]:
    def register(function: Move) -> Move:
        MOVES[function] = weight
        return function

    return register


def generate(seed: int) -> Program:
    b = Builder(seed)
    length = b.random.randint(4, 16)
    while len(b.steps) < length:
        with contextlib.suppress(Undefined):
            chosen = b.random.choices(list(MOVES), list(MOVES.values()))[0]
            chosen(b) if b.values else b.fresh()
    return b.finish()


def _with(shape: Shape, axis: int, size: Size) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _at(axis: int, subscript: object) -> str:
    return f"[{':, ' * axis}{subscript}]"


def _is_even(size: Size) -> bool:
    return is_static(size) and size[0] > 0 and size[0] % 2 == 0


# ---- Views ----


def sliced(b: Builder, x: str) -> str:
    axis = b.axis(x)
    size = b.shape(x)[axis]
    if not is_static(size):
        return b.emit(x + _at(axis, b.random.choice(["1:", ":-1", "::2", "2:-1", ":3", "-2:"])))
    unit = b.random.choice([unit for unit in (1, 1, 4, 8, 32, 64) if unit == 1 or unit < size[0]])
    start, stop = sorted(b.random.choices(range(0, size[0] + 1, unit), k=2))
    if start == stop and b.chance(0.95):
        start, stop = b.random.choice([(0, start + unit), (max(start - unit, 0), size[0])])
    return b.emit(x + _at(axis, f"{start}:{stop}{b.random.choice(['', '', '', ':2', ':3'])}"))


def selected(b: Builder, x: str) -> str:
    axis = b.axis(x, lambda size: min(size) > 0)
    size = b.shape(x)[axis]
    reach = size[0] if is_static(size) else 1
    return b.emit(x + _at(axis, b.random.randrange(-reach, reach)))


def permuted(b: Builder, x: str) -> str:
    order = list(range(len(b.shape(x))))
    while len(order) > 1 and order == sorted(order):
        b.random.shuffle(order)
    return b.emit(f"{x}.permute({order})")


def reshaped(b: Builder, x: str) -> str:
    if b.chance(0.4):
        first, last = sorted([b.axis(x), b.axis(x)])
        return b.emit(f"{x}.flatten({first}, {last + (first == last)})")
    if b.chance(0.3):
        return b.emit(f"{x}.reshape(-1, {b.random.choice([1, 2, 3, 4, 8, 16])})")
    axis = b.axis(x, is_static)
    size = b.shape(x)[axis][0]
    factor = b.random.choice([f for f in range(1, size + 2) if size % f == 0])
    return b.emit(f"{x}.unflatten({axis}, ({size // factor}, {factor}))")


def expanded(b: Builder, x: str) -> str:
    sizes = [-1] * len(b.shape(x))
    axis = b.random.randint(0, len(sizes))
    sizes.insert(axis, b.random.choice([1, 2, 3, 8]))
    return b.emit(f"{x}.unsqueeze({axis}).expand({sizes})")


def windowed(b: Builder, x: str) -> str:
    if b.chance(0.5):
        axes = b.axis(x, is_static), b.axis(x, is_static)
        return b.emit(f"{x}.diagonal({b.random.randint(-1, 1)}, {axes[0]}, {axes[1]})")
    return b.emit(f"{x}.unfold({b.axis(x)}, {b.random.randint(1, 4)}, {b.random.randint(1, 4)})")


def strided(b: Builder, x: str) -> str:
    """Stays within `x`. Integers are left out, since they may be views of another dtype."""
    shape = b.shape(x)
    if not (b.dtype(x).is_floating_point and b.is_contiguous(x) and all(map(is_static, shape))):
        raise Undefined("the storage is not known")
    sizes, strides = b.random.choices(range(1, 5), k=2), b.random.sample(range(1, 9), 2)
    if sum((n - 1) * s for n, s in zip(sizes, strides, strict=True)) >= math.prod(map(min, shape)):
        raise Undefined("too large")
    return b.emit(f"{x}.as_strided({sizes}, {strides})")


def viewed(b: Builder, x: str) -> str:
    views = [sliced, selected, permuted, reshaped, expanded, windowed, strided]
    return b.random.choices(views, [6, 2, 4, 4, 1, 1, 1])[0](b, x)


@move(18)
def view(b: Builder) -> None:
    viewed(b, b.pick())


@move(2)
def new_input(b: Builder) -> None:
    b.fresh()


# ---- Copies ----


@move(6)
def rearrange(b: Builder) -> None:
    x = b.pick()
    axis, rank = b.axis(x), len(b.shape(x))
    padding = [b.random.choice([0, 1, 2, 8, -1]) for _ in range(2 * b.random.randint(1, rank))]
    forms = [
        f"{x}.flip({axis})",
        f"{x}.roll({b.random.choice([-1, 1, 3, 8])}, {axis})",
        f"{x}.repeat({[b.random.choice([1, 1, 2, 3]) for _ in range(rank)]})",
        f"{x}.repeat_interleave(2, {axis})",
        f"{x}.contiguous()",
        f"{x}.clone()",
        f"{x}.clone().transpose_({axis}, 0)",
        f"{x}.tril({b.random.randint(-2, 2)})",
        f"F.pad({x}, {padding}, value=1)",
        f"F.pad({x}, {padding})",
        f"F.pad({x}, [1, 2], {b.random.choice(['reflect', 'replicate', 'circular'])!r})",
    ]
    b.emit(b.random.choice(forms))


@move(5)
def join(b: Builder) -> None:
    x = b.pick()
    axis, shape, dtype = b.axis(x), b.shape(x), b.dtype(x)
    stack = b.chance(0.25)
    parts = [x]
    for _ in range(b.random.randint(1, 2)):
        size = shape[axis] if stack or b.chance(0.5) else b.rows()
        parts.append(x if b.chance(0.15) else b.like(_with(shape, axis, size), dtype, x))
    b.random.shuffle(parts)
    joined = b.emit(f"torch.{'stack' if stack else 'cat'}([{', '.join(parts)}], {axis})")
    if b.chance(0.3):
        elementwise(b, sliced(b, joined))


@move(4)
def gather(b: Builder) -> None:
    x = b.pick()
    axis, shape = b.axis(x), b.shape(x)
    form = b.random.randrange(4)
    if form == 0:
        b.emit(f"{x}.gather({axis}, {b.positions(_with(shape, axis, b.rows()), shape[axis])})")
    elif form == 1:
        b.emit(x + _at(axis, b.positions((b.rows(), *static(2)), shape[axis])))
    elif form == 2:
        b.emit(f"{x}.index_select({axis}, {b.positions((b.rows(),), shape[axis])})")
    else:
        computed = b.emit(f"{b.pick()}.long() % {min(shape[axis])}")
        b.emit(x + _at(axis, computed))


# ---- Arithmetic ----


def cast(b: Builder, x: str) -> str:
    integers = INTEGERS[:2] if b.dtype(x).is_floating_point else INTEGERS
    dtype = b.random.choice([*FLOATS, *integers, torch.bool])
    return b.emit(f"{x}.to({dtype})")


def elementwise(b: Builder, x: str) -> str:
    kind = b.random.choices(["unary", "binary", "cast", "smooth", "jump"], [6, 10, 2, 2, 2])[0]
    if kind == "cast":
        return cast(b, x)
    if kind == "unary":
        forms = ["-{}", "{}.abs()", "{}.relu()", "{} + 1", "{} * 2", "2 - {}", "{}.clamp(-2, 3)"]
        return b.emit(b.random.choice([*forms, "{} * 1", "~{}", "{} >> 1", "{} / 2"]).format(x))
    if kind == "smooth":
        forms = ["{}.sigmoid()", "{}.tanh()", "F.silu({})", "F.gelu({})", "({}.abs() + 1).rsqrt()"]
        return b.emit(b.random.choice(forms).format(_as_float(b, x)), rounds=True)
    if kind == "jump":
        forms = ["{}.sign()", "{} % 3", "{} // 2", "{}.fmod(4)", "{} > 0"]
        return b.emit(b.random.choice(forms).format(x), jumps=True)
    y = b.partner(x)
    x, y = b.random.sample([x, y], 2)
    if b.chance(0.15):
        return b.emit(f"torch.where({b.emit(f'{x} < {y}')}, {x}, {y})")
    forms = ["{} + {}", "{} + {}", "{} - {}", "{} * {}", "{} * {}", "torch.maximum({}, {})"]
    return b.emit(b.random.choice([*forms, "{} == {}", "{} ^ {}"]).format(x, y))


def _as_float(b: Builder, x: str) -> str:
    return x if b.dtype(x).is_floating_point else b.emit(f"{x}.to({b.float})")


@move(18)
def arithmetic(b: Builder) -> None:
    elementwise(b, b.pick())


@move(1)
def reinterpret(b: Builder) -> None:
    x = b.pick(lambda name: b.dtype(name) in INTEGERS)
    b.emit(f"{x}.view({b.random.choice(INTEGERS)})")


@move(2)
def count(b: Builder) -> None:
    x = b.pick()
    axis, rank = b.axis(x), len(b.shape(x))
    places = b.emit(f"torch.arange({x}.shape[{axis}], device={x}.device)")
    for _ in range(b.random.randrange(3)):
        forms = ["{} * 2", "{} - 3", "{} % 3", "{} // 2", "{}.flip(0)", "{}.cumsum(0)", "-{}"]
        places = b.emit(b.random.choice(forms).format(places))
    places = b.emit(f"{places}.view({[-1] + [1] * (rank - axis - 1)})")
    b.emit(b.random.choice([f"{x} + {places}", f"{x}.masked_fill({places} < 2, 1)"]))


@move(9)
def reduce(b: Builder) -> None:
    x = b.pick()
    axes = sorted({b.axis(x) for _ in range(b.random.choice([1, 1, 1, 2, 3]))})
    keep = b.chance(0.6)
    name = b.random.choice(["sum", "sum", "sum", "amax", "amin", "mean", "argmax", "any"])
    over = axes[0] if name == "argmax" else axes
    result = b.emit(f"{x}.{name}({over}, keepdim={keep})", rounds=name == "mean")
    if keep and b.chance(0.6):
        b.emit(f"{x} - {result}")


@move(3)
def scan(b: Builder) -> None:
    x = b.pick()
    forms = ["{}.cumsum({})", "{}.cummax({}).values", "{}.sort(dim={}, stable=True).indices"]
    b.emit(b.random.choices(forms, [3, 1, 1])[0].format(x, b.axis(x)))


@move(4)
def normalize(b: Builder) -> None:
    x = b.pick_float()
    axis = b.axis(x)
    if b.chance(0.4):
        b.emit(f"{x}.{b.random.choice(['softmax', 'log_softmax'])}({axis})", rounds=True)
        return
    columns = b.shape(x)[-1]
    if not is_static(columns):
        raise Undefined("a norm's size is static")
    weight = b.like((columns,), b.dtype(x))
    norm = b.random.choice(["layer_norm", "rms_norm"])
    b.emit(f"F.{norm}({x}, [{columns[0]}], {weight}, eps=0.5)", rounds=True)


# ---- Mutation ----


@move(13)
def write(b: Builder) -> None:
    x = b.pick() if b.chance(0.6) else b.pick(lambda name: name.startswith("x"))
    for _ in range(b.random.choice([0, 1, 1, 2])):
        x = viewed(b, x)
    if b.chance(0.3):
        b.emit(b.random.choice(["{}.add_(1)", "{}.neg_()", "{}.relu_()", "{}.fill_(1)"]).format(x))
        return
    y = b.partner(x)
    if b.dtype(y).is_floating_point and not b.dtype(x).is_floating_point:
        y = b.emit(f"{y}.long()")
    if b.chance(0.15):
        b.emit(f"{x}.masked_fill_({b.emit(f'{y} > 0')}, 1)")
    elif b.chance(0.1):
        b.emit(
            f"torch.sub({b.beside(x, b.like(b.shape(x), b.dtype(x)))}, {b.beside(x, y)}, out={x})"
        )
    elif b.chance(0.1):
        b.emit(f"(torch._foreach_add_([{x}], [{b.beside(x, y)}]), {x})[1]")
    else:
        b.emit(f"{x}.{b.random.choice(['copy_', 'copy_', 'add_', 'mul_'])}({b.beside(x, y)})")


@move(2)
def write_back(b: Builder) -> None:
    """Overwrites a tensor with a function of its own elements at other places."""
    x = b.pick(lambda name: name.startswith("x"))
    axis = b.axis(x)
    forms = [f"{x}.flip({axis})", f"{x}.roll(1, {axis})", f"{x}.cumsum({axis}).to({b.dtype(x)})"]
    y = b.emit(b.random.choice(forms))
    part = _at(axis, b.random.choice([":", "1:", "::2"]))
    b.emit(f"{b.emit(x + part)}.copy_({b.emit(y + part)})")


@move(5)
def scatter(b: Builder) -> None:
    x = b.pick()
    axis, shape, dtype = b.axis(x), b.shape(x), b.dtype(x)
    name = b.random.choice(["index_copy", "index_add", "scatter_add", "index_fill"])
    size = static(b.random.randint(1, max(min(shape[axis]), 1)))[0]
    part = _with(shape, axis, size)
    at = b.positions(
        part if name == "scatter_add" else (size,),
        shape[axis],
        b.chance(0.5) and name == "index_copy",
    )
    updates = "1" if name == "index_fill" else b.beside(x, b.like(part, dtype))
    b.emit(f"{x}.{name}{b.random.choice(['', '_'])}({axis}, {at}, {updates})")


# ---- Products, and the patterns that fuse with them ----


def activations(b: Builder) -> str:
    if b.chance(0.5):
        return b.pick(lambda n: b.dtype(n).is_floating_point and 0 < len(b.shape(n)) < 4)
    return b.source((*static(2)[: b.chance(0.3)], b.rows(), *static(b.size())), b.float, 0.1)


def projected(b: Builder, x: str, columns: int) -> str:
    depth, dtype = b.shape(x)[-1], b.dtype(x)
    if b.chance(0.3):
        return b.emit(f"{x} @ {b.like((depth, *static(columns)), dtype)}")
    shapes = [(*static(columns), depth), static(columns)][: b.random.randint(1, 2)]
    operands = [x, *(b.source(shape, dtype, buffers=0.8) for shape in shapes)]
    return b.emit(f"F.linear({', '.join(operands)})")


def blocks(b: Builder) -> int:
    return b.random.choice([64, 64, 128, 128, 192, 256, 32, 48, 10])


@move(5)
def epilogue(b: Builder) -> None:
    y = projected(b, activations(b), b.size() if b.chance(0.6) else blocks(b))
    if b.chance(0.3):
        y = b.emit(f"{y} * {b.source(b.shape(y)[-1:], b.dtype(y), buffers=0.8)}")
    for _ in range(b.random.randrange(4)):
        y = elementwise(b, viewed(b, y) if b.chance(0.3) else y)


@move(3)
def batched_product(b: Builder) -> None:
    x = b.pick(lambda name: len(b.shape(name)) > 1 and b.dtype(name) != torch.bool)
    *batch, rows, depth = b.shape(x)
    batch = [ONE if b.chance(0.2) else size for size in batch]
    if b.chance(0.5):
        b.emit(f"{x} @ {b.like((*batch, rows, depth), b.dtype(x))}.mT")
    else:
        b.emit(f"{b.like((*batch, b.rows(), rows), b.dtype(x))} @ {x}")


@move(2)
def siblings(b: Builder) -> None:
    x, same = activations(b), blocks(b)
    for _ in range(b.random.randint(2, 3)):
        y = projected(b, x, same if b.chance(0.6) else blocks(b))
        if b.chance(0.5):
            elementwise(b, y)


@move(2)
def split_product(b: Builder) -> None:
    y = projected(b, activations(b), blocks(b))
    columns = b.shape(y)[-1][0]
    for _ in range(b.random.randint(1, 3)):
        start, stop = sorted(b.random.sample([*range(0, columns, 32), columns, columns - 1], 2))
        elementwise(b, b.emit(f"{y}[..., {start}:{stop}]"))


@move(2)
def stored_product(b: Builder) -> None:
    """As into a cache, or a concatenation."""
    x, columns = activations(b), blocks(b)
    y = projected(b, x, columns)
    y = elementwise(b, y) if b.chance(0.5) else y
    axis, shape = b.axis(y, is_static), b.shape(y)
    size = shape[axis][0]
    if b.chance(0.4):
        parts = [y, projected(b, x, columns), b.like(shape, b.dtype(y))]
        b.emit(f"torch.cat([{', '.join(b.random.sample(parts, b.random.randint(2, 3)))}], {axis})")
        return
    room = static(size + b.random.choice([0, 1, 8, 64]))[0]
    cache = b.like(_with(shape, axis, room), b.dtype(y), y)
    if b.chance(0.5):
        at = b.positions(static(size), room, distinct=True)
        b.emit(f"{cache}.index_copy_({axis}, {at}, {b.beside(cache, y)})")
    else:
        part = b.emit(f"{cache}.narrow({axis}, {b.random.choice([0, room[0] - size])}, {size})")
        b.emit(f"{part}.copy_({b.beside(part, y)})")


@move(2)
def few_rows(b: Builder) -> None:
    """A norm and a projection, of which there are few rows or few are wanted."""
    rows = b.rows() if b.chance(0.5) else static(b.random.randint(1, 4))[0]
    x = b.source((*static(2)[: b.chance(0.5)], rows, *static(blocks(b))), b.float, 0.1)
    x = b.emit(f"{x} - {b.emit(f'{x}.amax(-1, keepdim=True)')}")
    y = elementwise(b, projected(b, x, blocks(b)))
    b.emit(y + b.random.choice(["[..., -1, :]", "[..., :1, :]", "[..., ::3, :]", "[0]", " + 1"]))


@move(1)
def large_transpose(b: Builder) -> None:
    x = b.source(static(*b.random.choice([(64, 72), (2, 48, 64), (40, 3, 40), (300, 32)])), b.float)
    y = b.emit(f"{permuted(b, x)}.contiguous()") if b.chance(0.5) else x
    b.emit(f"{y}.sum({b.axis(y)})") if b.chance(0.3) else elementwise(b, y)


@move(2)
def gate(b: Builder) -> None:
    x, columns = activations(b), blocks(b)
    left = projected(b, x, columns)
    if b.chance(0.5):
        right = projected(b, x, columns)
    else:
        left, right = (b.emit(f"{left}.chunk(2, -1)[{half}]") for half in range(2))
    smooth = b.chance(0.3)
    left = b.emit(f"F.silu({left})" if smooth else f"{left}.clamp(0, 2)", rounds=smooth)
    gated = b.emit(f"{left} * {right}")
    if b.chance(0.3):
        projected(b, gated, b.size())


@move(2)
def rotary(b: Builder) -> None:
    x = b.pick(lambda name: b.dtype(name).is_floating_point and b.shape(name) != ())
    if not _is_even(b.shape(x)[-1]) or b.chance(0.6):
        depth = b.random.choice([64, 64, 64, 128, 32, 8])
        x = projected(b, activations(b), depth * b.random.randint(1, 3))
        x = b.emit(f"{x}.unflatten(-1, (-1, {depth}))")
        x = b.emit(f"{x}.transpose(-2, -3)") if b.chance(0.5) else x
    half = b.shape(x)[-1][0] // 2
    low, high = b.emit(f"{x}[..., :{half}]"), b.emit(f"{x}[..., {half}:]")
    turned = b.emit(f"torch.cat([-{high}, {low}], -1)")
    terms = [b.emit(f"{y} * {b.source(b.shape(x)[-2:], b.dtype(x))}") for y in (x, turned)]
    b.emit(" + ".join(terms))


@move(2)
def attend(b: Builder) -> None:
    heads, depth = b.random.choice([1, 2, 4]), b.random.choice([8, 16, 64, 64, 128])
    x = b.source((*static(b.random.randint(1, 2)), b.rows(), *static(8)), b.float, 0.1)
    q, k, v = (
        b.emit(f"{projected(b, x, count * depth)}.unflatten(-1, (-1, {depth})).transpose(1, 2)")
        for count in [heads, *[b.random.choice([1, heads])] * 2]
    )
    options = f"scale={2**-8}, enable_gqa=True, is_causal={b.chance(0.5)}"
    b.emit(f"F.scaled_dot_product_attention({q}, {k}, {v}, {options})", rounds=True)


@move(3)
def convolve(b: Builder) -> None:
    if b.chance(0.5):
        x = b.pick(lambda name: len(b.shape(name)) in (3, 4) and is_static(b.shape(name)[1]))
    else:
        sizes = b.random.choice([1, 3, 4, 16, 64]), *b.random.choices([1, 4, 8, 9], k=2)
        x = b.source((b.rows(), *static(*sizes[: b.random.choice([2, 3, 3])])), b.float, 0.1)
    x = _as_float(b, x)
    spatial, channels = len(b.shape(x)) - 2, b.shape(x)[1][0]
    window, stride = b.random.choice([1, 2, 3, 3, 5]), b.random.randint(1, 2)
    padding = b.random.randint(0, window // 2)
    if b.chance(0.25):
        b.emit(f"F.max_pool{spatial}d({x}, {window}, {stride}, {padding})")
        return
    groups = b.random.choice([1, 1, 1, 2, max(channels, 1)])
    features = groups * b.random.choice([1, 2, 8, 16])
    weight = b.source(static(features, channels // groups, *[window] * spatial), b.dtype(x), 0.8)
    dilation = b.random.choice([1, 1, 1, 2])
    y = b.emit(f"F.conv{spatial}d({x}, {weight}, None, {stride}, {padding}, {dilation}, {groups})")
    if b.chance(0.5):
        elementwise(b, y)
