"""`manystream rnnlm`: rnnlm's flags, mapped to ours."""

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

_ALPHA = 0.1  # rnnlm's usual rate, which stands for our own
_SHORTEST_WINDOW = 8
_NO_NEW_WORDS = 3  # the least --max-vocab; a model never loses words
_FLAGS: dict[str, tuple[Any, Any, str]] = {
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
_IGNORED: dict[str, type] = dict.fromkeys(
    ["beta", "min-improvement", "gradient-cutoff", "anti-kasparek", "compression"], float
)
_IGNORED |= {"compress": int, "kmean": int, "binary": bool, "old-classes": bool}


def _parser() -> Parser:
    parser = Parser(prog="manystream rnnlm", add_help=False, allow_abbrev=False)
    parser.add_argument("-help", "--help", action="store_true", help="show this")
    ignored = {name: (kind, None, "accepted, and has no effect") for name, kind in _IGNORED.items()}
    for name, (kind, default, meaning) in (_FLAGS | ignored).items():
        how: Any = {"action": "store_true"} if kind is bool else {"type": kind, "metavar": "X" if kind is str else "N"}
        parser.add_argument(f"-{name}", dest=name, default=default, help=meaning, **how)
    return parser


def _train(flags: dict[str, Any]) -> None:
    from manystream.lm.rnn import rnnlm_file
    from manystream.lm.text.reading import Source

    path, is_new = flags["rnnlm"], not Path(flags["rnnlm"]).exists()
    options: dict[str, Any] = {
        "bptt": max(_SHORTEST_WINDOW, flags["bptt"] + flags["bptt-block"]),
        "epochs": 1 if flags["one-iter"] else flags["max-iter"],
        "learning_rate": None if flags["alpha"] is None else flags["alpha"] / _ALPHA,
        "seed": flags["rand-seed"] % 2**32,
        "resume": Path(f"{path}.checkpoint").exists() or None,
    } | {name: flags[name] for name in ("threads", "device", "encoding")}
    if is_new:
        context = "independent" if flags["independent"] else "carry"
        options |= {"cell": "elman", "unit": "word", "normalize": False, "context": context}
        options["direct"] = flags["direct"]
        options |= {"direct_order": flags["direct-order"], "hidden": flags["hidden"], "classes": flags["class"]}
    else:  # as in rnnlm, the model's own shape wins over the flags, and no word is added
        options |= {"init": path, "normalize": False, "max_vocab": _NO_NEW_WORDS}
        if rnnlm_file.recognises(path):
            if Path(original := f"{path}.rnnlm").exists() and not filecmp.cmp(path, original, shallow=False):
                raise OutputError(f"{original}: exists, and the original of {path} would be kept there; move it away")
            with replacing(original, NETWORK, like=path) as copy:
                shutil.copyfile(path, copy)
            print(f"{path} will be in manystream's format; the original is now {path}.rnnlm", file=sys.stderr)
    if flags["debug"] and (unused := [f"-{name}" for name in _IGNORED if flags[name]]):
        print(f"no effect here: {' '.join(unused)}", file=sys.stderr)
    text = Source(Path(flags["train"]), flags["encoding"], math.inf, ascii_spaces=True)
    valid = Source(Path(flags["valid"]), flags["encoding"], math.inf, ascii_spaces=True) if flags["valid"] else None
    result = lm.train(text, path, valid=valid, verbose=flags["debug"] > 0, **options)
    log = ["", f"iter: {math.ceil(result.epochs) - 1}"]
    if flags["valid"] and Path(flags["valid"]).is_file():
        found = result.model.evaluate(flags["valid"], encoding=flags["encoding"], normalize=False)
        total = -math.log10(found.perplexity_without_oov) * (found.tokens - found.oov)
        log += [f"valid log probability: {total:f}", f"PPL net: {found.perplexity_without_oov:f}"]
    write_lines(f"{path}.output.txt", log)


def _generate(model: "lm.LanguageModel", words: int, seed: int) -> None:
    while words > 0:
        seed += 1
        for sentence in model.sample(min(1000, words // 10 + 1), seed=seed, max_length=min(words, 1000)):
            if words > 0:
                tokens = [*(f"{word} " for word in sentence.split()), "\n"][:words]
                sys.stdout.write("".join(tokens))
                words -= len(tokens)


def main(arguments: Sequence[str]) -> None:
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
        from manystream.compat import rnnlm_scoring

        model = lm.LanguageModel.load(
            flags["rnnlm"], **{name: flags[name] for name in ("device", "threads", "encoding")}
        )
        if flags["test"]:
            other = rnnlm_scoring.OtherModel(flags["lm-prob"], flags["lambda"]) if flags["lm-prob"] else None
            text = rnnlm_scoring.Test(model, flags["test"], flags["encoding"], other, flags["debug"])
            if flags["nbest"]:
                text.lists()
            else:
                text.running(flags["dynamic"] / _ALPHA)
        _generate(model, flags["gen"], flags["rand-seed"] % 2**32 << 20)
