"""Draw the manual's pictures from the folder of `forage demo`: ``python docs/images/draw_demo.py DIR``."""

import sys
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image
from rasterio.windows import Window

import forage
from forage.figures import error_maps as overlay
from forage.figures.previews import paint, with_legend
from forage.raster.reader import open_picture

SHOWN = Window(300, 300, 780, 900)

folder = Path(sys.argv[1])
species = forage.open_map(folder / "maps")
codes = species.read(SHOWN)
verdicts = forage.open_map(folder / "comparison/meadow.overlay.all-species.tif").read(SHOWN)
photo = np.dstack(open_picture(species.source).read(SHOWN).rgb)

mapped = paint(codes, species.colours)
gutter = np.full((SHOWN.height, 14, 3), 255, np.uint8)
panels = Image.fromarray(np.hstack([photo, gutter, mapped, gutter, overlay.blended(photo, verdicts)]))
png = with_legend(
    np.asarray(panels.resize((panels.width * 2 // 3, panels.height * 2 // 3))),
    "The synthetic meadow of forage demo: the mosaic, its species map, and the map against the labels",
    [
        *zip(species.classes[1:], species.colours[1:], strict=True),
        *overlay.legend(verdicts, overlay.MAP_WORDING, True),
    ],
    gsd_m=species.grid.gsd_m * 3 / 2,
)
Image.open(BytesIO(png)).save(Path(__file__).with_name("demo.jpg"), quality=85)
Image.open(species.files.preview).save(Path(__file__).with_name("preview.jpg"), quality=80)
