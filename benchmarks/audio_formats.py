"""Decode many formats beside the FFmpeg program, which also writes them: whole, piped, joined and damaged."""

import subprocess
import tarfile
from pathlib import Path

import numpy as np

from manystream import InputError
from manystream.runtime.audio import read_audio

from common import find_peer, parser, save

VIDEO = "-f lavfi -i testsrc=duration=14:size=64x48:rate=25"
FORMATS = {  # FFmpeg's flags
    "WAV, 16 bits": "-f wav",
    "WAV, 24 bits, 6 channels": "-c:a pcm_s24le -ac 6 -ar 96000 -f wav",
    "WAV, floats": "-c:a pcm_f32le -f wav",
    "WAV, μ-law": "-c:a pcm_mulaw -ar 8000 -f wav",
    "WAV, ADPCM": "-c:a adpcm_ima_wav -f wav",
    "RF64": "-rf64 always -f wav",
    "Wave64": "-f w64",
    "AIFF": "-f aiff",
    "AU": "-f au",
    "CAF": "-f caf",
    "FLAC": "-ac 2 -ar 44100 -f flac",
    "WavPack": "-f wv",
    "Ogg Vorbis": "-ac 2 -ar 44100 -f ogg",
    "Ogg Opus": "-f opus",
    "Ogg FLAC": "-f oga",
    "MP3, variable rate": "-q:a 4 -f mp3",
    "MP3, constant rate": "-ac 2 -ar 44100 -write_id3v1 1 -metadata title=talk -f mp3",
    "MP2": "-f mp2",
    "AAC": "-f adts",
    "M4A, AAC": "-ac 2 -ar 44100 -f ipod",
    "M4A, ALAC": "-c:a alac -f ipod",
    "AC-3": "-ac 6 -ar 48000 -f ac3",
    "WMA": "-f asf",
    "WebM, Opus": "-ar 48000 -f webm",
    "MP4 video, AAC": f"{VIDEO} -movflags faststart -f mp4",
    "MP4 video, in fragments": f"{VIDEO} -g 50 -movflags frag_keyframe+empty_moov -f mp4",
    "MOV video, PCM": f"{VIDEO} -c:a pcm_s16le -movflags faststart -f mov",
    "Matroska video, Vorbis": f"{VIDEO} -f matroska",
    "AVI video, MP3": f"{VIDEO} -ar 44100 -f avi",
    "FLV video, AAC": f"{VIDEO} -c:a aac -ar 44100 -f flv",
    "MPEG-TS video, AAC": f"{VIDEO} -c:a aac -ar 48000 -f mpegts",
    "MPEG-PS video, MP2": f"{VIDEO} -ar 48000 -f mpeg",
}


def run_ffmpeg(*arguments: object) -> bytes:
    """Return what FFmpeg writes to standard output."""
    return subprocess.run(["ffmpeg", "-v", "quiet", "-y", *map(str, arguments)], capture_output=True).stdout


def compare_with_ffmpeg(path: Path) -> dict[str, str]:
    """Return the largest difference in a sample, and by how much the lengths differ."""
    ours, rate = read_audio(path)
    theirs = np.frombuffer(run_ffmpeg("-i", path, "-f", "f32le", "-"), "<f4").reshape(-1, ours.shape[1])
    length = min(len(ours), len(theirs))
    return {
        "largest difference": f"{np.abs(ours[:length] - theirs[:length]).max():.0e}".replace("0e+00", "0"),
        "ms longer": f"{1000 * (len(ours) - len(theirs)) / rate:.0f}",
    }


def share_read(content: bytes, seconds: float, path: Path) -> str:
    """Write a file, and return the length that we read from it as a percentage of `seconds`."""
    path.write_bytes(content)
    try:
        samples, rate = read_audio(path)
    except InputError:
        return "refused"
    return f"{len(samples) / rate / seconds:.0%}"


def measure_format(source: Path, flags: str, path: Path) -> dict[str, str]:
    """Encode a recording into `path`, and return a table's columns for it."""
    run_ffmpeg("-i", source, *flags.split(), path)
    whole = path.read_bytes()
    row = compare_with_ffmpeg(path)
    samples, rate = read_audio(path)
    seconds = len(samples) / rate
    piped = run_ffmpeg("-i", source, *flags.split(), "-")
    half = len(whole) // 2
    tenth = len(whole) // 10
    row["from a pipe"] = share_read(piped, seconds, path) if len(piped) > half else ""  # some cannot be written to one
    row["two joined"] = share_read(whole + whole, 2 * seconds, path)
    row["first half"] = share_read(whole[:half], seconds, path)
    row["a tenth zeroed"] = share_read(whole[:half] + bytes(tenth) + whole[half + tenth :], seconds, path)
    return row


def main() -> None:
    options = parser(__doc__).parse_args()
    if not find_peer("ffmpeg"):
        return
    with tarfile.open(options.data / "vad/testset.tar.xz") as archive:
        archive.extractall(options.work / "vad", filter="data")
    source = min((options.work / "vad").rglob("*.wav"))
    encoded = options.work / "encoded"
    rows = [{"format": name} | measure_format(source, flags, encoded) for name, flags in FORMATS.items()]
    save("audio_formats", rows, peers={"ffmpeg": run_ffmpeg("-version").decode().split()[2]})


if __name__ == "__main__":
    main()
