"""Convolution as a matrix product for each row of outputs, without a copy of each patch.

One row sees a few lines of the image. A *strip* holds them as `[columns, lines, channels]`, so that
each patch is contiguous. The next row's strip starts one line further on in the same memory, so
only its last line has to be written.
"""

import numpy as np

from fedgauge.engines.cpu.compiling import allocating, helper
from fedgauge.engines.cpu.fused.records import Floats
from fedgauge.engines.cpu.layers.images import Images, clear, copy, line_of
from fedgauge.engines.cpu.layers.product import product
from fedgauge.engines.cpu.vectors import WIDTH, Pointer, address, advance

Window = tuple[int, int, int]
"""The filter's height, and the padding above and to the left."""


@helper
def whole_vectors(count: int) -> int:
    return -(-count // WIDTH) * WIDTH


@helper
def pixel_gap(units: int) -> int:
    """In a convolved row. One vector may overlap the next, which is stored later; several not."""
    return units if units < WIDTH else whole_vectors(units)


@allocating
def empty_strip(images: Images, window: Window) -> Floats:
    """With room to slide down the image, and for a vector's worth of patches past the last."""
    (_, channels, height, width), (lines, top, left) = images.shape, window
    return np.zeros(((width + 2 * left + WIDTH) * lines + height + 2 * top) * channels, np.float32)


@allocating
def side_by_side(weight: Floats, bias: Floats) -> Floats:
    """A column for each unit, in the order of a patch, with its bias last.

    A few units come again for the next pixels, as far as a vector has room.
    """
    units, channels, height, width = weight.shape
    pixels, step = max(1, WIDTH // units), height * channels
    depth, columns = (width + pixels - 1) * step, whole_vectors(units)
    filters = np.zeros((depth + 1, columns), np.float32)
    for pixel in range(pixels):
        for unit in range(units):
            filters[depth, pixel * units + unit] = bias[unit]
            for channel in range(channels):
                for down in range(height):
                    first = (pixel * step + down * channels + channel) * columns
                    into = advance(address(filters), first + pixel * units + unit)
                    copy(into, step * columns, address(weight[unit, channel, down]), 1, width)
    return filters


@helper
def slide(strip: Floats, images: Images, window: Window, image: int, row: int) -> Pointer:
    """The strip of this row of outputs. Rows must come in order."""
    (_, channels, height, width), (lines, top, left) = images.shape, window
    step = lines * channels
    for line in range(row + lines - 1 if row else 0, row + lines):
        for channel in range(channels):
            into = advance(address(strip), line * channels + channel)
            if top <= line < top + height:
                source = line_of(images, image, channel, line - top)
                clear(into, step, left)
                copy(advance(into, left * step), step, source, images.strides[3], width)
                clear(advance(into, (left + width) * step), step, left)
            else:
                clear(into, step, width + 2 * left)
    return advance(address(strip), row * channels)


@helper
def convolve_row(
    into: Pointer, patches: Pointer, step: int, filters: Floats, units: int, width: int
) -> None:
    """Up to a vector's worth of values after the row is overwritten."""
    pixels, depth, columns = max(1, WIDTH // units), len(filters) - 1, filters.shape[1]
    product(
        (into, pixels * pixel_gap(units)),
        (address(filters[depth]), 0),
        (patches, pixels * step, 1),
        (address(filters), columns),
        (-(-width // pixels), columns, depth),
    )
