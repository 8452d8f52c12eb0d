"""Counting and recoding arrays of class codes, without numpy's widening of every code to eight bytes."""

import cv2
import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.uint8]


def count_classes(codes: Codes, class_count: int) -> NDArray[np.int64]:
    """The pixels of each code below `class_count`."""
    return np.array([np.count_nonzero(codes == code) for code in range(class_count)], np.int64)


def look_up(table: Codes, codes: Codes) -> Codes:
    """``table[codes]``, for a table of 256."""
    return np.asarray(cv2.LUT(codes, table), np.uint8)
