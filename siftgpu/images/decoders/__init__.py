"""One function for each file format, from an open file and a `Request` to a `Raster`.

Pillow reads the headers, through its format classes, because `PIL.Image.open` obeys a size limit
that belongs to the host program. It decodes only AVIF: it would drop the low byte of 16-bit colour,
copy the pixels under the GIL, and accept cut files if the host program has told it to.
"""
