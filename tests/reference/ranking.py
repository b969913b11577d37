"""How likely a keypoint is to match, for the presets' cap."""

import numpy as np

from .detection import derivatives
from .orientation import smoothed_votes
from .patches import gaussian, gradients, level_for


def matchability(space, config, xy, scale, response):
    step = round(config.levels * np.log2(scale / config.tuning.base_sigma))
    octave = int(np.clip((step - 1) // config.levels - config.first_octave, 0, len(space) - 1))
    number, (height, width) = octave + config.first_octave, space[octave].shape[1:]
    x, y = np.clip(np.rint(xy / 2.0**number), 1, (width - 2, height - 2)).astype(int)
    level = np.clip(step - number * config.levels, 1, config.levels)
    around = space[octave][level - 1 : level + 3, y - 1 : y + 2, x - 1 : x + 2].astype(float)
    curvature = derivatives(np.diff(around, axis=0), np.ones(3, int))[1][1:, 1:]
    edginess = np.trace(curvature) ** 2 / abs(np.linalg.det(curvature))

    # The mean gradient for each sigma, times the area of the window in the kernel's samples.
    window = config.tuning.orientation_window
    places, slopes = gradients(level_for(space, config, scale), xy, scale * np.eye(2), 3 * window)
    mean = np.average(np.hypot(*slopes.T), weights=gaussian(places, window))
    slope = mean / 2.0**number * 2 * np.pi * 3**2 * window / 1.5
    votes = smoothed_votes(level_for(space, config, scale), xy, scale, config.tuning)
    agreement = votes.max() / votes.sum()
    room = min(*xy, *(np.array((width - 1, height - 1)) * 2.0**number - xy)) / scale
    inside = np.clip(room / config.tuning.score_margin, 0.1, 1)
    return response * scale**1.25 * (agreement / (slope + 0.6)) ** 0.75 / edginess**0.25 * inside
