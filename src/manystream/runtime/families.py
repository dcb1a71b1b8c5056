"""Tell from a file's first bytes which family of model it holds, in our format or another program's."""

import re

NETWORK, NGRAM, CRF, DBN = "recurrent language model", "n-gram model", "CRF model", "DBN model"
HMM, SVM, VAD, ONNX = "HMM", "SVM model", "voice detector", "ONNX model"
BYTES_TO_TELL = 1 << 16

# Ours name their kind at the start of the header, in JSON within JSON. A checkpoint's kind extends its model's.
_OUR_KIND = re.compile(rb'\\"kind\\": ?\\"([\w-]+)\\"')
_OURS = {"language-model": NETWORK, "ngram": NGRAM, "crf": CRF, "dbn": DBN, "hmm": HMM, "svm": SVM, "vad": VAD}
_OTHERS = {
    NETWORK: rb"version: \d+\s+file format: ",
    CRF: rb"lCRF|d\0{7}|version: \d+\s+cost-factor: |#mdl#",
    SVM: rb"svm_type \w+\s+kernel_type ",
    ONNX: rb"\x08[\x01-\x1f]\x12",
    NGRAM: rb'(?is)mmap lm |# tokenizer: \{"|(.*\n)?\\data\\\s+ngram\s',
}


def is_model_file(start: bytes) -> bool:
    """Whether a file's first bytes are those of safetensors: a 64-bit length, then JSON."""
    return start[4:9] == b"\0\0\0\0{"


def kind_in(start: bytes) -> str | None:
    """Return the kind of one of our own files."""
    match = _OUR_KIND.search(start) if is_model_file(start) else None
    return match[1].decode() if match else None


def family_of_kind(kind: str) -> str:
    return next((family for prefix, family in _OURS.items() if kind.startswith(prefix)), kind)


def family_of(start: bytes) -> str | None:
    if is_model_file(start):
        return family_of_kind(kind_in(start) or "safetensors file")
    start = start.removeprefix("\ufeff".encode())
    return next((family for family, pattern in _OTHERS.items() if re.match(pattern, start)), None)
