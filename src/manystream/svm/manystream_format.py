"""Read and write our model file. `docs/architecture.md` lists its keys."""

import numpy as np
from scipy import sparse

from manystream.runtime.files import FilePath
from manystream.runtime.modelfile import ModelFile, translate_read_errors
from manystream.svm.features import Matrix, Scaling, csr_from
from manystream.svm.gram import KernelFunction
from manystream.svm.parameters import Parameters
from manystream.svm.validation import validated

VERSIONS = {"svm": 1}
_CSR_ARRAYS = ("data", "indices", "indptr")


def _csr_arrays(name: str, matrix: Matrix) -> dict[str, np.ndarray]:
    csr = sparse.csr_array(matrix)
    return {f"{name}.{part}": getattr(csr, part) for part in _CSR_ARRAYS}


def _pop_csr(arrays: dict[str, np.ndarray], name: str, width: int) -> Matrix:
    values, ids, starts = (arrays.pop(f"{name}.{part}") for part in _CSR_ARRAYS)
    if ids.dtype.kind != "i" or starts.dtype.kind != "i" or starts[-1] != len(values):
        raise ValueError(f"the indexes of its {name} are damaged")
    return csr_from(values.astype(float), ids, starts, width)


def write(parameters: Parameters, path: FilePath) -> None:
    """Write a model file."""
    arrays = {"counts": parameters.counts, "intercepts": parameters.intercepts}
    arrays |= _csr_arrays("vectors", parameters.vectors)
    arrays |= _csr_arrays("weights", parameters.weights)
    if parameters.sigmoids is not None:
        arrays["sigmoids"] = parameters.sigmoids
    if parameters.scaling is not None:
        arrays |= {f"scaling.{name}": array for name, array in parameters.scaling._asdict().items()}
    header = {
        "kernel": parameters.kernel._asdict(),
        "classes": parameters.classes.tolist(),
        "features": parameters.features,
        "width": parameters.vectors.shape[1],
        "precision": parameters.precision,
        "source": parameters.layout,
        "scaled": parameters.scaling is not None,
    }
    ModelFile("svm", VERSIONS["svm"], header, arrays).save(path)


def read(path: FilePath) -> Parameters:
    """Return the validated contents of a model file."""
    file = ModelFile.load(path, VERSIONS)
    with translate_read_errors(path):
        header = file.header
        arrays = dict(file.arrays)
        vectors = _pop_csr(arrays, "vectors", header["width"])
        parameters = Parameters(
            kernel=KernelFunction(**header["kernel"]),
            classes=np.array(header["classes"]),
            counts=arrays.pop("counts"),
            vectors=vectors,
            weights=_pop_csr(arrays, "weights", vectors.shape[0]),
            intercepts=arrays.pop("intercepts"),
            sigmoids=arrays.pop("sigmoids", None),
            features=header["features"],
            precision=header["precision"],
            layout=header["source"],
        )
        if arrays or header.get("scaled"):  # only the scaling's arrays may be left
            parameters.scaling = Scaling(*(arrays[f"scaling.{name}"] for name in Scaling._fields))
        return validated(parameters)
