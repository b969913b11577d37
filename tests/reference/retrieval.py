"""The binary selective match kernel of Tolias et al. (ICCV 2013), with bursts weighed down."""

import numpy as np


def signature(descriptors, words, axes):
    residuals = descriptors[:, None].astype(int) - words
    labels = (residuals**2).sum(axis=2).argmin(axis=1)
    whitened = residuals[np.arange(len(labels)), labels] @ axes.T
    return labels, np.packbits(whitened > 0, axis=1, bitorder="little")


def similarities(signatures, word_count):
    votes = np.zeros((len(signatures),) * 2, int)
    for word in range(word_count):
        groups = [codes[words == word][:8] for words, codes in signatures]
        counts = np.array([len(group) for group in groups])
        images, signs = np.arange(len(groups)).repeat(counts), np.unpackbits(np.vstack(groups), 1)
        leads = ((signs - 0.5) @ (signs - 0.5).T * 2).astype(int)  # 64 less the Hamming distance
        shares = np.rint(16 / np.sqrt(counts[images])).astype(int)
        each = np.where(leads >= 12, leads**3, 0) * np.outer(shares, shares) // 256
        np.add.at(votes, (images[:, None], images), each)
    weights = np.float32([max(len(words), 1) ** -0.5 for words, _ in signatures])
    return votes.astype(np.float32) * np.outer(weights, weights)
