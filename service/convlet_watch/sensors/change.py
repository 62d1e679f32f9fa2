"""Whether a region has changed by more than a camera's noise."""

import numpy as np

from convlet_watch.cameras.frame import Thumbnail

# A region has changed if any cell's mean colour differs by more than a limit, in levels of 255. The
# limit rises with the noise, but is capped, since a change of the whole region looks like noise.
_MIN_LIMIT, _MAX_LIMIT = 6, 16
_NOISE_FACTOR = 6  # times the mean difference: about five standard deviations


def has_changed(old: Thumbnail, new: Thumbnail) -> bool:
    if old.shape != new.shape:
        return True
    difference = np.abs(new - old)
    limit = min(max(_NOISE_FACTOR * float(difference.mean()), _MIN_LIMIT), _MAX_LIMIT)
    return bool(difference.max() > limit)
