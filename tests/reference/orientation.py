"""Dominant gradient directions (Lowe 2004, section 5)."""

import numpy as np

from .patches import direction_shares, gaussian, gradients

BINS = 36


def smoothed_votes(level, xy, scale, tuning):
    places, slopes = gradients(level, xy, scale * np.eye(2), 3 * tuning.orientation_window)
    votes = gaussian(places, tuning.orientation_window) @ direction_shares(slopes, BINS)
    for stride in (1, tuning.orientation_stride):
        taps = enumerate((1, 3, 6, 7, 6, 3, 1), -3)
        votes = sum(weight * np.roll(votes, k * stride) for k, weight in taps) / 27
    return votes


def orientations(level, xy, scale, tuning, least=0.8):
    """The peaks' angles, strongest first."""
    votes = smoothed_votes(level, xy, scale, tuning)
    before, after = np.roll(votes, 1), np.roll(votes, -1)
    peaks = np.flatnonzero((votes > before) & (votes > after) & (votes > least * votes.max()))
    peaks = peaks[np.argsort(-votes[peaks])]
    shift = 0.5 * (before - after)[peaks] / (before + after - 2 * votes)[peaks]
    return (peaks + shift) % BINS * 2 * np.pi / BINS
