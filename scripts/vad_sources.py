"""The recordings that the built-in network learns from, which docs/vad.md credits."""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import soxr

from manystream.vad.framing import RATE


class Source(NamedTuple):
    """A Debian package, and a regular expression that finds the paths of its sounds."""

    package: str
    pattern: str


_SPOKEN_PROMPTS = r"^(?!.*(beep|tone|silence|monkeys|spy-jingle|confbridge-(join|leave))).*\.wav$"
SOURCES = {
    "speech": [
        *(Source(f"asterisk-core-sounds-{language}-wav", _SPOKEN_PROMPTS) for language in ("en", "es", "fr", "ru")),
        Source("fillets-ng-data-cs", r"\.ogg$"),
        Source("fillets-ng-data-nl", r"\.ogg$"),
        Source("festvox-ru", r"\.wav$"),
        Source("klettres-data", r"\.ogg$"),
        Source("tuxpaint-stamps-default", r"_desc(_\w+)?\.ogg$"),
    ],
    "music": [
        Source("asterisk-moh-opsound-wav", r"\.wav$"),
        Source("fillets-ng-data", r"music/.*\.ogg$"),
        Source("hyperrogue-music", r"/hr.*\.ogg$"),
        Source("singularity-music", r"\.ogg$"),
        Source("supertux-data", r"music/.*\.ogg$"),
        Source("wesnoth-1.16-music", r"^(?!.*silence).*\.ogg$"),
        Source("widelands-data", r"music/.*\.ogg$"),
    ],
    "noise": [
        Source("lincity-ng-data", r"sounds/.*\.wav$"),
        Source("sonic-pi-samples", r"\.flac$"),
        Source("supertux-data", r"sounds/.*\.(ogg|wav)$"),
        Source("wesnoth-1.16-data", r"core/sounds/.*\.(ogg|wav)$"),
        Source("widelands-data", r"sound/(?!.*tavern).*\.ogg$"),
        Source(
            "tuxpaint-stamps-default",
            r"stamps/(animals|household|hobbies|natural|vehicles|town|sports)(?!.*_desc).*\.ogg$",
        ),
    ],
    "held-out speech": [
        Source("asterisk-core-sounds-it-wav", _SPOKEN_PROMPTS),
        Source("ktuberling-data", r"\.(ogg|wav)$"),
        Source("pocketsphinx-testdata", r"\.wav$"),
    ],
    "held-out music": [Source("extremetuxracer-data", r"music/.*\.ogg$")],
}
_MAX_FILES_PER_PACKAGE = 1600
_MAX_SECONDS_PER_FILE = 45
_MAX_LOG_SPEED_CHANGE = 0.18


def unpack(package: str, work_folder: Path) -> Path:
    """Return the folder with a package's files. The first call downloads and extracts the package."""
    folder = work_folder / package
    if not folder.exists():
        work_folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["apt-get", "download", package], cwd=work_folder, check=True, capture_output=True)
        archive = next(work_folder.glob(f"{package}_*.deb"))
        subprocess.run(["dpkg-deb", "--extract", archive, folder], check=True)
    return folder


def _random_excerpt(path: Path, random: np.random.Generator) -> tuple[np.ndarray, int]:
    """Return up to `_MAX_SECONDS_PER_FILE` of a file's first channel, and its rate."""
    with soundfile.SoundFile(path) as file:
        size = _MAX_SECONDS_PER_FILE * file.samplerate
        file.seek(int(random.integers(max(1, file.frames - size))))
        return file.read(size, "float32", always_2d=True)[:, 0], file.samplerate


def files_of(source: Source, work_folder: Path) -> list[Path]:
    """Return the paths of a source's sounds."""
    files = unpack(source.package, work_folder).rglob("*")
    return sorted(path for path in files if re.search(source.pattern, str(path)) and not path.is_symlink())


def load_sounds(paths: list[Path], random: np.random.Generator) -> list[np.ndarray]:
    """Return the sounds in these files at `RATE`, with a power of about 1.

    Each is played at a random speed, which makes more voices and instruments out of the same recordings.
    """
    sounds = []
    for index in random.permutation(len(paths))[:_MAX_FILES_PER_PACKAGE]:
        samples, rate = _random_excerpt(paths[index], random)
        is_usable = len(samples) > rate / 10 and samples.std() > 1e-4
        if not is_usable:
            continue
        speed = np.exp(random.uniform(-_MAX_LOG_SPEED_CHANGE, _MAX_LOG_SPEED_CHANGE))
        played_rate = round(rate * speed, -2)
        quality = "LQ" if played_rate > 2 * RATE else "HQ"
        sounds.append(soxr.resample((samples - samples.mean()) / samples.std(), played_rate, RATE, quality))
    return sounds
