"""Times numpy on gaps that are already grouped by slice, and checks the exported figures against its results."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

PERCENTS = [1, 5, 10, 25, 50, 75, 90, 95, 99]
KEYS = ["avg", "std", "min", "max", *(f"p{percent}" for percent in PERCENTS)]


def statistics(values: NDArray[Any]) -> list[float]:
    # Sorting and indexing is several times faster than np.percentile.
    ordered = np.sort(values)
    ranks = np.array(PERCENTS) / 100 * (len(ordered) - 1)
    below, above = ordered[np.floor(ranks).astype(int)], ordered[np.ceil(ranks).astype(int)]
    return [values.mean(), values.std(), ordered[0], ordered[-1], *(below + (above - below) * (ranks % 1))]


def main() -> None:
    folder = Path(sys.argv[1])
    gaps_us = np.fromfile(folder / "grouped.u32", dtype="<u4")
    ends = np.cumsum(json.loads((folder / "lengths.json").read_text()))
    exported = json.loads((folder / "timeslices.json").read_text())
    itls = [window["metrics"]["itl_ms"] for window in [exported["overall"], *exported["timeslices"]]]
    expected = [[itl[key] for key in KEYS] for itl in itls if itl["count"]]

    report: dict[str, str | float] = {"version": np.__version__}
    for dtype in ["float64", "uint32"]:
        values = gaps_us.astype(dtype)
        groups = [group for group in np.split(values, ends[:-1]) if len(group)]
        # A virtual machine's first touch of a page is dear, and no fault of numpy's.
        np.ones(2 * len(values)).sum()
        start = time.perf_counter()
        results = [statistics(group) for group in [values, *groups]]
        report[dtype] = time.perf_counter() - start
        np.testing.assert_allclose(np.array(results) / 1000, expected, rtol=1e-9)
    print(json.dumps(report))


if __name__ == "__main__":
    main()
