"""From samples to the two towers' log-mel features."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sr_packs.omni.settings import Spectrum
from sr_providers import Array

_FILTER_WIDTH = 6
_ROLLOFF = 0.99
_FLOOR = 1e-10
_TAPS_AT_ONCE = 2**20


def resample(channels: Array, rate: int, wanted: int) -> Array:
    """To one channel, by a Hann-windowed sinc. The filter is linear, so the channels are averaged first."""
    samples = channels.mean(axis=0, dtype=np.float32)
    if rate == wanted:
        return np.asarray(samples)
    divisor = math.gcd(rate, wanted)
    cutoff = min(rate, wanted) * _ROLLOFF / rate
    step = rate // divisor
    phases = wanted // divisor
    reach = math.ceil(_FILTER_WIDTH / cutoff)
    # Only the taps near each output are kept, so two rates with no common divisor need no huge filter.
    distances = np.arange(-reach, reach + 2) - (np.arange(phases) * step % phases / phases)[:, None]
    turns = np.clip(distances * cutoff, -_FILTER_WIDTH, _FILTER_WIDTH)
    taps = (np.sinc(turns) * np.cos(turns * np.pi / _FILTER_WIDTH / 2) ** 2 * cutoff).astype(np.float32)
    near = sliding_window_view(np.pad(samples, (reach, reach + 1)), taps.shape[1])
    outputs = np.arange(math.ceil(len(samples) * phases / step))
    parts = np.array_split(outputs, 1 + len(outputs) * taps.shape[1] // _TAPS_AT_ONCE)
    return np.concatenate([np.einsum("ij,ij->i", near[part * step // phases], taps[part % phases]) for part in parts])


def whisper_features(samples: Array, spectrum: Spectrum) -> Array:
    """[mels, frames]."""
    clipped = samples[: spectrum.n_samples]
    padded = np.pad(clipped, (0, spectrum.n_samples - len(clipped)))
    levels = _log_mel(padded, spectrum)
    return np.ascontiguousarray((np.maximum(levels, levels.max() - 8).T + 4) / 4, np.float32)


def clap_features(samples: Array, spectrum: Spectrum) -> list[Array]:
    """[frames, mels] for each window. A short clip is repeated, and a long one covered from end to end."""
    total = len(samples)
    size = spectrum.n_samples
    if total <= size:
        windows = [np.pad(np.tile(samples, size // total), (0, size % total))]
    else:
        count = math.ceil(total / size)
        starts = [index * (total - size) // (count - 1) for index in range(count)]
        windows = [samples[start : start + size] for start in starts]
    return [(10 * _log_mel(window, spectrum)).astype(np.float32) for window in windows]


def _log_mel(samples: Array, spectrum: Spectrum) -> Array:
    size = spectrum.n_fft
    padded = np.pad(samples, size // 2, "reflect")
    frames = sliding_window_view(padded, size)[:: spectrum.hop_length][: spectrum.n_frames]
    power = np.abs(np.fft.rfft(frames * np.hanning(size + 1)[:-1])) ** 2
    return np.asarray(np.log10(np.maximum(power @ np.array(spectrum.mel_filters), _FLOOR)))
