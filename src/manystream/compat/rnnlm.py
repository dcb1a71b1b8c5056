"""The command `manystream rnnlm`, which takes rnnlm's flags and maps them to our options."""

import filecmp
import math
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from manystream import lm
from manystream.compat.arguments import Parser
from manystream.runtime.errors import OutputError, require_range
from manystream.runtime.families import NETWORK
from manystream.runtime.files import check_readable
from manystream.runtime.outputs import replacing, write_lines

_USUAL_ALPHA = 0.1  # rnnlm's usual learning rate, which stands for our own
_SHORTEST_WINDOW = 8
_NO_NEW_WORDS = 3  # the least --max-vocab: a model never loses words, so this only stops it from gaining any
_MAX_SAMPLED_SENTENCES = 1000  # in one call
_MAX_SAMPLED_LENGTH = 1000
_TYPICAL_SENTENCE_LENGTH = 10

# Each flag's type, default and help text.
_FLAGS: dict[str, tuple[type, object, str]] = {
    "rnnlm": (str, None, "the model: ours or rnnlm's"),
    "train": (str, None, "train on this text; an existing model is trained further"),
    "valid": (str, None, "validation text"),
    "test": (str, None, "score this text; - is standard input"),
    "hidden": (int, 30, "hidden units (30)"),
    "class": (int, 100, "word classes (100)"),
    "bptt": (int, 0, "steps of back-propagation, added to -bptt-block"),
    "bptt-block": (int, 10, "steps between updates (10)"),
    "direct": (float, None, "millions of maximum-entropy weights"),
    "direct-order": (int, None, "their longest n-gram (3)"),
    "independent": (bool, False, "start each sentence afresh"),
    "alpha": (float, None, "learning rate; 0.1 stands for the rates that manystream picks"),
    "max-iter": (int, None, "train for this many epochs"),
    "one-iter": (bool, False, "train for one epoch"),
    "rand-seed": (int, 1, "seed (1)"),
    "nbest": (bool, False, "-test holds 'id words' lines: print a score for each"),
    "lm-prob": (str, None, "another model's probability for each token of -test"),
    "lambda": (float, 0.75, "the network's weight against -lm-prob (0.75)"),
    "dynamic": (float, 0.0, "learn from -test while scoring it; 0.1 stands for the usual rate"),
    "gen": (int, 0, "print this many random words"),
    "debug": (int, 1, "0 is quiet; 2 prints each word's probability"),
    "threads": (int, None, "CPU threads (not one of rnnlm's flags)"),
    "device": (str, "auto", "auto, cpu or cuda (not one of rnnlm's flags)"),
    "encoding": (str, "utf-8", "of texts and of rnnlm's models (not one of rnnlm's flags)"),
}
# These steer rnnlm's own optimiser or file format.
_IGNORED_FLAGS: dict[str, type] = {
    "beta": float,
    "min-improvement": float,
    "gradient-cutoff": float,
    "anti-kasparek": float,
    "compression": float,
    "compress": int,
    "kmean": int,
    "binary": bool,
    "old-classes": bool,
}


def _parser() -> Parser:
    parser = Parser(prog="manystream rnnlm", add_help=False, allow_abbrev=False)
    parser.add_argument("-help", "--help", action="store_true", help="show this")
    ignored = {name: (value_type, None, "accepted, and has no effect") for name, value_type in _IGNORED_FLAGS.items()}
    for name, (value_type, default, meaning) in (_FLAGS | ignored).items():
        if value_type is bool:
            parser.add_argument(f"-{name}", dest=name, default=default, help=meaning, action="store_true")
        else:
            metavar = "X" if value_type is str else "N"
            parser.add_argument(f"-{name}", dest=name, default=default, help=meaning, type=value_type, metavar=metavar)
    return parser


def _training_options(flags: dict[str, Any]) -> dict[str, Any]:
    """Return the options of `lm.train` that stand for these flags. None leaves an option at its default."""
    path = flags["rnnlm"]
    options = {
        "bptt": max(_SHORTEST_WINDOW, flags["bptt"] + flags["bptt-block"]),
        "epochs": 1 if flags["one-iter"] else flags["max-iter"],
        "learning_rate": None if flags["alpha"] is None else flags["alpha"] / _USUAL_ALPHA,
        "seed": flags["rand-seed"] % 2**32,
        "resume": True if Path(f"{path}.checkpoint").exists() else None,
        "threads": flags["threads"],
        "device": flags["device"],
        "encoding": flags["encoding"],
    }
    if Path(path).exists():  # as in rnnlm, the model's shape wins over the flags, and no word is added
        return options | {"init": path, "normalize": False, "max_vocab": _NO_NEW_WORDS}
    return options | {
        "cell": "elman",
        "unit": "word",
        "normalize": False,
        "context": "independent" if flags["independent"] else "carry",
        "direct": flags["direct"],
        "direct_order": flags["direct-order"],
        "hidden": flags["hidden"],
        "classes": flags["class"],
    }


def _back_up_original(path: str) -> None:
    """Copy a model in rnnlm's format to PATH.rnnlm, because training will replace it with one in ours."""
    backup = f"{path}.rnnlm"
    if Path(backup).exists() and not filecmp.cmp(path, backup, shallow=False):
        raise OutputError(f"{backup}: exists, and the original of {path} would be kept there; move it away")
    with replacing(backup, NETWORK, like=path) as copy:
        shutil.copyfile(path, copy)
    print(f"{path} will be in manystream's format; the original is now {backup}", file=sys.stderr)


def _write_log(result: "lm.TrainingResult", flags: dict[str, Any]) -> None:
    """Write MODEL.output.txt, with the lines of rnnlm's log that scripts read."""
    lines = ["", f"iter: {math.ceil(result.epochs) - 1}"]
    if flags["valid"] and Path(flags["valid"]).is_file():  # a pipe cannot be read again
        evaluation = result.model.evaluate(flags["valid"], encoding=flags["encoding"], normalize=False)
        perplexity = evaluation.perplexity_without_oov
        log_probability = -math.log10(perplexity) * (evaluation.tokens - evaluation.oov)
        lines += [f"valid log probability: {log_probability:f}", f"PPL net: {perplexity:f}"]
    write_lines(f"{flags['rnnlm']}.output.txt", lines)


def _train(flags: dict[str, Any]) -> None:
    from manystream.lm.rnn import rnnlm_file
    from manystream.lm.text.reading import Source

    def open_text(name: str) -> Source:
        return Source(Path(name), flags["encoding"], longest_line=math.inf, ascii_spaces=True)

    path = flags["rnnlm"]
    options = _training_options(flags)
    if rnnlm_file.recognises(path):
        _back_up_original(path)
    ignored = [f"-{name}" for name in _IGNORED_FLAGS if flags[name]]
    if ignored and flags["debug"]:
        print(f"no effect here: {' '.join(ignored)}", file=sys.stderr)
    text = open_text(flags["train"])
    valid = open_text(flags["valid"]) if flags["valid"] else None
    result = lm.train(text, path, valid=valid, verbose=flags["debug"] > 0, **options)
    _write_log(result, flags)


def _test(model: "lm.LanguageModel", flags: dict[str, Any]) -> None:
    from manystream.compat.rnnlm_scoring import OtherModel, TextScorer

    other = OtherModel(flags["lm-prob"], flags["lambda"]) if flags["lm-prob"] else None
    scorer = TextScorer(model, flags["test"], flags["encoding"], other, flags["debug"])
    if flags["nbest"]:
        scorer.score_nbest_lists()
    else:
        scorer.score_running_text(flags["dynamic"] / _USUAL_ALPHA)


def _generate(model: "lm.LanguageModel", token_count: int, rand_seed: int) -> None:
    """Print this many random tokens. A line break counts as one."""
    seed = (rand_seed % 2**32) << 20  # each batch takes the next seed, so different -rand-seeds start far apart
    tokens_left = token_count
    while tokens_left > 0:
        seed += 1
        sentence_count = min(_MAX_SAMPLED_SENTENCES, tokens_left // _TYPICAL_SENTENCE_LENGTH + 1)
        for sentence in model.sample(sentence_count, seed=seed, max_length=min(tokens_left, _MAX_SAMPLED_LENGTH)):
            tokens = [f"{word} " for word in sentence.split()] + ["\n"]
            sys.stdout.write("".join(tokens[:tokens_left]))
            tokens_left -= len(tokens)
            if tokens_left <= 0:
                return


def main(arguments: Sequence[str]) -> None:
    """Run the command. It trains, tests and generates, in that order, as far as the flags ask for each."""
    parser = _parser()
    flags = vars(parser.parse_args(arguments))
    if flags["help"] or not arguments:
        parser.print_help()
        return
    if not flags["rnnlm"] or not (flags["train"] or flags["test"] or flags["gen"]):
        parser.error("give -rnnlm MODEL, and one of -train, -test and -gen")
    require_range("-lambda", flags["lambda"], 0, 1)
    require_range("-dynamic", flags["dynamic"], 0, 100)
    for name in ("test", "lm-prob"):
        if flags[name]:
            check_readable(flags[name])

    if flags["train"]:
        _train(flags)
    if flags["test"] or flags["gen"]:
        model = lm.LanguageModel.load(
            flags["rnnlm"], device=flags["device"], threads=flags["threads"], encoding=flags["encoding"]
        )
        if flags["test"]:
            _test(model, flags)
        _generate(model, flags["gen"], flags["rand-seed"])
