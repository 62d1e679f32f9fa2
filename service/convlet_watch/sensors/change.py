"""Whether a region has changed by more than a camera's noise."""

import numpy as np

from convlet_watch.cameras.frame import Thumbnail

# In levels of 255, for the mean colour of one cell. Noise raises the limit, though only so far,
# since a change of the whole region would pass for noise too.
_LEAST_LIMIT, _MOST_LIMIT = 6, 16
_NOISE_FACTOR = 6  # times the mean difference: about five standard deviations


def has_changed(old: Thumbnail, new: Thumbnail) -> bool:
    if old.shape != new.shape:
        return True
    difference = np.abs(new - old)
    limit = min(max(_NOISE_FACTOR * float(difference.mean()), _LEAST_LIMIT), _MOST_LIMIT)
    return bool(difference.max() > limit)
