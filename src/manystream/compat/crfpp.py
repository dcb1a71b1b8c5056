"""`manystream crf_learn` and `crf_test`: CRF++'s flags, output and model files. Text is taken as bytes, as there."""

import sys
import time
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from manystream import __version__
from manystream.compat.arguments import Parser
from manystream.runtime.devices import pick_threads, watching_memory
from manystream.runtime.errors import InputError, require_range
from manystream.runtime.families import CRF
from manystream.runtime.files import ANY_BYTES, check_readable, numbered_lines, read_text
from manystream.runtime.outputs import check_outputs, creating

if TYPE_CHECKING:
    from manystream.crf.recipe import Recipe
    from manystream.crf.templates import Templates

_VERSION = f"manystream {__version__}, with the flags of CRF++ 0.59"
_ALGORITHMS = ("crf", "crf-l2", "crf-l1", "mira")


def _learn_parser() -> Parser:
    parser = Parser(prog="manystream crf_learn")
    add = parser.add_argument
    add("files", nargs="*", metavar="FILE", help="TEMPLATE TRAIN MODEL; with -C, TEXT_MODEL MODEL")
    add("-f", "--freq", type=int, default=1, metavar="N", help="keep strings that occur at least this often (1)")
    add("-m", "--maxiter", type=int, default=100_000, metavar="N", help="iterations at most (100000)")
    add("-c", "--cost", type=float, default=1.0, metavar="X", help="divides the penalty (1)")
    add("-e", "--eta", type=float, default=1e-4, metavar="X", help="stop at this relative change (0.0001)")
    add("-a", "--algorithm", type=str.lower, choices=_ALGORITHMS, default="crf")
    add("-p", "--thread", type=int, default=0, metavar="N", help="threads (0: the cores)")
    add(
        "-H",
        "--shrinking-size",
        type=int,
        default=20,
        metavar="N",
        help="MIRA's passes before it skips a sequence (20)",
    )
    add("-t", "--textmodel", action="store_true", help="also write MODEL.txt")
    add("-C", "--convert", action="store_true", help="turn a text model into a binary one")
    add("-v", "--version", action="version", version=_VERSION)
    return parser


def _recipe(flags: Namespace) -> "Recipe":
    from manystream.crf.recipe import RULES, Recipe
    from manystream.optim.base import Stopping

    require_range("-c", flags.cost, 1e-12, 10**12)
    require_range("-e", flags.eta, 1e-30, 1)
    require_range("-m", flags.maxiter, 0, 2**63)
    require_range("-H", flags.shrinking_size, 1, 2**31 - 1)
    common = Recipe(min_count=flags.freq, max_iterations=flags.maxiter, stopping=Stopping(flags.eta, 3))
    if flags.algorithm == "mira":
        rule = RULES["mira"]._replace(limit=flags.cost)
        return replace(common, algorithm="mira", rule=rule, patience=flags.shrinking_size, stopping=Stopping(0, 1))
    return replace(common, l1=1 / flags.cost) if flags.algorithm == "crf-l1" else replace(common, l2=0.5 / flags.cost)


def _templates(path: str) -> "Templates":
    from manystream.crf.formats.crfpp import check_templates
    from manystream.crf.templates import Templates

    lines = [(number, line) for number, line in numbered_lines(read_text(path, ANY_BYTES)) if line.strip()]
    for number, line in lines:
        if line[0] not in "UB#":
            print(f"warning: {path}, line {number}: skipped, as it does not start with U or B", file=sys.stderr)
    return check_templates(Templates.parse([pair for pair in lines if pair[1][0] in "UB"], path, "crf++"))


def learn(arguments: Sequence[str]) -> None:
    parser = _learn_parser()
    flags = parser.parse_intermixed_args(arguments or ["--help"])
    if len(flags.files) != 3 - flags.convert:
        parser.error("give TEMPLATE TRAIN MODEL, or -C TEXT_MODEL MODEL")
    *inputs, model = flags.files
    outputs = {model: "crf++"} | ({f"{model}.txt": "crf++-text"} if flags.textmodel and not flags.convert else {})
    for path in inputs:
        check_readable(path)
    check_outputs(outputs, inputs, CRF)

    from manystream.compat.crfpp_training import train
    from manystream.crf.loading import read_parameters, write_parameters
    from manystream.crf.run import SMALLER

    if flags.convert:
        write_parameters(read_parameters(inputs[0], ANY_BYTES)[0], model, "crf++")
        return
    started, recipe, threads = time.monotonic(), _recipe(flags), pick_threads(flags.thread or None)
    with watching_memory(SMALLER):
        parameters = train(_templates(inputs[0]), inputs[1], recipe, threads, flags)
    for path, kind in outputs.items():
        write_parameters(parameters, path, kind)
    print(f"\nDone!{time.monotonic() - started:.2f} s\n")


def test(arguments: Sequence[str]) -> None:
    parser = Parser(prog="manystream crf_test")
    add = parser.add_argument
    add("files", nargs="*", metavar="FILE", help="default: standard input")
    add("-m", "--model", required=True, help="CRF++'s, or any other with templates")
    add("-n", "--nbest", type=int, default=0, metavar="N", help="print this many best paths")
    add("-v", "--verbose", type=int, default=0, metavar="N", help="1 adds probabilities; 2 those of all labels")
    add("-c", "--cost-factor", type=float, default=1.0, metavar="X", help="multiplies all scores (1)")
    add("-o", "--output", default="-", metavar="FILE")
    add("-p", "--thread", type=int, default=0, metavar="N", help="threads (not one of CRF++'s flags)")
    add("--version", action="version", version=_VERSION)
    flags = parser.parse_intermixed_args(arguments or ["--help"])
    for path in flags.files:
        check_readable(path)
    check_outputs([None if flags.output == "-" else flags.output], [flags.model, *flags.files])

    from manystream.compat.crfpp_reading import TaggingColumns
    from manystream.crf.loading import read_parameters
    from manystream.crf.model import MAX_NBEST, CRFModel
    from manystream.crf.output import Style

    require_range("-n", flags.nbest, 0, MAX_NBEST)
    require_range("-c", flags.cost_factor, 1e-12, 10**6)
    parameters = read_parameters(flags.model, ANY_BYTES)[0]
    if not parameters.templates:
        raise InputError(f"{flags.model}: takes attributes, not columns; use manystream crf tag")
    if flags.cost_factor != 1:
        parameters.weights *= flags.cost_factor
    model, style = CRFModel(parameters, threads=flags.thread or None), Style(max(0, flags.verbose), flags.nbest)
    with creating(flags.output) as file:
        for path in flags.files or ["-"]:
            model._write_tagged(TaggingColumns(path, parameters.templates.columns), file, False, style)
