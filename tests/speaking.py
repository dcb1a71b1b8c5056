"""A made-up voice: a gliding pitch through moving formants, in syllables."""

import numpy as np
from scipy import signal

RATE = 16_000
SPANS = [(1.0, 2.2), (3.4, 4.9)]
_VOWELS = [(730, 1090, 2440), (270, 2290, 3010), (530, 1840, 2480), (570, 840, 2410), (390, 1990, 2550)]


def utterance(seconds, seed):
    random, count = np.random.default_rng(seed), round(seconds * RATE)
    pitch = np.interp(np.arange(count), np.linspace(0, count, 7), random.uniform(105, 165, 7))
    pulses = signal.lfilter([1, -1], [1, -1.9, 0.9025], np.diff(np.floor(np.cumsum(pitch) / RATE), prepend=0))
    out, syllables = np.zeros(count), max(1, round(seconds * 5))
    for part in np.array_split(np.arange(count), syllables):
        x = pulses[part]
        for formant in _VOWELS[random.integers(len(_VOWELS))]:
            x = signal.lfilter([1], [1, -2 * 0.98 * np.cos(2 * np.pi * formant / RATE), 0.98**2], x)
        out[part] = x / x.std() * (0.1 + np.hanning(len(part)) ** 0.7)
    return 0.1 * out


def encode(path, samples, codec, container, rate=RATE, video_seconds=0, times=lambda seconds: seconds, **options):
    """Write one channel with FFmpeg's encoders. `times` moves each packet, as a recorder's pauses do."""
    import av

    with av.open(str(path), "w", container, container_options=options) as output:
        sound = output.add_stream(codec, rate, layout="mono")
        packets = []
        if video_seconds:
            video = output.add_stream("mpeg4", 2, width=16, height=16)
            picture = np.zeros((16, 16, 3), np.uint8)
            for _ in range(2 * video_seconds):
                packets += video.encode(av.VideoFrame.from_ndarray(picture))
            packets += video.encode(None)
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "flt", "mono")
        frame.sample_rate, frame.pts = rate, 0
        for packet in [*sound.encode(frame), *sound.encode(None)]:
            packet.pts = packet.dts = round(times(packet.pts * packet.time_base) / packet.time_base)
            packets.append(packet)
        output.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def recording(spans=SPANS, seconds=6.0, noise=1e-3, seed=0):
    x = np.random.default_rng(seed).normal(0, noise, round(seconds * RATE))
    for number, (start, end) in enumerate(spans):
        speech = utterance(end - start, seed + number)
        x[round(start * RATE) :][: len(speech)] += speech
    return x.astype(np.float32)


WORDS = {"up": (0, 1), "down": (1, 0), "left": (3, 2)}  # the vowels of each


def word(name, seed):
    """One take of a made-up word: two vowels, at a random pitch and pace."""
    random = np.random.default_rng([seed, *WORDS[name]])
    parts = []
    for vowel in WORDS[name]:
        count = round(random.uniform(0.17, 0.25) * RATE)
        pitch = np.linspace(*random.uniform(105, 165, 2), count)
        x = signal.lfilter([1, -1], [1, -1.9, 0.9025], np.diff(np.floor(np.cumsum(pitch) / RATE), prepend=0))
        for formant in _VOWELS[vowel] * random.uniform(0.95, 1.05, 3):
            x = signal.lfilter([1], [1, -2 * 0.98 * np.cos(2 * np.pi * formant / RATE), 0.98**2], x)
        parts.append(x / x.std() * (0.1 + np.hanning(count) ** 0.7))
    return (random.uniform(0.03, 0.1) * np.concatenate(parts)).astype(np.float32)


def write_words(folder, pattern="{word}/{take}.wav", takes=5):
    import soundfile

    for name in WORDS:
        for take in range(takes):
            path = folder / pattern.format(word=name, take=take, speaker=("ann", "bob")[take % 2])
            path.parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(path, np.pad(word(name, take), 800 * take), RATE)
    return folder
