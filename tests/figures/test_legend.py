import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from forage.classes import class_colours
from forage.figures.fonts import font_for, legible
from forage.figures.previews import scale_bar, with_legend, write_text


@given(st.integers(50, 2000), st.floats(0.001, 5))
def test_the_scale_bar_is_as_long_as_it_says(width_px, gsd_m):
    bar_px, label = scale_bar(width_px, gsd_m)
    number, unit = label.split()
    assert float(number) * {"m": 1, "cm": 0.01}[unit] / gsd_m == pytest.approx(bar_px, abs=0.51)
    assert width_px / 11 < bar_px <= width_px / 4 + 1


def test_without_a_ground_size_the_bar_counts_the_originals_pixels():
    assert scale_bar(1000, None, pixels_per_pixel=4) == (250, "1000 px")


def test_every_species_gets_a_whole_swatch_whatever_its_name():
    names = [
        "ground",
        "Salvia \u00d7 jamensis",
        "$x$\n\0",
        "long " * 200,
        *(f"species {n}" for n in range(30)),
    ]
    colours = class_colours(names)
    png = with_legend(np.zeros((9, 9, 3), np.uint8), names[3], list(zip(names, colours, strict=True)))
    page = np.array(Image.open(io.BytesIO(png)))
    assert all((page == colour).all(axis=2).sum() >= 16 * 16 for colour in colours)
    assert (page[:, -5:] == 255).all()


@pytest.mark.parametrize("pair", ["łż", "λσ", "蒲菊", "ดม", "루핀", "ሉፒ"])
def test_letters_of_any_script_are_told_apart_and_never_boxes(pair):
    pages = np.full((3, 30, 200, 3), 255, np.uint8)
    for page, text in zip(pages, [*pair, "?"], strict=True):
        write_text(page, text, 0, 0)
    assert len({page.tobytes() for page in pages}) == 3 and (pages < 255).any(axis=(1, 2, 3)).all()
    assert all(map(font_for, legible(pair)))
