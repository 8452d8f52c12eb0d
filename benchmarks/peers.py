"""What forage's speed is measured against. It imports nothing of forage.

python peers.py decode MOSAIC THREADS    decode every pixel once
python peers.py texture PHOTO            print the seconds that a scikit-image GLCM loop takes
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import rasterio
from rasterio.windows import Window

WINDOW_PX, STRIDE_PX, LEVELS = 100, 20, 8
PROPERTIES = ("contrast", "dissimilarity", "homogeneity", "energy", "correlation", "entropy")


def decode(path, threads):
    def decode_share(share):
        with rasterio.open(path) as mosaic:
            for row in range(512 * share, mosaic.height, 512 * int(threads)):
                mosaic.read(window=Window(0, row, mosaic.width, 512))

    with rasterio.Env(GDAL_CACHEMAX=2**26), ThreadPoolExecutor(int(threads)) as pool:
        list(pool.map(decode_share, range(int(threads))))


def texture(path):
    import numpy as np
    from PIL import Image
    from skimage.feature import graycomatrix, graycoprops

    grey = np.array(Image.open(path).convert("L")) // (256 // LEVELS)
    started = time.perf_counter()
    for row in range(0, grey.shape[0] - WINDOW_PX + 1, STRIDE_PX):
        for col in range(0, grey.shape[1] - WINDOW_PX + 1, STRIDE_PX):
            window = grey[row : row + WINDOW_PX, col : col + WINDOW_PX]
            matrix = graycomatrix(window, [1], [0, np.pi / 2], LEVELS, symmetric=True, normed=True)
            for name in PROPERTIES:
                graycoprops(matrix, name)
    print(time.perf_counter() - started)


if __name__ == "__main__":
    {"decode": decode, "texture": texture}[sys.argv[1]](*sys.argv[2:])
