import numpy as np
import pytest
from rasterio.windows import Window

import forage
from forage.models.predict import predict_window
from forage.raster.reader import open_picture
from tests.mapping.rules import ColourRule, colour_model

WINDOWS = [Window(0, 0, 560, 420), Window(133, 97, 201, 150), Window(559, 419, 1, 1), Window(239, 1, 2, 419)]


@pytest.mark.parametrize("gsd_m", [None, 0.0061, 0.02, 0.033])
def test_a_window_is_predicted_as_the_map_has_it(mosaic, gsd_m):
    mapped = forage.map(mosaic(), colour_model(gsd_m=gsd_m))
    picture = open_picture("ortho.tif")
    for window in WINDOWS:
        found = predict_window(ColourRule(), picture, window, gsd_m=gsd_m)
        np.testing.assert_array_equal(found.species, mapped.read(window))
        assert found.cell_grid == mapped.probability.grid
        for name, values in found.layers.items():
            np.testing.assert_array_equal(values, mapped.layer(name).read(found.cells))


@pytest.mark.parametrize("gsd_m", [None, 0.033])
def test_each_pixel_gets_the_value_of_the_cell_that_it_lies_in(mosaic, gsd_m):
    picture = open_picture(mosaic())
    whole = predict_window(ColourRule(), picture, gsd_m=gsd_m)
    found = predict_window(ColourRule(), picture, WINDOWS[1], gsd_m=gsd_m)
    rows, columns = np.mgrid[WINDOWS[1].toslices()] + 0.5
    across, down = ~whole.cell_grid.transform @ picture.grid.transform @ (columns, rows)
    expected = whole.unfamiliarity[down.astype(int), across.astype(int)]
    np.testing.assert_array_equal(found.per_pixel(found.unfamiliarity), expected)


def test_a_window_outside_the_picture_is_refused(mosaic):
    with pytest.raises(ValueError, match="not inside"):
        predict_window(ColourRule(), open_picture(mosaic()), Window(500, 0, 100, 100))


def test_a_map_holds_whatever_layers_its_predictor_names(mosaic):
    class WithGreenness(ColourRule):
        def predict(self, rgb, valid, core=None):
            found = super().predict(rgb, valid, core)
            found.layers["greenness"] = 2 * found.layers["unfamiliarity"]
            return found

    mosaic("in/ortho.tif")
    model = colour_model(WithGreenness())
    (mapped,) = forage.map("in", model, "in")
    np.testing.assert_array_equal(mapped.layer("greenness").read(), 2 * mapped.unfamiliarity.read())
    assert [outcome.status for outcome in forage.map("in", model, "in").outcomes] == ["up to date"]
    mapped.layer("greenness").path.unlink()
    assert [outcome.status for outcome in forage.map("in", model, "in").outcomes] == ["mapped"]
