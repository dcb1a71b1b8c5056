"""Find a recogniser's files, in a folder or on the Hugging Face hub. Only data is fetched: no code and no pickles."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from manystream.runtime.errors import InputError, ManystreamError

_REMEDY = "give a Whisper or CTC model with safetensors weights, by its folder or its name on the Hugging Face hub"
_FILES = ["*.json", "*.txt", "*.model", "model.safetensors", "model-*-of-*.safetensors"]
_SIGNS_OF_A_WHOLE_MODEL = "config.json", "model.safetensors", "preprocessor_config.json", "vocab.json"


@contextmanager
def loading(name: str) -> Iterator[None]:
    """The hub, the tokenizer and the weights each have their own kinds of error."""
    try:
        yield
    except (ManystreamError, MemoryError):
        raise
    except Exception as error:
        detail = f"no entry {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise InputError(f"{name}: cannot be loaded ({detail:.100}); {_REMEDY}") from None


def folder_of(name: str, shows_progress: bool = False) -> Path:
    """A model that was fetched before is used as it is, with no request."""
    if os.path.isdir(name):
        return Path(name)
    from huggingface_hub import hf_hub_download, snapshot_download, try_to_load_from_cache
    from huggingface_hub.utils import tqdm

    found = [try_to_load_from_cache(name, file) for file in _SIGNS_OF_A_WHOLE_MODEL]
    if all(isinstance(path, str) for path in found):
        return Path(found[0]).parent
    recogniser_config(Path(hf_hub_download(name, "config.json")).parent)  # before the weights are fetched

    class Bar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": None if shows_progress else True})

    return Path(snapshot_download(name, allow_patterns=_FILES, ignore_patterns=["*/*"], tqdm_class=Bar))


def recogniser_config(folder: Path) -> dict[str, Any]:
    config = settings_in(folder, "config.json")
    if "model_type" not in config:
        raise ValueError("it has no config.json as Transformers writes it")
    kinds = config.get("architectures") or ["ForCTC"]
    if config["model_type"] != "whisper" and not kinds[0].endswith("ForCTC"):
        raise ValueError(f"it is a {kinds[0]}")
    return config


def settings_in(folder: Path, name: str) -> dict[str, Any]:
    """Return the content of a JSON file, or nothing if the model has no such file."""
    path = folder / name
    return json.loads(path.read_text("utf-8-sig")) if path.exists() else {}
