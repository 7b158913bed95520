"""Find the keys nearest to a query, among any number of them."""

import faiss
import numpy as np
from numpy.typing import NDArray

_EXACT_UP_TO = 20_000
_PROBED_SHARE = 1 / 16


class Index:
    """Over unit vectors. Past some thousands, only the cells near the query are searched."""

    def __init__(self, keys: NDArray[np.float32]) -> None:
        count, width = keys.shape
        self._index: faiss.Index = faiss.IndexFlatIP(width)
        if count > _EXACT_UP_TO:
            cells = faiss.IndexIVFFlat(self._index, width, round(count**0.5), faiss.METRIC_INNER_PRODUCT)
            cells.cp.max_points_per_centroid, cells.nprobe = 64, round(_PROBED_SHARE * cells.nlist)
            cells.train(keys)
            self._index = cells
        self._index.add(keys)

    def nearest(self, query: NDArray[np.float32], count: int) -> list[tuple[int, float]]:
        """Each key's number and its cosine, the nearest first."""
        cosines, numbers = self._index.search(query[None], count)
        return [
            (int(number), float(cosine)) for number, cosine in zip(numbers[0], cosines[0], strict=True) if number >= 0
        ]
