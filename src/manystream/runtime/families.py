"""Tell from a file's first bytes which family of model it holds, in our format or another program's."""

import codecs
import re

NETWORK = "recurrent language model"
NGRAM = "n-gram model"
CRF = "CRF model"
DBN = "DBN model"
HMM = "HMM"
SVM = "SVM model"
VAD = "voice detector"
ONNX = "ONNX model"

SIGNATURE_BYTES = 1 << 16  # so many first bytes are enough for `family_of`
MODEL_START_BYTES = 9  # and so many for `is_model_file`

# Our files name their kind at the start of the header, in JSON that is a string within JSON.
_OUR_KIND = re.compile(rb'\\"kind\\": ?\\"([\w-]+)\\"')
# A checkpoint's kind starts with that of its model.
_FAMILY_OF_PREFIX = {
    "language-model": NETWORK,
    "ngram": NGRAM,
    "crf": CRF,
    "dbn": DBN,
    "hmm": HMM,
    "svm": SVM,
    "vad": VAD,
}
# How the files of other programs start.
_FOREIGN_PATTERNS = {
    NETWORK: rb"version: \d+\s+file format: ",  # RNNLM
    CRF: rb"lCRF|d\0{7}|version: \d+\s+cost-factor: |#mdl#",  # CRFsuite, CRF++ in binary and in text, Wapiti
    SVM: rb"svm_type \w+\s+kernel_type ",  # LIBSVM
    ONNX: rb"\x08[\x01-\x1f]\x12",
    NGRAM: rb'(?is)mmap lm |# tokenizer: \{"|(.*\n)?\\data\\\s+ngram\s',  # ARPA
}


def is_model_file(start: bytes) -> bool:
    """Return whether a file's first bytes are those of safetensors: a 64-bit length, then JSON."""
    return start[4:MODEL_START_BYTES] == b"\0\0\0\0{"


def kind_in(start: bytes) -> str | None:
    """Return the kind that one of our model files names in its first bytes, or None for any other file."""
    match = _OUR_KIND.search(start) if is_model_file(start) else None
    return match[1].decode() if match else None


def family_of_kind(kind: str) -> str:
    """Return the family of a kind of model file. An unknown kind is a family by itself."""
    for prefix, family in _FAMILY_OF_PREFIX.items():
        if kind.startswith(prefix):
            return family
    return kind


def family_of(start: bytes) -> str | None:
    """Return the family of the model in a file that starts with these bytes, or None if it holds no model."""
    if is_model_file(start):
        return family_of_kind(kind_in(start) or "safetensors file")
    start = start.removeprefix(codecs.BOM_UTF8)
    for family, pattern in _FOREIGN_PATTERNS.items():
        if re.match(pattern, start):
            return family
    return None
