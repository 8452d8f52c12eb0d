"""Where things are: pixel grids, coordinates, polygons and zonal statistics."""
