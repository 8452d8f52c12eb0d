"""What a sample shows: a picture of each check, the page of them, and the figure of its estimate."""

from collections.abc import Iterator, Mapping, Sequence

import cv2
import numpy as np
from matplotlib.figure import Figure
from rasterio.windows import Window

from forage.classes import RULES, Colour
from forage.estimation.checks import SHEET_FILE, choices_for, picture_name
from forage.estimation.design import DEFAULT_RULE, Design, Point, Square
from forage.estimation.estimator import Floats
from forage.figures.pages import render_page
from forage.figures.previews import Image, encode_jpeg
from forage.figures.style import INK, add_legend, as_png, on_paper, print_figure, short_name
from forage.mapping.species_map import NO_IMAGERY
from forage.raster.picture import Picture

_CLOSE_UP_PX = 41
_ZOOM = 7
_SURROUNDINGS_PX = _CLOSE_UP_PX * _ZOOM
_GUTTER_PX = 6
_ARMS = ((1, 0), (-1, 0), (0, 1), (0, -1))

SQUARE_MARGIN_PX = 32
_SQUARE_SHOWN_PX = 768
_OUTLINED_WHITE = (((0, 0, 0), 3), ((255, 255, 255), 1))
_JPEG_QUALITY = 90


def check_pictures(
    photo: Picture, checks: Mapping[str, Point | Square], square_px: int | None
) -> Iterator[tuple[str, bytes]]:
    """Each check's JPEG, from the top of the photo down, so that a JPEG or strips are decoded once."""
    for kind in (Point, Square):
        side = _SURROUNDINGS_PX if kind is Point else (square_px or 0) + 2 * SQUARE_MARGIN_PX
        margin = _SURROUNDINGS_PX // 2 if kind is Point else SQUARE_MARGIN_PX
        chosen = [(check.window, name) for name, check in checks.items() if isinstance(check, kind)]
        chosen.sort(key=lambda pair: pair[0].row_off)
        shown = [Window(window.col_off - margin, window.row_off - margin, side, side) for window, _ in chosen]
        excerpts = photo.excerpts([_moved_inside(window, photo) for window in shown]) if shown else []
        for (window, name), around, excerpt in zip(chosen, shown, excerpts, strict=True):
            image = excerpt.read(around).shown(NO_IMAGERY)
            image = _with_sights(image) if kind is Point else _with_frame(image, window)
            yield name, encode_jpeg(image, _JPEG_QUALITY, fine_colour=True)


def checks_page(design: Design, pictured: Sequence[str]) -> str:
    """The page of the checks that have pictures."""
    checks = design.checks
    flights = design.flights
    return render_page(
        "check_points.html",
        title=f"Checks of {flights[0].name}" if len(flights) == 1 else f"Checks of {len(flights)} flights",
        sheet=SHEET_FILE,
        rule=RULES[design.rule or DEFAULT_RULE],
        choices=choices_for(design),
        counted=design.counted,
        points={name: picture_name(name) for name in pictured if isinstance(checks[name], Point)},
        squares={name: picture_name(name) for name in pictured if isinstance(checks[name], Square)},
    )


@as_png
def estimate_figure(
    flights: Sequence[str], panels: Mapping[tuple[str, str], Floats], colours: Mapping[str, Colour]
) -> Figure:
    """A panel for each species and measure, from (flights, 4) figures: mapped, adjusted, low and high."""
    figure = print_figure(min(0.6 + len(panels) * (0.75 + 0.22 * len(flights)), 60))
    rows = np.arange(len(flights))
    every_axes = figure.subplots(len(panels), squeeze=False)[:, 0]
    for axes, ((species, measure), figures) in zip(every_axes, panels.items(), strict=True):
        mapped, value, low, high = figures.T
        axes.barh(rows, value, 0.6, color=on_paper(colours[species]))
        spread = value - low, high - value
        axes.errorbar(value, rows, xerr=spread, fmt="none", color=INK, capsize=3, label="95% interval")
        axes.plot(mapped, rows, "o", color="white", mec=INK, label="as mapped", clip_on=False)
        axes.set_yticks(rows, [short_name(flight, 44) for flight in flights], fontsize=9)
        axes.set_title(f"{short_name(species)}: adjusted {measure}", fontsize=10)
        axes.set(xlim=(0, None), ylim=(len(flights) - 0.5, -0.5))
    add_legend(figure, *every_axes[0].get_legend_handles_labels())
    return figure


def _moved_inside(window: Window, photo: Picture) -> Window:
    """A window inside the photo that holds all of `window` that is. Those of one size keep their order."""
    width, height = min(window.width, photo.grid.width), min(window.height, photo.grid.height)
    left = min(max(window.col_off, 0), photo.grid.width - width)
    top = min(max(window.row_off, 0), photo.grid.height - height)
    return Window(left, top, width, height)


def _with_sights(surroundings: Image) -> Image:
    """A point's surroundings and a close-up, each with sights that leave the middle pixel bare."""
    middle = _SURROUNDINGS_PX // 2
    near = slice(middle - _CLOSE_UP_PX // 2, middle + _CLOSE_UP_PX // 2 + 1)
    close_up = surroundings[near, near].repeat(_ZOOM, axis=0).repeat(_ZOOM, axis=1)
    panels = surroundings.copy(), close_up
    for panel in panels:
        for colour, thickness in _OUTLINED_WHITE:
            for across, down in _ARMS:
                start, end = (
                    (middle + across * reach, middle + down * reach) for reach in (_ZOOM, 4 * _ZOOM)
                )
                cv2.line(panel, start, end, colour, thickness)
    return np.hstack([panels[0], np.full((_SURROUNDINGS_PX, _GUTTER_PX, 3), 255, np.uint8), panels[1]])


def _with_frame(surroundings: Image, square: Window) -> Image:
    """A square, enlarged, in a margin that shows where the centre of a cut bloom lies."""
    zoom = -(-_SQUARE_SHOWN_PX // len(surroundings))
    image = cv2.resize(surroundings, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)
    first = zoom * SQUARE_MARGIN_PX
    last = first + zoom * square.width, first + zoom * square.height
    for colour, thickness in _OUTLINED_WHITE:
        cv2.rectangle(image, (first - 1, first - 1), last, colour, thickness)
    return np.asarray(image, np.uint8)
