"""Extrema of the difference of Gaussians (Lowe 2004, sections 3.1 and 4)."""

from itertools import combinations, product

import numpy as np


def extrema(dog):
    """Level, y and x of the samples above or below all 26 neighbours. Ties go to the later."""
    depth, height, width = (n - 2 for n in dog.shape)
    around = [
        dog[s : s + depth, y : y + height, x : x + width] for s, y, x in product(range(3), repeat=3)
    ]
    earlier, centre, later = around[:13], around[13], around[14:]
    highest = (centre >= np.max(earlier, 0)) & (centre > np.max(later, 0))
    lowest = (centre <= np.min(earlier, 0)) & (centre < np.min(later, 0))
    return np.argwhere(highest | lowest) + 1


def derivatives(dog, at):
    def value(step):
        return dog[tuple(at + step)]

    axes = np.eye(3, dtype=int)
    gradient = np.array([(value(a) - value(-a)) / 2 for a in axes])
    hessian = np.diag([value(a) + value(-a) - 2 * value(0) for a in axes])
    for (i, a), (j, b) in combinations(enumerate(axes), 2):
        mixed = (value(a + b) + value(-a - b) - value(a - b) - value(b - a)) / 4
        hessian[i, j] = hessian[j, i] = mixed
    return gradient, hessian


def fit_peak(dog, at):
    """Equation 3. As in COLMAP, the fit moves within its level while the peak is over 0.6 away."""
    for moves_left in range(4, -1, -1):
        gradient, hessian = derivatives(dog, at)
        offset = -np.linalg.solve(hessian, gradient)
        step = (np.sign(offset) * (np.abs(offset) > 0.6) * (0, 1, 1)).astype(int)
        if not moves_left or not step.any():
            break
        at = np.clip(at + step, 1, np.array(dog.shape) - 2)
    return at, offset


def yields(dog, start, at, offset):
    """Whether the fit ended beside a higher peak, or the next octave sees the blob a level up."""
    polarity, (level, y, x) = np.sign(dog[tuple(start)]), at
    around = polarity * dog[level - 1 : level + 2, y - 1 : y + 2, x - 1 : x + 2]
    if around.max() > abs(dog[tuple(start)]):
        return True
    row, column = ((at + offset)[1:] // 2).astype(int)
    here, above = polarity * dog[-2:, ::2, ::2][:, row : row + 2, column : column + 2]
    return level == len(dog) - 2 and above.max() > here.max()


def keypoints(space, config):
    """Rows of x, y, sigma and the signed response, in image pixels."""
    rows, ratio = [], config.edge_threshold
    for octave, gaussians in enumerate(space, config.first_octave):
        dog = np.diff(gaussians.astype(float), axis=0)
        threshold = np.full(dog.shape, config.peak_threshold)
        if config.darkness_adaptivity:
            threshold *= np.minimum(2 * gaussians[:-1] + 0.1, 1)
        for start in extrema(dog):
            if abs(dog[tuple(start)]) < 0.8 * threshold[tuple(start)]:
                continue
            at, offset = fit_peak(dog, start) if config.subpixel else (start, np.zeros(3))
            gradient, hessian = derivatives(dog, at)
            response = dog[tuple(at)] + gradient @ offset / 2
            spatial, place = hessian[1:, 1:], at + offset
            if (
                abs(response) > threshold[tuple(at)]
                and np.trace(spatial) ** 2 < (ratio + 1) ** 2 / ratio * np.linalg.det(spatial)
                and np.abs(offset).max() < 1.5
                and (place >= 0).all()
                and (place[1:] <= np.array(dog.shape[1:]) - 1).all()
                and not (config.tuning.one_per_blob and yields(dog, start, at, offset))
            ):
                sigma = config.tuning.base_sigma * 2 ** (place[0] / config.levels)
                rows.append([*np.multiply((place[2], place[1], sigma), 2.0**octave), response])
    return np.array(rows).reshape(-1, 4)
