"""Any raster as 8-bit RGB with validity and ground size, and safe writes."""
