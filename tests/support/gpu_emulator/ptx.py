"""Translates inline PTX into C++, in which every register is 64 raw bits."""

import re
from collections.abc import Callable
from dataclasses import dataclass

INTEGERS = {
    f"{kind}{bits}": f"{'signed' if kind == 's' else 'unsigned'} {name}"
    for kind in "bus"
    for bits, name in {8: "char", 16: "short", 32: "int", 64: "long long"}.items()
}
TYPES = INTEGERS | {"f32": "float", "f64": "double", "tf32": "float", "pred": "bool"}
HALVES = {"f16", "bf16", "f16x2", "bf16x2"}
# These change only the speed or the last bit, or order accesses that are in order here anyway.
HARMLESS = re.compile(
    r"rn|ftz|approx|full|sync|aligned|global|shared(::cta)?|nc|ca|cg|cs|lu|cv|wb|wt|L[12]::\w+"
    r"|volatile|weak|relaxed|acquire|release|acq_rel|cta|gpu|sys|noftz"
)
NO_EFFECT = {"griddepcontrol", "prefetch", "prefetchu", "fence", "membar", "setmaxnreg"}
SPECIAL_REGISTERS = {"%laneid": "lane()", "%lanemask_lt": "((1u << lane()) - 1)"}
FORMULAS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "mad": "{0} * {1} + {2}",
    "fma": "::fma({0}, {1}, {2})",
    "div": "{0} / {1}",
    "neg": "-{0}",
    "abs": "::abs({0})",
    "min": "::min({0}, {1})",
    "max": "::max({0}, {1})",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "not": "~{0}",
    "exch": "{1}",
    "rcp": "1 / {0}",
    "sqrt": "::sqrt({0})",
    "rsqrt": "::rsqrt({0})",
    "ex2": "::exp2({0})",
    "lg2": "::log2({0})",
    "sin": "::sin({0})",
    "cos": "::cos({0})",
    "tanh": "::tanh({0})",
    "prmt": "permute_bytes({0}, {1}, {2})",
    "selp": "{2} ? {0} : {1}",
}
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
ROUNDINGS = {"rni": "::rint", "rzi": "::trunc", "rmi": "::floor", "rpi": "::ceil"}


class Unsupported(Exception):
    pass


@dataclass
class Instruction:
    name: str
    modifiers: list[str]
    types: list[str]
    operands: list[list[str]]  # each is a vector, often of one register
    shared: bool

    def take(self, pattern: str) -> str:
        """Removes and returns the first modifier that matches. One that nothing takes is an error."""
        found = next((each for each in self.modifiers if re.fullmatch(pattern, each)), "")
        if found:
            self.modifiers.remove(found)
        return found

    def scalars(self) -> list[str]:
        return [register for (register,) in self.operands]

    def pointer(self, address: str, count: int) -> str:
        size = count * width(self.types[0]) // 8
        return f"char* p_ = (char*){'shared' if self.shared else 'global'}_pointer({address}, {size});"


def width(kind: str) -> int:
    return 32 if kind.endswith("x2") else int(re.sub(r"\D", "", kind))


def value(kind: str, bits: str) -> str:
    if re.fullmatch(r"-?\d+\.\d*", bits):
        return f"({TYPES[kind]}){bits}"
    return f"double(from_{kind}({bits}))" if kind in HALVES else f"bit_cast<{TYPES[kind]}>(Bits({bits}))"


def encoded(kind: str, number: str) -> str:
    return f"to_{kind}({number})" if kind in HALVES else f"bit_cast<Bits>(({TYPES[kind]})({number}))"


def computed(formula: str, kind: str, sources: list[str]) -> str:
    if kind.endswith("x2"):
        low, high = (computed(formula, kind[:-2], [f"({each}) >> {shift}" for each in sources]) for shift in (0, 16))
        return f"({low} | {high} << 16)"
    return encoded(kind, formula.format(*(value(kind, each) for each in sources)))


def arithmetic(op: Instruction) -> str:
    op.take("lo")
    target, *sources = op.scalars()
    return f"{target} = {computed(FORMULAS[op.name], op.types[0], sources)};"


def shift(op: Instruction) -> str:
    (kind,), (target, source, count) = op.types, op.scalars()
    number = f"__int128({value(kind, source)}) {'<<' if op.name == 'shl' else '>>'} ::min(unsigned({count}), 64u)"
    return f"{target} = {encoded(kind, number)};"


def compare(op: Instruction) -> str:
    target, *sources = op.scalars()
    first, second = (value(op.types[0], each) for each in sources)
    return f"{target} = {first} {COMPARISONS[op.take('|'.join(COMPARISONS))]} {second};"


def move(op: Instruction) -> str:
    (kind,), (targets, sources) = op.types, op.operands
    if len(targets) == len(sources):
        return f"{targets[0]} = {encoded(kind, value(kind, sources[0]))};"
    step = width(kind) // max(len(targets), len(sources))
    mask = f"{2**step - 1}ull"
    if len(targets) == 1:
        return f"{targets[0]} = {' | '.join(f'({each} & {mask}) << {i * step}' for i, each in enumerate(sources))};"
    return "".join(f"{each} = {sources[0]} >> {i * step} & {mask};" for i, each in enumerate(targets))


def convert(op: Instruction) -> str:
    (to, source_kind), (target, *sources) = op.types, op.scalars()
    numbers = [value(source_kind, each) for each in sources]
    if rounding := op.take("|".join(ROUNDINGS)):
        numbers = [f"{ROUNDINGS[rounding]}({numbers[0]})"]
        if to in INTEGERS:
            numbers = [f"to_integer<{TYPES[to]}>({numbers[0]})"]
    if to.startswith("f16") and op.take("satfinite"):
        numbers = [f"({each} > 65504 ? 65504 : {each} < -65504 ? -65504 : {each})" for each in numbers]
    if to.startswith("f16") and op.take("rz"):
        numbers = [f"truncated_to_f16({each})" for each in numbers]
    if to == "tf32":
        half = "0x1000" if op.take("rna") else "0" if op.take("rz") else f"0xFFF + ({sources[0]} >> 13 & 1)"
        return f"{target} = ({sources[0]} + {half}) & 0xFFFFE000;"
    if to.endswith("x2"):
        return f"{target} = {encoded(to[:-2], numbers[0])} << 16 | {encoded(to[:-2], numbers[1])};"
    return f"{target} = {encoded(to, numbers[0])};"


def convert_address(op: Instruction) -> str:
    target, source = op.scalars()
    converted = f"to_shared((void*){source})" if op.take("to") else f"Bits(shared_pointer({source}, 0))"
    return f"{target} = {converted if op.shared else source};"


def access(op: Instruction) -> str:
    """ld, st, red and atom."""
    op.take("v[248]")
    kind, size = op.types[0], width(op.types[0]) // 8
    results = op.operands.pop(0) if op.name in ("ld", "atom") else []
    (address,), given = op.operands[0], op.operands[1] if op.name != "ld" else []
    formula = FORMULAS[op.take("add|min|max|and|or|xor|exch")] if op.name in ("red", "atom") else ""
    code = op.pointer(address, len(results or given))
    stored = TYPES[kind if kind in INTEGERS else f"b{8 * size}"]
    for i in range(len(results or given)):
        place = f"(({stored}*)p_)[{i}]"
        new = computed(formula, kind, ["old_", given[i]]) if formula else given[i] if given else ""
        code += "{" + f"Bits old_ = {place};" * (op.name != "st") + f"{place} = {new};" * bool(new)
        code += (f"{results[i]} = old_;" if results else "") + "}"
    return code


def copy(op: Instruction) -> str:
    if not op.take("async"):
        raise Unsupported
    if op.take("bulk"):
        op.take("shared::cluster")
        op.take("mbarrier::complete_tx::bytes")
        arguments = ", ".join(each.strip("{}[] ") for operand in op.operands for each in operand if each)
        return f"copy_{'box_' if op.take('tensor') and op.take('2d') else ''}in_bulk({arguments});"
    if op.take("mbarrier") and op.take("arrive") and op.take("noinc"):
        return f"commit_copies(); wait_for_copies(0); arrive_in_phase({op.scalars()[0]}, 1, 0);"
    if op.take("commit_group"):
        return "commit_copies();"
    if op.take("wait_all"):
        return "commit_copies(); wait_for_copies(0);"
    if op.take("wait_group"):
        return f"wait_for_copies({op.scalars()[0]});"
    to, source, size, *given = op.scalars()
    if given and given[0].startswith("pred_"):
        given = [f"{given[0]} ? 0 : {size}"]
    return f"copy_async({to}, {source}, {size}, {given[0] if given else size});"


def phase_barrier(op: Instruction) -> str:
    if op.take("init"):
        return "set_up_phases({}, {});".format(*op.scalars())
    if op.take("arrive"):
        _, address, *expected = op.scalars()
        return f"arrive_in_phase({address}, 1, {expected[0] if op.take('expect_tx') else 0});"
    if not (op.take("try_wait") and op.take("parity")):
        raise Unsupported
    return "{} = 1; wait_for_phase({}, {});".format(*op.scalars())


def multiply_in_group(op: Instruction) -> str:
    """It is done at once."""
    if op.take("fence|commit_group|wait_group"):
        return ""
    sums, a, (b,), (adds,), *signs_and_layouts = op.operands
    plain = [["1"], ["1"], *[["0"]] * (2 if len(a) == 1 else 1)]
    if not (op.take("mma_async") and op.take(f"m64n{2 * len(sums)}k16")) or signs_and_layouts != plain:
        raise Unsupported
    return through_array(a + sums, f"multiply_group_matrices({len(a)}, {2 * len(sums)}, {b}, {adds}, a_)", sums)


def barrier(op: Instruction) -> str:
    if op.take("warp"):
        return f"warp_barrier({op.scalars()[0]});"
    number, threads = [*op.scalars(), "0"][:2]
    return f"block_barrier({number}, {threads}, {int(not op.take('arrive'))});"


def shuffle(op: Instruction) -> str:
    target, source, lane, clamp, mask = op.scalars()
    mode = op.take("idx|up|down|bfly")
    return f"{target} = shuffle(Shuffle::{mode}, {mask}, {source}, {lane}, 32 - ({clamp} >> 8 & 31));"


def through_array(given: list[str], call: str, results: list[str]) -> str:
    """The results are the array's last entries."""
    start = len(given) - len(results)
    reads = "".join(f"{each} = a_[{start + i}];" for i, each in enumerate(results))
    return f"Bits a_[] = {{{', '.join(f'Bits({each})' for each in given)}}}; {call}; {reads}"


def multiply(op: Instruction) -> str:
    shapes = {"f16": "16n8k(8|16)", "bf16": "16n8k(8|16)", "tf32": "16n8k[48]", "f64": "8n8k4|16n8k(4|8|16)"}
    element = op.types[1]
    sums = "f64" if element == "f64" else "f32"
    m, _, k = map(int, re.findall(r"\d+", op.take(f"m({shapes[element]})")))
    if op.types != [sums, element, element, sums] or op.modifiers != ["row", "col"]:
        raise Unsupported
    op.modifiers.clear()
    d, a, b, c = op.operands
    of_b = k // (8 if element in HALVES else 4)
    if list(map(len, op.operands)) != [m // 4, m // 8 * of_b, of_b, m // 4]:
        raise Unsupported
    return through_array(a + b + c, f"multiply_matrices(Element::{element}, {m}, {k}, a_)", d)


def move_matrices(op: Instruction) -> str:
    stores = op.name == "stmatrix"
    registers, (address,) = reversed(op.operands) if stores else op.operands
    if not (op.take("m8n8") and op.take(f"x{len(registers)}") and op.types == ["b16"]):
        raise Unsupported
    address = address if op.shared else f"to_shared((void*)({address}))"
    call = f"move_matrices({int(stores)}, {len(registers)}, {int(bool(op.take('trans')))}, {address}, a_)"
    return through_array(registers, call, [] if stores else registers)


def transpose(op: Instruction) -> str:
    op.take("m8n8")
    op.take("trans")
    return "{} = transpose_matrix({});".format(*op.scalars())


TRANSLATORS: dict[str, Callable[[Instruction], str]] = {
    **dict.fromkeys(FORMULAS, arithmetic),
    **dict.fromkeys(("ld", "st", "red", "atom"), access),
    **dict.fromkeys(("shl", "shr"), shift),
    **dict.fromkeys(("bar", "barrier"), barrier),
    **dict.fromkeys(("ldmatrix", "stmatrix"), move_matrices),
    "setp": compare,
    "mov": move,
    "cvt": convert,
    "cvta": convert_address,
    "cp": copy,
    "mbarrier": phase_barrier,
    "wgmma": multiply_in_group,
    "shfl": shuffle,
    "mma": multiply,
    "movmatrix": transpose,
    "trap": lambda _: "__trap();",
}


def translate(text: str) -> str:
    """C++ statements for an asm statement's text. Operand %N is the variable `operand_N`."""
    registers, code = {"_": "unused_"}, "Bits unused_;"

    def term(match: re.Match[str]) -> str:
        word = match[0]
        if word in registers or word in SPECIAL_REGISTERS:
            return registers.get(word) or SPECIAL_REGISTERS[word]
        if re.fullmatch(r"%\d+", word):
            return f"operand_{word[1:]}"
        if not word[0].isdigit():
            raise Unsupported
        return re.sub(r"^0[fFdD]", "0x", word)

    for statement in text.replace("%%", "%").split(";"):
        if not (statement := statement.lstrip("{} \t\n").rstrip()):
            continue
        if declaration := re.fullmatch(r"\.reg\s*\.(\w+)\s+([\w%,\s]+)", statement):
            for name in re.findall(r"[\w%]+", declaration[2]):
                registers[name] = f"{declaration[1]}_{len(registers)}_{len(code)}"
                code += f"Bits {registers[name]} = 0;"
            continue
        try:
            parts = re.fullmatch(r"(?:@(!?[\w%]+)\s+)?([\w.:]+)(.*)", statement, re.DOTALL)
            if not parts:
                raise Unsupported
            name, *modifiers = parts[2].split(".")
            if name in NO_EFFECT:
                continue
            guard, rest = (re.sub(r"[\w%.]+", term, each) for each in (parts[1] or "1", parts[3]))
            operands = [each.strip("{}[] \t\n") for each in re.findall(r"\s*\{.*?\}|[^,]+", rest, re.DOTALL)]
            types = [each for each in modifiers if each in TYPES or each in HALVES]
            op = Instruction(
                name,
                [each for each in modifiers if each not in types and not HARMLESS.fullmatch(each)],
                types,
                [[register.strip() for register in each.split(",")] for each in operands],
                any(each.startswith("shared") for each in modifiers),
            )
            code += f"if ({guard}) {{{TRANSLATORS[name](op)}}}"
            if op.modifiers or "|" in rest:
                raise Unsupported
        except (Unsupported, LookupError, ValueError):
            raise Unsupported(" ".join(statement.split())) from None
    return code
