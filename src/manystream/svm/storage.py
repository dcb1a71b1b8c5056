"""Load a model from a file in either format."""

from manystream.runtime.files import FilePath
from manystream.runtime.modelfile import is_model_file
from manystream.svm import libsvm_format, manystream_format
from manystream.svm.formats import start_of
from manystream.svm.model import Model


def load(path: FilePath, *, device: str = "auto", threads: int | None = None) -> Model:
    """Return the model in a file that manystream or LIBSVM wrote."""
    parameters = manystream_format.read(path) if is_model_file(start_of(path)) else libsvm_format.read(path)
    return Model(parameters, device, threads)
