"""AES on a CPU: by x86's AES instructions on the widest vectors that have them, and elsewhere by tables."""

from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir

from manystream.kernels import Array, Ints
from manystream.kernels.aes import BLOCK_WORDS, ROUNDS, Cipher, substitution_box, times_two
from manystream.kernels.native import isa
from manystream.kernels.native.compiler import inlined, intrinsic, types
from manystream.kernels.native.integer_lanes import REGISTER_LANES, emit_load, emit_store, emit_swap_bytes, lanes_of
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.vector import INT32, Builder, Values, emit_call, emit_shuffle, part_range, pointer_to

HAS_AES_INSTRUCTIONS = {"aes", "sse2"} <= isa.FEATURES  # ARM has a feature "aes" too, with other instructions
_LANES = REGISTER_LANES if "vaes" in isa.FEATURES else BLOCK_WORDS
_REGISTERS = 8  # a round takes four cycles, and two can start in each
_BATCH_BLOCKS = _REGISTERS * _LANES // BLOCK_WORDS


def _emit_round(builder: Builder, state: ir.Value, key: ir.Value, is_last: bool) -> ir.Value:
    """Emit one round on each block of a vector."""
    lanes = state.type.count
    name = "llvm.x86.aesni.aesenclast" if is_last else "llvm.x86.aesni.aesenc"
    if lanes > BLOCK_WORDS:
        name += f".{32 * lanes}"
    operand_type = ir.VectorType(ir.IntType(64), lanes // 2)
    operands = [builder.bitcast(vector, operand_type) for vector in (state, key)]
    return builder.bitcast(emit_call(builder, name, operand_type, *operands), state.type)


def _block_encrypter(registers: int, lanes: int) -> Any:
    """Return a kernel function that encrypts as many consecutive blocks as fit in these registers."""
    starts = range(0, registers * lanes, lanes)

    def lower(context: Any, builder: Builder, signature: Any, values: Values) -> None:
        round_keys, counter, block, text, out = values

        def repeated(one_block: ir.Value) -> ir.Value:
            return emit_shuffle(builder, one_block, one_block, [lane % BLOCK_WORDS for lane in range(lanes)])

        def round_key(round_number: int) -> ir.Value:
            return repeated(emit_load(builder, round_keys, round_number * BLOCK_WORDS, BLOCK_WORDS))

        advance = builder.insert_element(lanes_of([0] * BLOCK_WORDS), block, INT32(BLOCK_WORDS - 1))
        first_counter = repeated(builder.add(emit_load(builder, counter, 0, BLOCK_WORDS), advance))
        states = []
        for start in starts:
            steps = [
                step for word in range(start, start + lanes, BLOCK_WORDS) for step in (0, 0, 0, word // BLOCK_WORDS)
            ]
            counters = emit_swap_bytes(builder, builder.add(first_counter, lanes_of(steps)))
            states.append(builder.xor(counters, round_key(0)))
        for round_number in range(1, ROUNDS + 1):
            key = round_key(round_number)
            states = [_emit_round(builder, state, key, round_number == ROUNDS) for state in states]
        for start, state in zip(starts, states, strict=True):
            emit_store(builder, out, start, builder.xor(state, emit_load(builder, text, start, lanes)))

    def define(typing: Any, round_keys: Any, counter: Any, block: Any, text: Any, out: Any) -> Any:
        return types.void(round_keys, counter, types.int32, text, out), lower

    return intrinsic(define)


_encrypt_batch = _block_encrypter(_REGISTERS, _LANES)
_encrypt_block = _block_encrypter(1, BLOCK_WORDS)


@Kernel
def _encrypt(part: int, parts: int, cipher: Cipher, first_block: int, blocks: int, text: Ints, out: Ints) -> None:
    block, end = part_range(blocks, part, parts)
    while block < end:
        source = pointer_to(text, block * BLOCK_WORDS)
        target = pointer_to(out, block * BLOCK_WORDS)
        if block + _BATCH_BLOCKS <= end:
            _encrypt_batch(cipher.round_keys, cipher.counter, first_block + block, source, target)
            block += _BATCH_BLOCKS
        else:
            _encrypt_block(cipher.round_keys, cipher.counter, first_block + block, source, target)
            block += 1


@cache
def _round_tables() -> np.ndarray:
    """Return [2, row, byte]: what a byte in each row adds to its column, in an inner round and in the last."""
    once = substitution_box()
    twice = times_two(once)
    zero = np.zeros_like(once)
    columns = [np.stack(rows, axis=1) for rows in ([twice, once, once, twice ^ once], [once, zero, zero, zero])]
    return np.array([[np.roll(column, row, axis=1) for row in range(4)] for column in columns]).view(np.int32)


@inlined
def _swap_bytes(word: int) -> int:
    return (word & 255) << 24 | (word & 0xFF00) << 8 | (word >> 8) & 0xFF00 | (word >> 24) & 255


@inlined
def _column(table: Ints, a: int, b: int, c: int, d: int) -> int:
    """Return a column of the next state, from row 0 of column a, row 1 of b, row 2 of c and row 3 of d."""
    upper_rows = table[a & 255] ^ table[256 + (b >> 8 & 255)]
    return upper_rows ^ table[512 + (c >> 16 & 255)] ^ table[768 + (d >> 24 & 255)]


@Kernel
def _encrypt_by_tables(
    part: int, parts: int, cipher: Cipher, tables: Ints, first_block: int, blocks: int, text: Ints, out: Ints
) -> None:
    first, last = part_range(blocks, part, parts)
    for block in range(first, last):
        key = cipher.round_keys
        a = _swap_bytes(cipher.counter[0]) ^ key[0]
        b = _swap_bytes(cipher.counter[1]) ^ key[1]
        c = _swap_bytes(cipher.counter[2]) ^ key[2]
        d = _swap_bytes(cipher.counter[3] + first_block + block) ^ key[3]
        for round_number in range(1, ROUNDS + 1):
            table = pointer_to(tables, 1024 * (round_number == ROUNDS))
            key = pointer_to(key, BLOCK_WORDS)
            a, b, c, d = (
                _column(table, a, b, c, d) ^ key[0],
                _column(table, b, c, d, a) ^ key[1],
                _column(table, c, d, a, b) ^ key[2],
                _column(table, d, a, b, c) ^ key[3],
            )
        word = block * BLOCK_WORDS
        out[word] = text[word] ^ a
        out[word + 1] = text[word + 1] ^ b
        out[word + 2] = text[word + 2] ^ c
        out[word + 3] = text[word + 3] ^ d


def encrypt(cipher: Cipher, first_block: int, text: Array, out: Array) -> None:
    if HAS_AES_INSTRUCTIONS:
        _encrypt(cipher, first_block, len(text), text, out)
    else:
        _encrypt_by_tables(cipher, _round_tables(), first_block, len(text), text, out)
