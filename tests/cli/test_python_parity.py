"""Every flag of a command is a keyword of the Python functions that do its work."""

import inspect
from typing import get_args

import pytest
import typer.main

from manystream import cluster, crf, dbn, decoding, hmm, itemsets, lm, rescoring, svm, transcription, vad
from manystream.cli.main import build_app
from manystream.cluster.options import DECLARED

# These shape what is printed, or name the file that a function takes as its path.
PRESENTATION = {"as_json", "quiet", "output", "model", "output_format"}
SEARCH_WEIGHTS = decoding.Weights
# The functions of each command, and the Python names of the flags that have others there. A name may be a method.
COMMANDS = {
    "transcribe": (
        [transcription.Transcriber, SEARCH_WEIGHTS],
        {"lm": "models", "ngram": "models", "tune": "tune", "ref": rescoring.error_rate},
    ),
    "decode": (
        [decoding.Decoder, decoding.Decoder.decode, SEARCH_WEIGHTS, lm.load],
        {"lm": "models", "ngram": "models", "text": lm.train, "tune": "tune", "ref": rescoring.error_rate},
    ),
    "lm train": ([lm.train], {"spark": cluster.train_lm}),
    "lm ngram": ([lm.estimate_ngram], {}),
    "lm sample": ([lm.load, lm.Model.sample], {"unknown": "allow_unknown"}),
    "lm export": ([lm.load, lm.LanguageModel.export_onnx], {}),
    "itemsets": ([itemsets.mine, itemsets.Itemsets.rules], {"rules": itemsets.Itemsets.rules}),
    "vad detect": ([vad.detect_files], {}),
    "vad eval": ([vad.evaluate], {}),
    "vad train": ([vad.train], {}),
    "crf train": ([crf.train], {"spark": cluster.train_crf}),
    "crf tag": ([crf.load, crf.CRFModel.tag_file], {}),
    "crf eval": ([crf.load, crf.CRFModel.evaluate], {}),
    "crf export": ([crf.load, crf.CRFModel.save], {"to": "format"}),
    "dbn train": ([dbn.train], {}),
    "dbn recognize": ([dbn.load, dbn.Recognizer.read], {}),
    "dbn eval": (
        [dbn.load, dbn.Recognizer.evaluate],
        {name: getattr(dbn.Evaluation, f"draw_{name}") for name in ("confusion", "mistakes", "filters")},
    ),
    "dbn compress": ([dbn.compress], {}),
    "hmm train": ([hmm.train], {}),
    "hmm recognize": ([transcription.recognize_words], {}),
    "hmm decode": ([hmm.load, hmm.read, hmm.GMMHMM.decode], {"posteriors": hmm.GMMHMM.predict_proba}),
    "hmm score": ([hmm.load, hmm.read], {"each": hmm.GMMHMM.score_sequences}),
    "svm train": ([svm.train], {}),
    "svm predict": ([svm.load, svm.read], {"probability": svm.Model.predict_proba}),
}


def keywords_of(function):
    names = set(vars(function)) if inspect.isclass(function) else set()
    for parameter in inspect.signature(function).parameters.values():
        unpacked = get_args(parameter.annotation) if parameter.kind == parameter.VAR_KEYWORD else ()
        names |= set(unpacked[0].__annotations__) if unpacked else {parameter.name}
    return names


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_flags_exist_in_python(name):
    command = typer.main.get_command(build_app())
    for word in name.split():
        command = command.commands[word]
    functions, other_names = COMMANDS[name]
    keywords = set().union(*map(keywords_of, functions), DECLARED if "spark" in other_names else ())
    other_names = other_names | {"model_encoding": "encoding"}
    flags = {option.name for option in command.params if option.param_type_name == "option"} - PRESENTATION
    assert {
        flag for flag in flags if not callable(other := other_names.get(flag, flag)) and other not in keywords
    } == set()
