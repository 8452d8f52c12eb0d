"""Slow, obvious versions of the features, on one window's own pixels."""

import numpy as np
from scipy import ndimage
from skimage.color import rgb2hsv
from skimage.feature import graycomatrix, graycoprops

HARALICK = ("contrast", "dissimilarity", "homogeneity", "energy", "correlation", "entropy")


def grey_of(rgb):
    return np.maximum((np.tensordot([77, 150, 29], rgb.astype(int), 1) + 128) // 256, 1)


def window_features(rgb, valid, window):
    """The features of the (rows, columns) `window` of a (3, height, width) picture, by name."""
    pixels = rgb[:, *window][:, valid[window]].astype(float)
    return (
        _colour(pixels)
        | _palette(pixels)
        | _texture(grey_of(rgb)[window], valid[window])
        | _edges(rgb, valid, window)
    )


def _colour(pixels):
    hsv = rgb2hsv(pixels.T[None] / 255)[0].T
    shares = pixels / np.maximum(pixels.sum(axis=0), 1)
    means = np.vstack([pixels, shares[:2], hsv]).mean(axis=1)
    names = [
        "red",
        "green",
        "blue",
        "red_share",
        "green_share",
        "hue",
        "saturation",
        "value",
        "hue_sd",
        "saturation_sd",
        "value_sd",
    ]
    return dict(zip(names, [*means, *hsv.std(axis=1)], strict=True))


def _palette(pixels):
    red, green, blue = centres = pixels // 4 * 4 + 2
    counts = np.histogramdd(centres.T, bins=3, range=[(0, 256)] * 3)[0].ravel()
    bloom = np.maximum(red, blue) >= np.maximum(green, 170)
    totals = pixels[:, bloom].sum(axis=1) + 20
    return {
        "bloom_share": bloom.mean(),
        **{
            f"bloom_{band}_share": total / totals.sum()
            for band, total in zip(("red", "green", "blue"), totals, strict=True)
        },
        **{f"colour_bin_{index}": count / counts.sum() for index, count in enumerate(counts)},
    }


def _texture(grey, valid):
    # No data gets a ninth level, whose pairs are then cut off.
    levels = np.where(valid, grey // 32, 8).astype(np.uint8)
    matrix = graycomatrix(levels, [1], [0, np.pi / 2], levels=9, symmetric=True)[:8, :8]
    return {
        f"{name}_{direction}": graycoprops(matrix, name)[0, index]
        for name in HARALICK
        for index, direction in enumerate(("across", "down"))
    }


def _edges(rgb, valid, window):
    grey = grey_of(rgb)
    whole = ndimage.binary_erosion(valid, np.ones((3, 3)))[window]
    steepness = np.abs(ndimage.sobel(grey, 0)) + np.abs(ndimage.sobel(grey, 1))
    spread = ndimage.maximum_filter(grey, 3) - ndimage.minimum_filter(grey, 3)
    count = max(whole.sum(), 1)
    return {
        "edge_density": (steepness[window][whole] > 64).sum() / count,
        "local_range": spread[window][whole].sum() / count,
    }
