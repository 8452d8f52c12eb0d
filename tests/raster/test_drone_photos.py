import io
import math

import numpy as np
import pytest
import shapely
from PIL import ExifTags, Image
from pyproj import Geod, Transformer
from scipy.spatial.transform import Rotation

import forage
from forage.errors import LabelError
from forage.geo.crs import drawn_in_pixels
from forage.raster.reader import open_picture
from tests.mapping.rules import colour_model
from tests.raster.scenes import scene

WIDTH, HEIGHT = 560, 420
PHOTO = Image.fromarray(scene(HEIGHT, WIDTH).transpose(1, 2, 0))
LONGITUDE, LATITUDE = -71.75, -33.5
FOCAL_PX = 24 / math.hypot(36, 24) * math.hypot(WIDTH, HEIGHT)


def take(path, image=PHOTO, *, orientation=1, exif_changes=None, gps=True, thumbnail=False, **xmp_changes):
    """A photo as a drone tags it, from 8 m, far from the middle of its UTM zone."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    tags = {"DateTimeOriginal": "2024:11:03 23:30:00", "FocalLengthIn35mmFilm": 24}
    tags |= {"ExifImageWidth": WIDTH, "ExifImageHeight": HEIGHT, **(exif_changes or {})}
    exif[ExifTags.IFD.Exif] = {ExifTags.Base[name]: value for name, value in tags.items()}
    if gps:
        exif[ExifTags.IFD.GPSInfo] = {1: "S", 2: (33.0, 30.0, 0.0), 3: "W", 4: (71.0, 45.0, 0.0)}
    embedded = io.BytesIO()
    if thumbnail:
        PHOTO.resize((160, 120)).save(embedded, "JPEG")
    image.save(embedded_in := io.BytesIO(), "JPEG", exif=exif.tobytes() + embedded.getvalue())
    properties = {"RelativeAltitude": "+8.00", "GimbalPitchDegree": -90, "GimbalYawDegree": 30, **xmp_changes}
    attributes = " ".join(f'drone-dji:{name}="{value}"' for name, value in properties.items())
    xmp = f"http://ns.adobe.com/xap/1.0/\0<x:xmpmeta><rdf:Description {attributes}/></x:xmpmeta>".encode()
    data = embedded_in.getvalue()
    after_exif = data.index(b"\xff\xdb", data.index(b"Exif") + len(exif.tobytes()) + embedded.tell())
    path.write_bytes(data[:after_exif] + b"\xff\xe1" + (len(xmp) + 2).to_bytes(2) + xmp + data[after_exif:])
    return path


def seen_at(column, row, yaw=30, pitch=-90, roll=0):
    """Metres east and north of the drone at which a pinhole camera's ray meets level land."""
    ray = Rotation.from_euler("ZYX", [yaw, pitch, roll], degrees=True).apply(
        [FOCAL_PX, column - WIDTH / 2, row - HEIGHT / 2]
    )
    north, east, down = ray
    return 8 * east / down, 8 * north / down


def placed_at(grid, column, row):
    place = Transformer.from_crs(grid.crs, 4326, always_xy=True).transform(*grid.transform @ (column, row))
    azimuth, _, distance = Geod(ellps="WGS84").inv(LONGITUDE, LATITUDE, *place)
    return distance * math.sin(math.radians(azimuth)), distance * math.cos(math.radians(azimuth))


@pytest.mark.parametrize(("yaw", "roll"), [(0, 0), (30, 0), (-135, 0), (30, 180), (100, 5)])
def test_each_pixel_lies_where_the_camera_saw_it(tmp_path, yaw, roll):
    picture = open_picture(take(tmp_path / "a.jpg", GimbalYawDegree=yaw, GimbalRollDegree=roll))
    assert (picture.date, picture.grid.camera_height_m) == ("2024-11-03", 8)
    for corner in ((0, 0), (WIDTH, 0), (100, HEIGHT)):
        assert placed_at(picture.grid, *corner) == pytest.approx(seen_at(*corner, yaw, roll=roll), abs=0.01)


def test_a_slight_tilt_is_allowed_for(tmp_path):
    grid = open_picture(take(tmp_path / "a.jpg", GimbalPitchDegree=-81)).grid
    corners = [seen_at(*each, pitch=-81) for each in ((0, 0), (WIDTH, 0), (WIDTH, HEIGHT), (0, HEIGHT))]
    assert grid.pixel_area_m2 * WIDTH * HEIGHT == pytest.approx(shapely.Polygon(corners).area, rel=1e-3)
    centre = WIDTH / 2, HEIGHT / 2
    assert placed_at(grid, *centre) == pytest.approx(seen_at(*centre, pitch=-81), abs=0.01)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_turning_a_photo_upright_moves_no_pixel_on_the_map(tmp_path, orientation):
    stored = open_picture(take(tmp_path / "a.jpg"))
    turned = open_picture(take(tmp_path / "b.jpg", orientation=orientation))
    rows, columns = np.mgrid[5:400:37, 7:400:41].reshape(2, -1)
    x, y = np.array(~stored.grid.transform @ turned.grid.transform @ (columns + 0.5, rows + 0.5), int)
    np.testing.assert_array_equal(turned.read().rgb[:, rows, columns], stored.read().rgb[:, y, x])
    assert turned.orientation == orientation


@pytest.mark.parametrize(
    "edit", [{"thumbnail": True}, {"exif_changes": {"ExifImageWidth": 280, "ExifImageHeight": 210}}]
)
def test_a_resized_photo_covers_the_same_land(tmp_path, edit):
    calibration = {"CalibratedFocalLength": FOCAL_PX, "CalibratedOpticalCenterX": WIDTH / 2}
    grid = open_picture(take(tmp_path / "a.jpg", PHOTO.reduce(2), **edit, **calibration)).grid
    assert placed_at(grid, 280, 210) == pytest.approx(seen_at(WIDTH, HEIGHT), abs=0.01)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"GimbalPitchDegree": -60}, "30 degrees away from straight down"),
        ({"GimbalPitchDegree": ""}, "where the camera pointed"),
        ({"RelativeAltitude": "-3.0"}, "height above take-off"),
        ({"gps": False}, "no GPS position"),
        ({"image": PHOTO.crop((0, 0, 300, 300))}, "cropped or turned"),
        ({"image": PHOTO.rotate(90, expand=True)}, "cropped or turned"),
        ({"image": PHOTO.crop((0, 0, 280, 210)), "thumbnail": True}, "resized and not cropped"),
        ({"image": PHOTO.reduce(2)}, "resized and not cropped"),
        ({"exif_changes": {"DigitalZoomRatio": 2.0}}, "digital zoom"),
        ({"exif_changes": {"FocalLengthIn35mmFilm": 0}}, "no focal length"),
    ],
)
def test_a_photo_whose_scale_is_in_doubt_keeps_only_its_date(tmp_path, caplog, changes, cause):
    picture = open_picture(take(tmp_path / "a.jpg", **changes))
    assert (picture.grid.gsd_m, picture.grid.crs, picture.date) == (None, None, "2024-11-03")
    assert cause in caplog.text
    assert open_picture(tmp_path / "a.jpg", gsd_cm=2).grid.gsd_m == pytest.approx(0.02)


def test_a_stray_byte_in_the_xmp_costs_nothing(tmp_path):
    path = take(tmp_path / "a.jpg", CameraSerialNumber="????")
    path.write_bytes(path.read_bytes().replace(b'"????"', b'"\xfe\xfe\xfe\xfe"'))
    assert open_picture(path).grid.is_approximate


def test_a_stated_pixel_size_outranks_the_height(tmp_path):
    grid = open_picture(take(tmp_path / "a.jpg"), gsd_cm=3).grid
    assert grid.gsd_m == pytest.approx(0.03)
    assert placed_at(grid, WIDTH / 2, HEIGHT / 2) == pytest.approx((0, 0), abs=0.01)


def test_labels_are_in_pixels_as_on_a_plain_photo(tmp_path):
    grid = open_picture(take(tmp_path / "a.jpg")).grid

    def drawn(x, y, crs=None):
        return drawn_in_pixels(shapely.points([[x, y]]), crs, grid, file="a", picture="b", error=LabelError)[
            0
        ]

    assert drawn(10, -20) == drawn(10, 20) == shapely.Point(10, 20)
    with pytest.raises(LabelError, match="only to within metres"):
        drawn(LONGITUDE, LATITUDE, 4326)


def test_its_map_is_placed_and_dated_and_known_to_be_approximate(tmp_path):
    photo = take(tmp_path / "a.jpg")
    found = forage.open_map(forage.map(photo, colour_model(), tmp_path / "maps").path)
    assert found.grid == open_picture(photo).grid
    assert (found.date, found.grid.is_approximate) == ("2024-11-03", True)
    assert forage.map(photo, colour_model(), tmp_path / "other", date="2024-11-04").date == "2024-11-04"


def test_real_photos(shared):
    for name in ("DJI_0018.JPG", "DJI_0022.JPG"):
        picture = open_picture(shared / "data/drone" / name)
        # The maker gives a sensor 6.17 mm wide behind a lens of 3.61 mm.
        expected_m = picture.grid.camera_height_m * 6.17 / 3.61 / 4000
        assert picture.grid.gsd_m == pytest.approx(expected_m, rel=0.02)
        assert (picture.date, picture.grid.crs.to_epsg()) == ("2016-06-23", 32615)
