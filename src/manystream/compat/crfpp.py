"""Stand-ins for CRF++'s `crf_learn` and `crf_test`, with its flags, output and model files.

As in CRF++, text is treated as bytes, so any encoding works. Heavy modules are imported after the flags are checked.
"""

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
_STOPPING_PERIOD = 3  # CRF++ stops after so many small changes in a row


def _learn_parser() -> Parser:
    parser = Parser(prog="manystream crf_learn")
    add = parser.add_argument
    add("files", nargs="*", metavar="FILE", help="TEMPLATE TRAIN MODEL; with -C, TEXT_MODEL MODEL")
    add("-f", "--freq", type=int, default=1, metavar="N", help="keep features that occur at least N times (1)")
    add("-m", "--maxiter", type=int, default=100_000, metavar="N", help="stop after N iterations (100000)")
    add("-c", "--cost", type=float, default=1.0, metavar="X", help="divide the regularisation penalty by X (1)")
    add("-e", "--eta", type=float, default=1e-4, metavar="X", help="stop at this relative change of the loss (0.0001)")
    add("-a", "--algorithm", type=str.lower, choices=_ALGORITHMS, default="crf", help="the training algorithm (crf)")
    add("-p", "--thread", type=int, default=0, metavar="N", help="use N threads (0: one for each core)")
    add(
        "-H",
        "--shrinking-size",
        type=int,
        default=20,
        metavar="N",
        help="with MIRA, skip a sequence once it has needed no update for N passes (20)",
    )
    add("-t", "--textmodel", action="store_true", help="also write the model as text, to MODEL.txt")
    add("-C", "--convert", action="store_true", help="turn a text model into a binary one")
    add("-v", "--version", action="version", version=_VERSION)
    return parser


def _test_parser() -> Parser:
    parser = Parser(prog="manystream crf_test")
    add = parser.add_argument
    add("files", nargs="*", metavar="FILE", help="the text to tag (default: standard input)")
    add("-m", "--model", required=True, help="a model of CRF++, or any other that has templates")
    add("-n", "--nbest", type=int, default=0, metavar="N", help="print the N best labellings of each sequence")
    add("-v", "--verbose", type=int, default=0, metavar="N", help="1 adds probabilities; 2 adds those of all labels")
    add("-c", "--cost-factor", type=float, default=1.0, metavar="X", help="multiply all scores by X (1)")
    add("-o", "--output", default="-", metavar="FILE", help="the file to write (default: standard output)")
    add("-p", "--thread", type=int, default=0, metavar="N", help="use N threads (CRF++ lacks this flag)")
    add("--version", action="version", version=_VERSION)
    return parser


def _recipe_from(flags: Namespace) -> "Recipe":
    from manystream.crf.recipe import RULES, Recipe
    from manystream.optim.base import Stopping

    require_range("-c", flags.cost, 1e-12, 10**12)
    require_range("-e", flags.eta, 1e-30, 1)
    require_range("-m", flags.maxiter, 0, 2**63)
    require_range("-H", flags.shrinking_size, 1, 2**31 - 1)
    recipe = Recipe(min_count=flags.freq, max_iterations=flags.maxiter, stopping=Stopping(flags.eta, _STOPPING_PERIOD))
    if flags.algorithm == "mira":
        rule = RULES["mira"]._replace(limit=flags.cost)
        return replace(recipe, algorithm="mira", rule=rule, patience=flags.shrinking_size, stopping=Stopping(0, 1))
    if flags.algorithm == "crf-l1":
        return replace(recipe, l1=1 / flags.cost)
    return replace(recipe, l2=0.5 / flags.cost)


def _read_templates(path: str) -> "Templates":
    """Read a template file. Like CRF++, skip any line that is not a template, but warn unless it is a comment."""
    from manystream.crf.formats.crfpp import check_templates
    from manystream.crf.templates import Templates

    template_lines = []
    for number, line in numbered_lines(read_text(path, ANY_BYTES)):
        if line.startswith(("U", "B")):
            template_lines.append((number, line))
        elif line.strip() and not line.startswith("#"):
            print(f"warning: {path}, line {number}: skipped, as it does not start with U or B", file=sys.stderr)
    return check_templates(Templates.parse(template_lines, path, "crf++"))


def learn(arguments: Sequence[str]) -> None:
    """Run `crf_learn` with these command-line arguments."""
    parser = _learn_parser()
    flags = parser.parse_intermixed_args(arguments or ["--help"])
    if len(flags.files) != (2 if flags.convert else 3):
        parser.error("give TEMPLATE TRAIN MODEL, or -C TEXT_MODEL MODEL")
    *inputs, model_path = flags.files
    output_formats = {model_path: "crf++"}
    if flags.textmodel and not flags.convert:
        output_formats[f"{model_path}.txt"] = "crf++-text"
    for path in inputs:
        check_readable(path)
    check_outputs(output_formats, inputs, CRF)

    from manystream.compat.crfpp_training import train
    from manystream.crf.loading import read_parameters, write_parameters
    from manystream.crf.run import OUT_OF_MEMORY_REMEDY

    if flags.convert:
        parameters = read_parameters(inputs[0], ANY_BYTES)[0]
        write_parameters(parameters, model_path, "crf++")
        return
    template_path, data_path = inputs
    started = time.monotonic()
    recipe = _recipe_from(flags)
    threads = pick_threads(flags.thread or None)
    with watching_memory(OUT_OF_MEMORY_REMEDY):
        parameters = train(_read_templates(template_path), data_path, recipe, threads, flags)
    for path, model_format in output_formats.items():
        write_parameters(parameters, path, model_format)
    print(f"\nDone!{time.monotonic() - started:.2f} s\n")


def test(arguments: Sequence[str]) -> None:
    """Run `crf_test` with these command-line arguments."""
    flags = _test_parser().parse_intermixed_args(arguments or ["--help"])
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
    model = CRFModel(parameters, threads=flags.thread or None)
    style = Style(max(0, flags.verbose), flags.nbest)
    with creating(flags.output) as file:
        for path in flags.files or ["-"]:
            model._write_tagged(TaggingColumns(path, parameters.templates.columns), file, False, style)
