"""Mix synthetic scenes: labelled speech, in simulated rooms, over noise, music and other voices.

The order of the random draws decides the scenes, and so the built-in network's weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from scipy import fft, ndimage

from manystream.vad.clips import CLIP_FRAMES
from manystream.vad.framing import HOP, RATE

from vad_teacher import Utterance

Item = TypeVar("Item")

SCENE_SAMPLES = CLIP_FRAMES * HOP
_TIMES = np.arange(SCENE_SAMPLES, dtype=np.float32) / RATE
# Each bin of a scene's spectrum, in octaves above 1 kHz.
_OCTAVES = np.log2(np.maximum(fft.rfftfreq(SCENE_SAMPLES, 1 / RATE), 40) / 1000).astype(np.float32)

_BACKGROUND_CHANCES = {"steady": 0.22, "babble": 0.2, "music": 0.25, "noise": 0.15, "events": 0.15, "tones": 0.03}
_MEAN_PAUSE_CHANCES = {0.1: 0.45, 0.3: 0.4, 1.2: 0.15}  # by the seconds between utterances
_EARLIEST_START_FRAME = -60  # an utterance may have begun before the scene
_LATEST_START_FRAME = 70
_MARGIN_FRAMES = (6, 6, 20, 60)  # of an utterance's own pause, with its breaths, kept before and after its speech
_DECAY_60_DB = 6.9  # ln 1000
_OUTPUT_GAIN = np.float32(0.05)


def _unit_power(samples: np.ndarray) -> np.ndarray:
    return samples / (samples.std() + np.float32(1e-6))


def _filtered(samples: np.ndarray, response: np.ndarray) -> np.ndarray:
    return fft.irfft(fft.rfft(samples) * response)


def _spoken_frames(utterance: Utterance, margin: int) -> range:
    """Return the frames of the speech, and up to `margin` frames before and after it."""
    speech = np.flatnonzero(utterance.labels > 0.5)
    return range(max(0, speech[0] - margin), min(speech[-1] + 1 + margin, len(utterance.labels)))


def _with_frame_gains(samples: np.ndarray, gains_db: np.ndarray, smoothing_frames: float) -> np.ndarray:
    """Return the samples after a gain for each frame, which is smoothed so that it makes no clicks."""
    gains = 10 ** (ndimage.gaussian_filter1d(gains_db, smoothing_frames) / 20)
    return samples * ndimage.uniform_filter1d(gains.astype(np.float32).repeat(HOP), HOP)


def _paste(utterance: Utterance, frames: range, gain: np.float32, scene: Utterance, start_frame: int) -> None:
    """Copy an utterance's frames into the scene from `start_frame` on, without the part that lies outside the scene."""
    source = frames.start + max(0, -start_frame)
    target = max(start_frame, 0)
    count = max(0, min(frames.stop - source, CLIP_FRAMES - target))
    scene.samples[target * HOP : (target + count) * HOP] = (
        gain * utterance.samples[source * HOP : (source + count) * HOP]
    )
    scene.labels[target : target + count] = utterance.labels[source : source + count]


@dataclass
class SceneMixer:
    """Makes random scenes of `SCENE_SAMPLES` samples from these sounds."""

    voices: list[list[Utterance]]  # the utterances of each package
    music: list[np.ndarray]
    noises: list[np.ndarray]
    random: np.random.Generator

    def __post_init__(self) -> None:
        # The square root gives a small package more than its share.
        weights = np.sqrt([sum(len(utterance.labels) for utterance in voice) for voice in self.voices])
        self._voice_chances = weights / weights.sum()
        noise_weights = np.sqrt([len(noise) for noise in self.noises])
        self._noise_chances = noise_weights / noise_weights.sum()
        self._white_noise = self.random.standard_normal(40 * SCENE_SAMPLES, np.float32)
        self._equalisers = [self._make_equaliser() for _ in range(200)]
        self._rooms = [self._make_room() for _ in range(100)]
        self._babble_talkers = [self._talk(mean_pause=0.15, gain_range_db=0).samples for _ in range(300)]

    def _pick(self, items: Sequence[Item]) -> Item:
        return items[self.random.integers(len(items))]

    def _pick_by_chance(self, chances: dict[Item, float]) -> Item:
        return self.random.choice(list(chances), p=list(chances.values()))

    def _happens(self, probability: float) -> bool:
        return self.random.random() < probability

    def _gain(self, lowest_db: float, highest_db: float) -> np.float32:
        """Return a random factor for amplitudes, which is uniform in dB."""
        return np.float32(10 ** (self.random.uniform(lowest_db, highest_db) / 20))

    def _excerpt(self, sound: np.ndarray) -> np.ndarray:
        """Return `SCENE_SAMPLES` samples from a random start. A short sound is looped."""
        if len(sound) < 2 * SCENE_SAMPLES:
            return np.resize(np.roll(sound, -self.random.integers(len(sound))), SCENE_SAMPLES)
        start = self.random.integers(len(sound) - SCENE_SAMPLES)
        return sound[start : start + SCENE_SAMPLES].copy()

    def _make_equaliser(self) -> np.ndarray:
        """Return a random frequency response, with bumps, a tilt, and sometimes a cut in the bass."""
        gains_db = np.interp(_OCTAVES, np.linspace(-4.7, 3, 9), self.random.normal(0, 4, 9))
        gains_db += self.random.normal(0, 1.5) * _OCTAVES
        has_bass_cut = self._happens(0.25)
        cutoff_octave = self.random.uniform(-3.5, -1.5)
        if has_bass_cut:
            gains_db -= 30 * np.maximum(cutoff_octave - _OCTAVES, 0)
        return (10 ** (gains_db / 20)).astype(np.float32)

    def _make_room(self) -> np.ndarray:
        """Return the frequency response of a room, which adds decaying noise to the direct sound."""
        reverberation_seconds = self.random.uniform(0.1, 0.7)
        decay = np.exp(-_DECAY_60_DB * _TIMES[:RATE] / reverberation_seconds, dtype=np.float32)
        impulse_response = self._excerpt(self._white_noise)[:RATE] * decay
        impulse_response *= self._gain(-15, 2) / np.linalg.norm(impulse_response)
        impulse_response[0] = 1
        return fft.rfft(impulse_response, SCENE_SAMPLES)

    def _talk(self, mean_pause: float, gain_range_db: float) -> Utterance:
        """Return a scene of clean utterances with pauses between them. With no range of gains, it starts at once."""
        scene = Utterance(np.zeros(SCENE_SAMPLES, np.float32), np.zeros(CLIP_FRAMES, np.float32))
        frame = _EARLIEST_START_FRAME
        if gain_range_db:
            frame = int(self.random.integers(_EARLIEST_START_FRAME, _LATEST_START_FRAME))
        voice = None
        while frame < CLIP_FRAMES:
            if voice is None or self._happens(0.3):
                voice = self.voices[self.random.choice(len(self.voices), p=self._voice_chances)]
            utterance = self._pick(voice)
            gain = self._gain(-gain_range_db, gain_range_db)
            spoken_frames = _spoken_frames(utterance, self._pick(_MARGIN_FRAMES))
            if frame < 0:  # any part of a long utterance may open the scene
                frame -= int(self.random.integers(max(1, len(spoken_frames) - CLIP_FRAMES // 2)))
            _paste(utterance, spoken_frames, gain, scene, frame)
            pause_frames = int(self.random.exponential(mean_pause * RATE / HOP))
            frame += len(spoken_frames) + pause_frames
        return scene

    def _noise_burst(self) -> np.ndarray:
        """Return a click or a knock, which decays, or a longer breath, which swells and fades."""
        size = int(RATE * 10 ** self.random.uniform(-2.3, -0.3))
        envelope = np.hanning(size) if size > 2000 else np.geomspace(3, 0.03, size)
        return self._excerpt(self._white_noise)[:size] * envelope

    def _events(self) -> np.ndarray:
        """Return a few separate sounds in silence."""
        samples = np.zeros(SCENE_SAMPLES, np.float32)
        for _ in range(self.random.integers(1, 7)):
            start = self.random.integers(SCENE_SAMPLES)
            sound = self._pick(self.noises)
            if self._happens(0.3):
                sound = self._noise_burst()
            samples[start : start + len(sound)] += sound[: SCENE_SAMPLES - start] * self._gain(-12, 0)
        return samples

    def _tones(self) -> np.ndarray:
        """Return a hum or beeps: a few harmonics of one pitch, which may be switched on and off."""
        angular_frequency = np.float32(2 * np.pi * 50 * 2 ** self.random.uniform(0, 5.5))
        harmonics = range(1, self.random.integers(2, 7))
        tone = sum(self._gain(-25, 0) * np.sin(angular_frequency * harmonic * _TIMES) for harmonic in harmonics)
        switching = np.sin(_TIMES * np.float32(self.random.uniform(2, 20)))
        is_on = switching > self.random.uniform(-2, 0.5)
        return tone * is_on

    def _babble(self) -> np.ndarray:
        """Return 5 to 15 people talking at once."""
        talker_count = self.random.integers(5, 16)
        return sum(
            np.roll(self._pick(self._babble_talkers), self.random.integers(SCENE_SAMPLES)) for _ in range(talker_count)
        )

    def _steady_noise(self) -> np.ndarray:
        """Return white noise, whose level sometimes drifts."""
        log_gains = np.interp(_TIMES[::HOP], np.linspace(0, 8.2, 12), self.random.normal(0, 0.4, 12))
        if not self._happens(0.4):
            log_gains[:] = 0
        return self._excerpt(self._white_noise) * np.exp(log_gains, dtype=np.float32).repeat(HOP)

    def _plain_background(self, background: str) -> np.ndarray:
        match background:
            case "steady":
                return _unit_power(self._steady_noise())
            case "babble":
                return _unit_power(self._babble())
            case "music":
                return _unit_power(self._excerpt(self._pick(self.music)))
            case "noise":
                index = self.random.choice(len(self.noises), p=self._noise_chances)
                return _unit_power(self._excerpt(self.noises[index]))
            case "events":
                return self._events()
            case _:
                return _unit_power(self._tones())

    def _background(self, background: str) -> np.ndarray:
        """Return a background of this kind, sometimes with events added, and often through an equaliser."""
        has_events = self._happens(0.2)
        samples = self._plain_background(background)
        if has_events:
            samples = samples + self._events() * self._gain(-20, 0)
        if self._happens(0.6):
            response = self._pick(self._equalisers)
            if background == "steady":  # from white noise to brown
                response = response * np.exp2(-self.random.uniform(0, 1.2) * _OCTAVES)
            samples = _unit_power(_filtered(samples, response.astype(np.float32))) * samples.std()
        return samples

    def _foreground(self) -> Utterance:
        """Return speech with a power of 1, through an equaliser and sometimes a room."""
        samples, labels = self._talk(self._pick_by_chance(_MEAN_PAUSE_CHANCES), gain_range_db=4)
        if self._happens(0.3):  # breaths and clicks are louder close to a microphone
            is_far_from_speech = ndimage.maximum_filter1d(labels, 7) < 0.2
            samples = _with_frame_gains(samples, is_far_from_speech * self.random.uniform(3, 18), smoothing_frames=1.5)
        spectrum = fft.rfft(samples) * self._pick(self._equalisers)
        if self._happens(0.4):
            spectrum = spectrum * self._pick(self._rooms)
        samples = fft.irfft(spectrum)
        if labels.max() > 0.5:
            samples /= samples.reshape(-1, HOP)[labels > 0.5].std() + 1e-6
        return Utterance(samples, labels)

    def _compress(self, samples: np.ndarray) -> np.ndarray:
        """Return the samples with their quiet parts raised, as by a broadcaster or by automatic gain control."""
        levels_db = 10 * np.log10(np.square(samples).reshape(-1, HOP).mean(axis=1) + 1e-10)
        held_levels_db = ndimage.maximum_filter1d(levels_db, self.random.integers(3, 15))
        shortfall_db = np.minimum(levels_db.max() - held_levels_db, self.random.uniform(15, 35))
        return _with_frame_gains(samples, shortfall_db * self.random.uniform(0.3, 0.8), smoothing_frames=2)

    def _degrade(self, samples: np.ndarray) -> np.ndarray:
        """Return the samples as a recorder might give them: with hiss, compressed, band-limited, or clipped."""
        hiss = self._excerpt(self._white_noise) * self._gain(-75, -25)
        if self._happens(0.85):
            samples = samples + hiss
        if self._happens(0.25):
            samples = self._compress(samples)
        if self._happens(0.15):  # a telephone, or a low bit rate
            cutoff_khz = self.random.uniform(3.4, 7)
            samples = _filtered(samples, np.log2(cutoff_khz) > _OCTAVES)
        if self._happens(0.07):
            limit = samples.std() * self.random.uniform(0.3, 3)
            samples = np.clip(samples, -limit, limit)
        return samples

    def scene(self) -> Utterance:
        """Return a new scene. A few have no speech at all."""
        background = self._pick_by_chance(_BACKGROUND_CHANCES)
        speech, labels = self._foreground()
        if self._happens(0.01 if background == "babble" else 0.07):
            speech = np.zeros_like(speech)
            labels = np.zeros_like(labels)
        noise = self._background(background)
        is_loud = self._happens(0.55)
        noise_gain = self._gain(-12, 8) if is_loud else self._gain(-45, -12)
        samples = self._degrade(speech + noise * noise_gain)
        return Utterance((samples * _OUTPUT_GAIN).astype(np.float32), labels)
