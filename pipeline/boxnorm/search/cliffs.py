"""Where a spectrum falls steeply. A rank cap there keeps the noise out, so that the components
above it can be shrunk less."""

import numpy as np

from boxnorm.norms.theta import Vector

CLIFF = 1.3  # the least ratio of a singular value to the next


def ranks_at_cliffs(spectrum: Vector, most: int, beyond: float = 0.0) -> list[int]:
    """Up to `most` ranks, the steepest cliff's first. `beyond` follows the last singular value."""
    heights = np.append(spectrum, beyond) + 0.15 * spectrum[:2].min()
    drops = heights[:-1] / heights[1:]
    return [int(cliff) + 1 for cliff in np.argsort(-drops)[:most] if drops[cliff] > CLIFF]
