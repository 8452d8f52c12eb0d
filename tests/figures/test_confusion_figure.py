from io import BytesIO

import numpy as np
from PIL import Image

from forage.figures.error_maps import confusion_figure


def test_names_stay_text_and_shades_follow_each_rows_shares():
    def dark_pixels(counts):
        png = confusion_figure(["ground", r"$\broken{$", "never labelled"], np.array(counts))
        red, _, blue = np.asarray(Image.open(BytesIO(png)).convert("RGB"), int).transpose(2, 0, 1)
        return np.count_nonzero((red < 20) & (blue > 90))

    one_class = dark_pixels([[10**9, 0, 0], [0, 0, 0], [0, 0, 0]])
    and_a_rare_one = dark_pixels([[10**9, 0, 0], [0, 3, 0], [0, 0, 0]])
    assert 1.9 < and_a_rare_one / one_class < 2.1
