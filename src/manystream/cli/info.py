"""The command `manystream info`, which describes a model file of any family."""

from typing import Annotated, Any

import typer

from manystream import lm
from manystream.cli import crf, dbn, hmm, svm, vad
from manystream.cli.shared import Json, Model, ModelEncoding, report

_DESCRIBE_BY_KIND = {
    "dbn": dbn.describe,
    "dbn-checkpoint": dbn.describe,
    "dbn-table": dbn.describe_table_classifier,
    "hmm": hmm.describe,
    "hmm-words": hmm.describe_words,
    "svm": svm.describe,
    "vad": vad.describe,
}
_RNNLM_FORMAT_VERSION = 10  # the only one that is read


def info(
    model: Model,
    top: Annotated[
        int, typer.Option(help="For a CRF, list this many of the largest weights.", min=0, metavar="N")
    ] = 10,
    model_encoding: ModelEncoding = "utf-8",
    as_json: Json = False,
) -> None:
    """Describe a model file, a checkpoint or an ARPA file."""
    from manystream.crf.loading import recognises as is_crf
    from manystream.runtime.modelfile import kind_if_ours
    from manystream.svm.formats import is_libsvm

    kind = kind_if_ours(model)
    if kind in _DESCRIBE_BY_KIND:
        _DESCRIBE_BY_KIND[kind](model, as_json)
    elif is_libsvm(model):
        svm.describe(model, as_json)
    elif is_crf(model):
        crf.describe(model, model_encoding, top, as_json)
    else:
        report(_language_model_facts(model, model_encoding), as_json)


def _language_model_facts(path: str, encoding: str) -> dict[str, Any]:
    from manystream.lm.loading import is_recurrent

    return _network_facts(path, encoding) if is_recurrent(path) else _ngram_or_mixture_facts(path, encoding)


def _ngram_or_mixture_facts(path: str, encoding: str) -> dict[str, Any]:
    from manystream.lm.loading import VERSIONS
    from manystream.lm.ngram import kenlm_file
    from manystream.runtime.modelfile import ModelFile, kind_if_ours, verify

    facts: dict[str, Any] = {"kind": "kenlm" if kenlm_file.recognises(path) else "arpa"}
    if kind_if_ours(path):
        verify(path)  # loading only maps such a file into memory, and would not notice damage
        file = ModelFile.load(path, VERSIONS, arrays=False)
        facts = {"kind": file.kind, "format_version": file.version}
    model = lm.load(path, device="cpu", encoding=encoding)
    if isinstance(model, lm.Mixture):
        facts["models"] = [repr(part).strip("<>") for part in model.models]
        facts["weights"] = model.weights
    if isinstance(model, lm.NgramModel):
        counts = list(model.counts)
        facts["order"] = len(counts)
        facts["ngrams"] = counts
    return facts | {"unit": model.tokenizer.unit, "text": model.tokenizer.describe()}


def _network_facts(path: str, encoding: str) -> dict[str, Any]:
    from manystream.lm.rnn import rnnlm_file
    from manystream.lm.rnn.storage import VERSIONS, StoredModel
    from manystream.runtime.modelfile import ModelFile, translate_read_errors

    facts: dict[str, Any]
    if rnnlm_file.recognises(path):
        stored = StoredModel.load(path, encoding)
        facts = {"kind": "rnnlm", "format_version": _RNNLM_FORMAT_VERSION}
    else:
        with translate_read_errors(path):
            file = ModelFile.load(path, VERSIONS)
            stored = StoredModel.from_file(file)
        facts = {"kind": file.kind, "format_version": file.version}

    config = stored.config
    facts |= config.options
    if config.cell_type.activation is None:
        facts.pop("activation", None)
    if not config.direct:
        facts.pop("direct_order", None)
    facts["text"] = stored.tokenizer.describe()
    facts["vocabulary"] = len(stored.vocabulary)
    facts["parameters"] = sum(array.size for array in stored.weights.values())
    if config.output == "class":
        facts["classes"] = stored.vocabulary.class_count
    return facts | stored.summary
