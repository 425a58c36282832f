"""The flow of ScribbleSegmentation, with direct solves and none of the library's code."""

import numpy as np
import torch
from scipy import linalg, ndimage, sparse, special
from scipy.sparse.linalg import spsolve
from scipy.spatial.distance import cdist

from tests.reference_contour import clipped, screened


def pairs(size):
    """Both ends of each pair of neighbours, and the axis along which they lie."""
    index = np.arange(np.prod(size)).reshape(size)
    ends = [(np.delete(index, -1, a).ravel(), np.delete(index, 0, a).ravel()) for a in axes(size)]
    axis = np.concatenate([np.full(len(i), a) for a, (i, _) in enumerate(ends)])
    return *map(np.concatenate, zip(*ends, strict=True)), axis


def axes(size):
    return range(len(size))


def rows(values):
    """From [C, *size] to [pixels, C]."""
    return values.reshape(len(values), -1).T


def differences(values):
    i, j, _ = pairs(values.shape[1:])
    return rows(values)[i] - rows(values)[j]


def pyramid(size, spacing, smallest):
    """Each copy's size and spacing, and which of its axes are halved next."""
    size, spacing = np.array(size), np.array(spacing, float)
    while True:
        spacing = spacing / (spacing[size > 1].min() if size.max() > 1 else 1)
        halve = (size > 1) & (spacing < 1.5)
        yield tuple(size), spacing, halve
        if size.prod() <= smallest:
            return
        size, spacing = np.where(halve, (size + 1) // 2, size), spacing * (1 + halve)


def copies(values, levels):
    out = [values]
    for size, _, halve in levels[:-1]:
        for axis in np.flatnonzero(halve):
            first = np.arange(0, size[axis], 2)
            second = np.minimum(first + 1, size[axis] - 1)
            values = (values.take(first, axis + 1) + values.take(second, axis + 1)) / 2
        out.append(values)
    return out


def enlarge(values, size, halve):
    places = [(np.arange(n) - 0.5 * h) / (1 + h) for n, h in zip(size, halve, strict=True)]
    places = np.meshgrid(*places, indexing="ij")
    return np.stack([ndimage.map_coordinates(v, places, order=1, mode="nearest") for v in values])


def rank(x):
    return np.linalg.matrix_rank(x - x.mean(0), 1e-5**0.5 * linalg.norm(x - x.mean(0), 2))


def features(image, levels):
    image = clipped(image).numpy()
    image = (image.T - rows(image).mean(0)).T
    small = copies(image, levels)[-1]
    mixing = np.diag(1 / rows(small).std(0))
    mixing = mixing @ linalg.svd(rows(small) @ mixing, full_matrices=False)[2][:8].T
    steps = differences(small) @ mixing
    ridge = 0.002 * (rank(rows(small) / rows(small).std(0)) / 3) ** 2 * linalg.norm(steps, 2) ** 2
    mixing = mixing @ linalg.inv(linalg.sqrtm(steps.T @ steps + ridge * np.eye(steps.shape[1])))
    mixed = copies(np.tensordot(mixing.T, image, 1), levels)
    return [level / np.sqrt((differences(level) ** 2).sum(1).mean()) for level in mixed]


def weights(features, spacing):
    i, j, axis = pairs(features.shape[1:])
    w = ((1 + (differences(features) ** 2).sum(1) / 0.75) ** -3 + 1e-5) / spacing[axis] ** 2
    upper = sparse.csr_array((w, (i, j)), shape=(features[0].size,) * 2)
    return upper + upper.T


def palette(x):
    """The colours, and the mean squared distance to them."""
    if len(x) > 4096:
        x = x[(np.arange(4096) * np.sqrt(2) % 1 * len(x)).astype(int)]
    chosen = [0]
    while len(chosen) < min(64, len(x)):
        chosen.append(cdist(x, x[chosen]).min(1).argmax())
    colors = x[chosen]
    for _ in range(4):
        nearest = cdist(x, colors).argmin(1)
        for p in np.unique(nearest):
            colors[p] = x[nearest == p].mean(0)
    return colors, ((x - colors[nearest]) ** 2).sum(1).mean()


def color_likelihood(features, marks):
    for axis in range(1, features.ndim):
        features = ndimage.convolve1d(features, [0.25, 0.5, 0.25], axis, mode="nearest")
    x = rows(features) / np.sqrt(rows(features).var(0).sum())
    colors, error = palette(x)
    blend = special.softmax(-cdist(colors, colors, "sqeuclidean") / (2 * error + 0.03), 1)
    shared = blend[cdist(x, colors).argmin(1)]
    histograms = np.stack([shared[mask].mean(0) for mask in rows(marks).T > 0])
    sqdist = cdist(histograms @ colors, colors, "sqeuclidean")
    variance = (histograms * sqdist).sum(1, keepdims=True) + 0.02
    tail = variance**-0.25 / (1 + sqdist / variance)
    likelihood = histograms / shared.mean(0) + 0.1 * tail / tail.mean(0)
    likelihood *= special.softmax(-0.05 * rank(x) ** 2 * sqdist, 0)
    return (likelihood @ shared.T).reshape(marks.shape)


def solve(w, scores, free, target, pull):
    """Σ_j w_ij (f_i − f_j) + a (f_i − t_i) = 0 at the free pixels."""
    f, free, pull = rows(scores).copy(), free.ravel(), pull + 1e-5
    matrix = (sparse.diags_array(w.sum(1) + pull) - w).tocsr()[free]
    known = pull * rows(target)[free] - matrix[:, ~free] @ f[~free]
    f[free] = spsolve(matrix[:, free].tocsc(), known).reshape(known.shape)
    return f.T.reshape(scores.shape)


def cut(w, scores, free):
    (i, j), labels, free = w.nonzero(), scores.argmax(0).ravel(), free.ravel()
    across = free[i] & free[j] & (labels[i] != labels[j])
    return w[i[across], j[across]].mean() if across.any() else 1


def impose(marks, scores):
    free = marks.sum(0) == 0
    return np.where(free, scores, marks / (marks.sum(0) + free)), free


def segment(image, markers, spacing=None, appearance=1, smallest=None):
    """The scores [K, *size] for an image [C, *size], with no wide blank and no stroke on one."""
    size, markers = markers.shape, markers.numpy()
    image = screened(image, 2, np.array(spacing or [1] * len(size)), marked=True)
    marks = np.stack([markers == c for c in np.unique(markers[markers > 0])]).astype(float)
    smallest = smallest or {2: 100**2, 3: 35**3}[len(size)]
    levels = list(pyramid(size, spacing or [1] * len(size), smallest))
    xs, floor = features(image, levels), 0.8 / len(marks) ** 2
    parts = zip(
        levels,
        xs,
        copies(marks, levels),
        [min(appearance, 1) * np.log(p) for p in copies(color_likelihood(xs[0], marks), levels)],
        strict=True,
    )
    *larger, ((_, spacing, _), x, marks, colors) = parts

    w, (even, free) = weights(x, spacing), impose(marks, 1 / len(marks))
    walk = solve(w, even, free, even, 0)
    target, pull = special.softmax(1.5 * colors + 0.75 * np.log(walk + floor), 0), 0.03 * appearance
    trial = solve(w, even, free, target, pull)
    pull *= min(1, 1.5 * (cut(w, walk, free) + 0.005) / (cut(w, trial, free) + 0.005)) ** 3
    scores = solve(w, even, free, target, pull)

    for (size, spacing, halve), x, marks, colors in reversed(larger):
        walk, (scores, free) = (
            enlarge(walk, size, halve),
            impose(marks, enlarge(scores, size, halve)),
        )
        logits = 1.5 * colors + 0.75 * np.log(walk + floor) + 2.75 * np.log(scores + floor)
        target, labels = special.softmax(logits, 0), scores.argmax(0)
        cross = ndimage.generate_binary_structure(len(size), 1)
        band = ndimage.morphological_gradient(labels, footprint=cross) > 0
        band |= (np.take_along_axis(target, labels[None], 0)[0] < 0.4) & (2 * pull > 0.003)
        free &= ndimage.binary_dilation(band, cross, iterations=2)
        scores = solve(weights(x, spacing), scores, free, target, 2 * pull)
    return torch.tensor(scores)


def scribbles(x, grid_shape, markers):
    """For the contract: from a row a pixel to a row a pixel."""
    size = grid_shape[0].tolist()
    with torch.device("cpu"):
        scores = segment(x.T.reshape(-1, *size).cpu(), markers.view(size).cpu())
    return scores.flatten(1).T.to(x.device)
