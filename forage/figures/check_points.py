"""The picture by which one pixel is judged."""

import cv2
import numpy as np

from forage.figures.legend import Image, encode_jpeg

_CLOSE_UP_PX, _ZOOM = 41, 7
SURROUNDINGS_PX = _CLOSE_UP_PX * _ZOOM
_GUTTER_PX = 6
_ARMS = ((1, 0), (-1, 0), (0, 1), (0, -1))


def check_point_jpeg(surroundings: Image) -> bytes:
    """A square of `SURROUNDINGS_PX` and a close-up, each with sights that leave the middle pixel bare."""
    middle = SURROUNDINGS_PX // 2
    near = slice(middle - _CLOSE_UP_PX // 2, middle + _CLOSE_UP_PX // 2 + 1)
    close_up = surroundings[near, near].repeat(_ZOOM, axis=0).repeat(_ZOOM, axis=1)
    panels = surroundings.copy(), close_up
    for panel in panels:
        for colour, thickness in (((0, 0, 0), 3), ((255, 255, 255), 1)):
            for across, down in _ARMS:
                start, end = (
                    (middle + across * reach, middle + down * reach) for reach in (_ZOOM, 4 * _ZOOM)
                )
                cv2.line(panel, start, end, colour, thickness)
    picture = np.hstack([panels[0], np.full((SURROUNDINGS_PX, _GUTTER_PX, 3), 255, np.uint8), panels[1]])
    return encode_jpeg(picture, 90, fine_colour=True)
