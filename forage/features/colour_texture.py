"""Sums over each cell's pixels. Every kernel here returns (channels, rows, columns) of float32.

Sums are kept per column of pixels while a row of cells is read, because that vectorises, and are
gathered into cells once at its end. With a `row_step` above 1, only some of a cell's rows are read.
"""

import numpy as np
from numpy.typing import NDArray

from forage.jit import Scalar, kernel

GREY_LEVELS = 8
PAIR_KINDS = GREY_LEVELS * (GREY_LEVELS + 1) // 2
"""Unordered pairs of grey levels. The pair ``low <= high`` is number ``high * (high + 1) // 2 + low``."""
EDGE_STEP = 16
"""A pixel is on an edge if its two Sobel gradients add up to more than at a step of this many grey values."""
COLOUR_CHANNELS = 16

_SPAN = 384  # Columns summed at a time: their running sums fit the first-level cache.
_ONE: Scalar = np.float32(1)
_ZERO: Scalar = np.float32(0)


@kernel
def _empty_cells(channels: int, shape: tuple[int, int], stride: int) -> NDArray:
    return np.zeros((channels, -(-shape[0] // stride), -(-shape[1] // stride)), np.float32)


@kernel
def _gather(columns: NDArray, left: int, count: int, stride: int, cells: NDArray) -> None:
    """Add the running sums of `count` columns, the first of them `left`, to their row of cells."""
    for cell in range(left // stride, (left + count - 1) // stride + 1):
        cells[cell] += _total(columns, max(cell * stride - left, 0), min((cell + 1) * stride - left, count))


@kernel
def _total(values: NDArray, start: int, stop: int) -> Scalar:
    total = _ZERO
    for x in range(np.uint64(start), np.uint64(stop)):
        total += np.float32(values[x])
    return total


@kernel
def colour_sums(rgb: NDArray, evidence: NDArray, bloom_above: int, stride: int, row_step: int) -> NDArray:
    """Count; R G B; r g; H S V; their squares; and the count and R G B of bloom-coloured pixels."""
    height, width = rgb.shape[1:]
    sums = _empty_cells(COLOUR_CHANNELS, (height, width), stride)
    # One flat array at fixed offsets lets the compiler see that the channels don't overlap.
    column = np.empty(COLOUR_CHANNELS * _SPAN, np.float32)
    threshold = np.uint8(bloom_above)
    for row in range(sums.shape[1]):
        for left in range(0, width, _SPAN):
            count = min(_SPAN, width - left)
            column[:] = 0
            for y in range(row * stride, min((row + 1) * stride, height), row_step):
                reds, greens, blues = rgb[0, y, left:], rgb[1, y, left:], rgb[2, y, left:]
                odds = evidence[y + 1, left + 1 :]
                for x in range(min(count, _SPAN)):
                    seen = _ONE if odds[x] else _ZERO
                    bloom = _ONE if odds[x] > threshold else _ZERO
                    red = seen * np.float32(reds[x])
                    green = seen * np.float32(greens[x])
                    blue = seen * np.float32(blues[x])
                    hue, saturation, value = _hsv(red, green, blue)
                    per_total = _ONE / max(red + green + blue, _ONE)
                    column[x] += seen
                    column[x + _SPAN] += red
                    column[x + 2 * _SPAN] += green
                    column[x + 3 * _SPAN] += blue
                    column[x + 4 * _SPAN] += red * per_total
                    column[x + 5 * _SPAN] += green * per_total
                    column[x + 6 * _SPAN] += hue
                    column[x + 7 * _SPAN] += saturation
                    column[x + 8 * _SPAN] += value
                    column[x + 9 * _SPAN] += hue * hue
                    column[x + 10 * _SPAN] += saturation * saturation
                    column[x + 11 * _SPAN] += value * value
                    column[x + 12 * _SPAN] += bloom
                    column[x + 13 * _SPAN] += bloom * red
                    column[x + 14 * _SPAN] += bloom * green
                    column[x + 15 * _SPAN] += bloom * blue
            for channel in range(COLOUR_CHANNELS):
                _gather(column[channel * _SPAN :], left, count, stride, sums[channel, row])
    return sums


@kernel
def _hsv(red: Scalar, green: Scalar, blue: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """Each from 0 to 1. Grey has hue 0, and black has saturation 0."""
    top = max(red, green, blue)
    spread = top - min(red, green, blue)
    from_red = green - blue + (np.float32(6) * spread if green < blue else _ZERO)
    from_green = blue - red + np.float32(2) * spread
    from_blue = red - green + np.float32(4) * spread
    around = from_red if red == top else (from_green if green == top else from_blue)
    return around / max(np.float32(6) * spread, _ONE), spread / max(top, _ONE), top * np.float32(1 / 255)


@kernel
def histograms(
    grey: NDArray, colour_bin: NDArray, shape: tuple[int, int], bin_count: int, stride: int, row_step: int
) -> tuple[NDArray, NDArray]:
    """Counts of colour bins, and of the grey levels of neighbouring pixels.

    The second has four runs of ``PAIR_KINDS``: pairs with the right-hand neighbour and with the one
    below that lie inside the cell, then the same two that cross into the next cell. A window leaves
    out the crossings at its own rim, so that it counts exactly its own pairs.
    """
    height, width = shape
    colours = _empty_cells(bin_count, shape, stride)
    pairs = _empty_cells(4 * PAIR_KINDS, shape, stride)
    run = PAIR_KINDS + 1  # Slot 0 of each run takes what has no data.
    slots = 4 * run + bin_count + 1
    counts = np.empty(colours.shape[2] * slots, np.uint32)
    first_slot = np.empty(width, np.uint32)
    crossing = np.empty(width, np.uint8)
    for x in range(width):
        first_slot[x] = x // stride * slots
        crossing[x] = 2 * run if (x + 1) % stride == 0 else 0
    across, down = np.empty(width, np.uint8), np.empty(width, np.uint8)
    colour_counts = counts[4 * run :]
    for row in range(colours.shape[1]):
        counts[:] = 0
        for y in range(row * stride, min((row + 1) * stride, height), row_step):
            here, right, below, bins = (
                grey[y + 1, 1:],
                grey[y + 1, 2:],
                grey[y + 2, 1:],
                colour_bin[y + 1, 1:],
            )
            down_run = np.uint8(3 * run if (y + 1) % stride == 0 else run)
            for x in range(width):
                across[x] = crossing[x] + _pair_slot(here[x], right[x])
            for x in range(width):
                down[x] = down_run + _pair_slot(here[x], below[x])
            for x in range(width):
                first = first_slot[x]
                counts[first + across[x]] += 1
                counts[first + down[x]] += 1
                colour_counts[first + bins[x]] += 1
        for kind in range(4 * PAIR_KINDS):
            _copy_every(counts[kind + kind // PAIR_KINDS + 1 :], slots, pairs[kind, row])
        for colour in range(bin_count):
            _copy_every(colour_counts[colour + 1 :], slots, colours[colour, row])
    return colours, pairs


@kernel
def _pair_slot(first: Scalar, second: Scalar) -> Scalar:
    darker, lighter = min(first, second), max(first, second)
    high = np.uint8(lighter >> 5)
    slot = np.uint8((np.uint8(high * (high + 1)) >> 1) + np.uint8(darker >> 5) + 1)
    return slot if darker else np.uint8(0)


@kernel
def _copy_every(source: NDArray, step: int, target: NDArray) -> None:
    for index in range(len(target)):
        target[index] = np.int32(source[np.uint64(index * step)])


@kernel
def edge_sums(grey: NDArray, shape: tuple[int, int], stride: int, row_step: int) -> NDArray:
    """Over pixels whose eight neighbours all have data: their count, those on an edge, their range."""
    height, width = shape
    sums = _empty_cells(3, shape, stride)
    whole, edges, ranges = np.empty(width, np.uint16), np.empty(width, np.uint16), np.empty(width, np.uint16)
    darkest, lightest = np.empty(width + 2, np.uint8), np.empty(width + 2, np.uint8)
    smooth, rise, steep = (
        np.empty(width + 2, np.int16),
        np.empty(width + 2, np.int16),
        np.empty(width, np.uint8),
    )
    for row in range(sums.shape[1]):
        whole[:], edges[:], ranges[:] = 0, 0, 0
        for y in range(row * stride, min((row + 1) * stride, height), row_step):
            above, here, below = grey[y], grey[y + 1], grey[y + 2]
            for x in range(width + 2):
                darkest[x], lightest[x] = min(above[x], here[x], below[x]), max(above[x], here[x], below[x])
            for x in range(width + 2):
                smooth[x], rise[x] = above[x] + 2 * here[x] + below[x], below[x] - above[x]
            for x in range(width):
                across, down = (
                    np.int16(smooth[x + 2] - smooth[x]),
                    np.int16(rise[x] + 2 * rise[x + 1] + rise[x + 2]),
                )
                steepness = np.int16(max(across, np.int16(-across)) + max(down, np.int16(-down)))
                steep[x] = steepness > np.int16(4 * EDGE_STEP)
            for x in range(width):
                low = min(darkest[x], darkest[x + 1], darkest[x + 2])
                counted = np.uint8(low > 0)
                whole[x] += counted
                edges[x] += counted & steep[x]
                ranges[x] += counted * np.uint8(max(lightest[x], lightest[x + 1], lightest[x + 2]) - low)
        _gather(whole, 0, width, stride, sums[0, row])
        _gather(edges, 0, width, stride, sums[1, row])
        _gather(ranges, 0, width, stride, sums[2, row])
    return sums
