"""Cut many overlapping parts out of one picture, and scale each into a small frame. It runs only on a CPU.

`reference` and `cpu` each have a function `resample(ink, seams, cutouts, out)`. `ink` is bytes of [y, x], and `seams`
is int32 [seam, y], with a column for each line. `out` is bytes of [cutout, y, x]. Each pixel of a frame gets the mean
of the area that it covers, and a frame's darkest pixel is then raised to 255.
"""

from typing import NamedTuple

from manystream.kernels import Floats, Ints


class Cutouts(NamedTuple):
    """Which pixels each cutout has, and where they go."""

    spans: Ints  # [cutout, 2]: it has the pixels from the first of these seams up to the second
    boxes: Ints  # [cutout, 4]: and which lie within this top, left, bottom and right, all inside the picture
    placements: Floats  # [cutout, 3]: the y and x of the frame's corner, and the side of its pixels, in the picture
