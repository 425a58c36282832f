"""The level-set step and ChanVese, written densely and without any of the library's code."""

import math
from functools import reduce
from itertools import combinations, product

import numpy as np
import torch
from scipy import interpolate, ndimage
from torch.nn.functional import pad, softplus

from tests.reference import dense


def grid(*size):
    """The edges between pixels that are one step apart."""
    pos = torch.tensor(list(product(*map(range, size))))
    return ((pos[:, None] - pos).abs().sum(2) == 1).nonzero().T.flip(0)


def heaviside(phi, eps=1):
    return (1 + 2 / math.pi * (phi / eps).atan()) / 2


def misfits(phi, x, lambda1, lambda2, eps=1):
    inside, out = heaviside(phi, eps)[:, None], []
    for weight, region in ((lambda1, inside), (lambda2, 1 - inside)):
        weight = torch.as_tensor(weight, dtype=x.dtype)
        weight = weight[:, None] if weight.dim() == 1 else weight
        mean = (weight * region * x).sum(0) / (weight * region).sum(0)
        out.append((weight * (x - mean) ** 2).sum(1))
    return out


def step(phi, x, edges, mu, lambda1, lambda2, length="delta", weight=1, **scheme):
    inside, outside = misfits(phi, x, lambda1, lambda2, scheme.get("eps", 1))
    return move(phi, outside - inside, edges, mu, length, weight, **scheme)


def move(phi, force, edges, mu, length="delta", weight=1, step_size=1, eps=1, eta=0.1):
    """Solve (φ' − φ) / Δt = G Σ_j q_ij (φ_j − φ'_i) + δ F for φ'."""
    adjacent = dense(edges, weight * phi.new_ones(edges.size(1)), len(phi))
    g = ((adjacent * (phi - phi[:, None]) ** 2).sum(1) / 2 + eta**2).sqrt()
    q = adjacent * (mu / g + (mu / g)[:, None]) / 2
    delta = eps / (math.pi * (eps**2 + phi**2))
    gate = delta if length == "delta" else g
    drive = gate * (q @ phi) + delta * force
    return (phi + step_size * drive) / (1 + step_size * gate * q.sum(1))


def energy(phi, x, edges, mu, lambda1, lambda2):
    h, adjacent = heaviside(phi), dense(edges, phi.new_ones(edges.size(1)), len(phi))
    length = ((adjacent * (h - h[:, None]) ** 2).sum(1) / 2).sqrt()
    inside, outside = misfits(phi, x, lambda1, lambda2)
    return (mu * length + inside * h + outside * (1 - h)).sum()


def chan_vese(
    x,
    grid_shape,
    num_steps=3,
    mu=0.3,
    lambda1=1,
    lambda2=1,
    geodesic=False,
    window=None,
    num_regions=2,
    spacing=None,
):
    size = grid_shape[0].tolist()
    spacing = np.ones(len(size)) if spacing is None else np.divide(spacing, min(spacing))
    image = clipped(screened(x.T.reshape(-1, *size), num_regions, spacing))
    image, noise, labels = survey(image, window, num_regions, spacing)
    mu = mu * (1 + 3 * noise + 3 * noise**2)
    mu = mu / edge_strength(image, noise, spacing) if geodesic else mu
    x, edges = image.flatten(1).T, grid(*size) if num_steps else torch.zeros(2, 0).long()
    places = torch.tensor(list(product(*map(range, size)))) * torch.tensor(spacing)
    weight = 1 / (places[edges[0]] - places[edges[1]]).square().sum(1)
    scheme = {"weight": weight, "step_size": 3 * math.pi / 1e-4, "eps": 1e-4, "eta": 0.2}
    if num_regions > 2:
        phi = 2 * torch.eye(num_regions, dtype=x.dtype)[labels.flatten()] - 1
        return compete(phi, x, edges, mu, num_steps, scheme)
    phi = torch.where(enclosed(labels > 0), 1, -1).flatten().to(x.dtype)
    for _ in range(num_steps):
        phi = step(phi, x, edges, mu, lambda1, lambda2, **scheme).clamp(-1, 1)
    return phi


def compete(phi, x, edges, mu, num_steps, scheme):
    """The steps of φ `[N, K]`, and then its columns from dark to bright."""
    regions = range(phi.size(1))
    for number in range(num_steps):
        if number % 5 == 0:
            members = phi.argmax(1) == torch.tensor(regions)[:, None]
            means = members.to(x.dtype) @ x / members.sum(1, keepdim=True).clamp(min=1)
        misfit = (x[:, None] - means).square().sum(2) * members.any(1)
        force = 2 * (((1 + phi) / 2 * misfit).sum(1, keepdim=True) - misfit)
        phi = torch.stack([move(phi[:, k], force[:, k], edges, mu, **scheme) for k in regions], 1)
        phi = phi.where(members.any(1), -math.inf)
        ordered = (1 + phi).sort(descending=True).values
        shift = ((ordered.cumsum(1) - 2) / (1 + torch.tensor(regions))).amax(1, keepdim=True)
        phi = (phi - shift).clamp(min=-1)
    greys = torch.stack([x[phi.argmax(1) == k].mean() for k in regions])
    return phi[:, greys.argsort(stable=True)]  # An empty region has NaN, which comes last.


def survey(image, window, num_regions, spacing):
    """The image and its noise in units of the contrast, and the labels to start from."""
    cells = window and Cells.of(image.shape[1:], window, spacing)
    image = detail = image - cells.plane(image) if window else image
    noise, gain = noise_level(grey_level(image)), 1
    labels = partition(image, num_regions, spacing)
    for _ in range(4 if window else 0):
        colours, contrast = palette(image, labels)
        painted = colours[labels].movedim(-1, 0) / contrast
        own = painted - cells.plane(painted)
        sums = [(own * detail).sum(0).flatten(), own.square().sum(0).flatten()]
        gain = (cells.enlarge @ cells.gain(*sums, torch.ones_like(sums[0])).log()).exp()
        image = detail / gain.view(labels.shape) + cells.plane(painted)
        labels = partition(image, num_regions, spacing)
    contrast = palette(image, labels)[1]
    return image / contrast, noise / gain / contrast, labels


def palette(image, labels):
    colours = torch.stack([image[:, labels == k].mean(1) for k in labels.unique()])
    return colours, min((torch.dist(*pair) for pair in combinations(colours, 2)), default=1)


def partition(image, num_regions, spacing):
    noise = noise_level(grey_level(image)).detach()
    image, labels = image.detach(), torch.zeros(image.shape[1:], dtype=torch.long)
    for label in range(1, num_regions):
        parts = [image.where(labels == k, torch.nan) for k in labels.unique()]
        splits = [threshold(grey_level(part), noise, spacing) for part in parts]
        labels[max(splits, key=lambda split: split[0])[1]] = label
    return labels


class Cells:
    """The windows of the cells of an image, and the way back to its pixels, as matrices."""

    @staticmethod
    def of(size, window, spacing):
        quarters = np.minimum(window / 4 / spacing, np.ceil(np.divide(size, 2)))
        passes = [round(2 * min(quarter, 1) ** 2) for quarter in quarters]
        return Cells(size, [max(round(quarter), 1) for quarter in quarters], passes)

    def __init__(self, size, widths, passes):
        self.size = [math.ceil(n / width) for n, width in zip(size, widths, strict=True)]
        axes = zip(*map(self.axis, size, widths, passes), strict=True)
        self.pool, self.blur, self.enlarge = (reduce(kron, parts) for parts in axes)
        pixels = torch.tensor(list(product(*map(range, size)))).double()
        self.places = (pixels + 0.5) / torch.tensor(widths)

    @staticmethod
    def axis(n, width, passes):
        pixel, cell = torch.arange(n).double(), torch.arange(math.ceil(n / width)).double()
        pool = (pixel // width == cell[:, None]).double()
        blur = ((2 - (cell - cell[:, None]).abs()).relu() / 4).matrix_power(passes)
        if len(cell) == 1:
            return pool, blur, pool.T
        lines = interpolate.make_interp_spline(cell.cpu() + 0.5, np.eye(len(cell)), k=1)
        return pool, blur, torch.tensor(lines((pixel.cpu() + 0.5) / width))

    def plane(self, image):
        """Weighted least squares in each cell's window, with each pixel at its cell's centroid."""
        places = self.pool.T @ (self.pool @ self.places / self.pool.sum(1, keepdim=True))
        ridge, fits = torch.tensor([0] + [0.01] * len(self.size), dtype=torch.float64).diag(), []
        centres = torch.tensor(list(product(*map(range, self.size)))) + 0.5
        for weight, centre in zip(self.blur @ self.pool, centres, strict=True):
            terms = torch.cat([torch.ones(len(places), 1), places - centre], 1)
            weighted = terms.T * weight / weight.sum()
            fits.append(torch.linalg.solve(weighted @ terms + ridge, weighted)[0])
        return (image.flatten(1) @ (self.enlarge @ torch.stack(fits)).T).view_as(image)

    def gain(self, *sums):
        covariance, variance, count = sums = [self.blur @ self.pool @ values for values in sums]
        prior = overall = covariance.sum() / variance.sum()
        if len(count) > 1:
            wider = Cells(self.size, [2] * len(self.size), [2] * len(self.size))
            prior = wider.enlarge @ wider.gain(*sums)
        gain = (covariance + 0.01 * count * prior) / (variance + 0.01 * count)
        return gain.maximum(0.3 * overall)


def kron(a, b):
    return (a[:, None, :, None] * b[:, None]).flatten(2).flatten(0, 1)


def screened(image, num_regions, spacing, marked=False):
    """The image without extreme values.

    It knows only narrow blanks. Wide ones are masked, and the tests compare that with cropping.
    """
    x = image.detach().flatten(1)

    def grown(low, high, gap=0):
        near = torch.maximum(low - x, x - high) <= max(gap, 2 * (high - low).max())
        return x.where(near, math.inf).amin(1, True), x.where(near, -math.inf).amax(1, True)

    def repaired(low, high, least=0):
        beyond, width, rare = torch.maximum(low - x, x - high), (high - low).max(), x.size(1) / 50
        lone = (beyond > 0) & torch.stack([is_lone(channel, 2 * width) for channel in x])
        if not marked:
            few = (beyond > 0).sum(1, keepdim=True) <= rare
            lone &= few | (x.abs() > torch.maximum(-low, high))
            axes = [axis for axis in range(1, image.dim()) if image.size(axis) > 1]
            lines = sum(lone.view_as(image).all(axis, True).expand_as(image) for axis in axes)
            lone &= (beyond > 10 * width) | (lines.flatten(1) > 0)
        far, blank = (beyond > 0).any(0), lone.any(0)
        scene, measured = clipped(x.where(~far, torch.nan).view_as(image)), (far & ~blank).sum()
        labels = partition(scene, num_regions, spacing)
        sizes = labels.flatten()[~far].bincount()
        full = num_regions == 2 or are_distinct(scene, labels, num_regions)
        steep = 1.2 if not measured and beyond[beyond > 0].min() > 100 * width else 2
        if sizes.sum() - sizes.max() <= least * sizes.sum() or measured > rare * full:
            return None
        if (measured or not marked) and not has_outline(scene, labels, steep):
            return None
        values, margin = image.flatten(1), 0 if full else 100 * width
        ends = values[:, ~far].amin(1, True) - margin, values[:, ~far].amax(1, True) + margin
        values = values.where(~far, values.clamp(*ends)).view_as(image)
        if not (full and blank.any()):
            return values
        places = ndimage.distance_transform_edt(blank.view_as(labels).cpu(), return_indices=True)[1]
        return screened(values[(..., *torch.tensor(places))], num_regions, spacing, marked)

    low, high = torch.stack([core(sampled(channel)) for channel in x]).T[..., None]
    (bottom, top), result = grown(low, high), None
    while (beyond := torch.maximum(low - x, x - high)).max() > 0:
        gap = beyond[beyond > 0].min()
        if gap > 2 * (high - low).max() > 0 and (result := repaired(low, high)) is not None:
            break
        low, high = grown(low, high, gap)
    bridged = (high - low).max() > 10 * (top - bottom).max() > 0
    results = repaired(bottom, top, 0.04) if bridged else None, result, image
    return next(result for result in results if result is not None)


def core(values):
    values, rare = values.sort().values, int(0.02 * len(values))
    bottom, top = values[rare], values[-1 - rare]
    inner = values[(bottom < values) & (values < top)]
    return (
        inner[[rare, -1 - rare]] if len(inner) > 2 * rare else min(bottom, top, key=abs).repeat(2)
    )


def is_lone(values, reach):
    distinct, index = values.unique(return_inverse=True)
    apart = pad(distinct.diff() > reach, (1, 1), value=True)
    return (apart[:-1] & apart[1:])[index]


def are_distinct(image, labels, count):
    parts = [image[:, (labels == k) & ~image[0].isnan()] for k in range(count)]
    noise = noise_level(grey_level(image))
    return all(part.numel() for part in parts) and all(
        torch.dist(a.mean(1), b.mean(1)) > 15 * noise * math.sqrt(1 / a.size(1) + 1 / b.size(1))
        for a, b in combinations(parts, 2)
    )


def has_outline(image, labels, steep):
    """NaN marks the pixels to leave out."""
    shares = torch.stack([labels == k for k in labels.unique()]).to(image.dtype) + 0 * image[0]
    while True:
        labels = shares.nan_to_num().argmax(0) + 0 * image[0]
        axes = [axis for axis, size in enumerate(labels.shape) if size > 1]
        steps = [image.diff(dim=1 + axis).norm(dim=0) for axis in axes]
        cuts = [labels.diff(dim=axis).abs() > 0 for axis in axes]
        excess = sum(
            (s[cut] - steep * s.nanmean()).sum() for s, cut in zip(steps, cuts, strict=True)
        )
        sizes = labels[~labels.isnan()].long().bincount()
        if excess > 0 and (sizes.sum() - sizes.max()) * len(axes) >= 0.8 * sum(
            map(torch.sum, cuts)
        ):
            return True
        image, shares = (torch.stack([halved(c) for c in values]) for values in (image, shares))
        if (~image[0].isnan()).sum() < 64:
            return False


def clipped(image):
    """NaN marks the pixels to leave out."""

    def ceiling(channel):
        values = sampled(channel[~channel.isnan()]).sort().values
        rank = min(2 + len(values) // 500, math.ceil(len(values) / 2))
        return torch.maximum(values[-rank], blocks(channel).amin(-1).nan_to_num(-math.inf).max())

    bounds = [(-ceiling(-channel), ceiling(channel)) for channel in image]
    if all(high <= low for low, high in bounds):
        bounds = [(c[~c.isnan()].min(), c[~c.isnan()].max()) for c in image]
    channels = [c.maximum(lo).minimum(hi) - lo for c, (lo, hi) in zip(image, bounds, strict=True)]
    return torch.stack(channels) / (max(high - low for low, high in bounds) or 1)


def grey_level(image):
    small = image.detach()
    while small[0].numel() > 8192:
        small = torch.stack([halved(channel) for channel in small])
    colours = small[:, ~small[0].isnan()].T
    axis = torch.linalg.svd(colours - colours.mean(0), full_matrices=False).Vh[0]
    return image.movedim(0, -1) @ (axis * axis.sum().sign())


def noise_level(grey):
    steps = grey.squeeze().diff()
    steps = sampled(steps[~steps.isnan()]).abs().sort().values
    return steps[(len(steps) - 1) // 2] / 0.954


def threshold(grey, noise, spacing):
    """Try each threshold at each resolution, leaving out NaN. Return its score and bright side."""
    best, bright, small, real = 0, torch.zeros_like(grey, dtype=torch.bool), grey, ~grey.isnan()
    for halvings in range(5):
        known = ~small.isnan()
        if not known.any():
            break
        levels = torch.linspace(small[known].min(), small[known].max(), 128, dtype=grey.dtype)
        rounded = levels[(small[known][:, None] - levels).abs().argmin(-1)]
        for cut in (levels[:-1] + levels[1:]) / 2:
            above = rounded > cut
            p, gap = above.double().mean(), rounded[above].mean() - rounded[~above].mean()
            sides = (small - cut).sign().nan_to_num() * known
            pairs = sum((sides.diff(dim=axis).abs() == 2).sum() for axis in range(grey.dim()))
            score = real.sum() * p * (1 - p) * gap**2 - 2 * noise**2 * pairs
            if score > best:
                best, bright = score, real & (enlarged((small - cut).nan_to_num(), grey.shape) > 0)
        small = halved(small, spacing < 1.5 * 2**halvings)
    return best, bright


def enclosed(bright):
    axes = [axis for axis, size in enumerate(bright.shape) if size >= 3]
    border = torch.cat([bright.movedim(axis, 0)[[0, -1]].flatten() for axis in axes])
    return ~bright if border.double().mean() > 0.5 else bright


def edge_strength(image, noise, spacing):
    smooth, axes = image.numpy(force=True), range(1, image.dim())
    for axis in 2 * list(axes):
        smooth = ndimage.correlate1d(smooth, [0.25, 0.5, 0.25], axis, mode="nearest")
    d = np.stack([ndimage.correlate1d(smooth, [-1, 0, 1], axis, mode="nearest") for axis in axes])
    d = np.moveaxis(d, 0, -1) / spacing
    return 1 + torch.tensor(d**2).sum((0, -1)).flatten() / (0.1 + 4 * len(image) * noise**2)


def sampled(values):
    if len(values) <= 8192:
        return values
    return values[[int(len(values) * (k * math.sqrt(2) % 1)) for k in range(8192)]]


def blocks(grey):
    """The blocks of 2 pixels a side, each along the last axis."""
    out = grey
    for axis, size in enumerate(grey.shape):
        out = out.unfold(axis, min(size, 2), 1)
    return out.flatten(grey.dim())


def halved(grey, chosen=(True, True, True)):
    for axis, size in enumerate(grey.shape):
        if chosen[axis] and size > 1:
            grey = grey.unfold(axis, 2, 2).nanmean(-1)
    return grey


def enlarged(grey, size):
    zoom = np.divide(size, grey.shape)
    values = ndimage.zoom(grey.numpy(force=True), zoom, order=1, mode="nearest", grid_mode=True)
    return torch.tensor(values)


def deep(model, x, grid_shape):
    """An untrained colour encoder gives the means."""
    size = grid_shape[0].tolist()
    out = model.encoder(x.T.reshape(1, -1, *size))[0].flatten(1)
    raw = out[1:4] if model.weights is None else model.weights[:, 0]
    weights = softplus(raw[0]), *softplus(raw[1:] - 1)
    phi, features = 2 * out[0], torch.cat([3 * x, out[4:].T.tanh()], dim=1)
    for _ in range(model.num_steps):
        phi = step(phi, features, grid(*size), *weights, step_size=0.6, eta=0.125)
    return phi
