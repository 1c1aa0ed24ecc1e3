"""The corpus's kernels, and those in the same form that only a real GPU can check."""

from pathlib import Path

import corpus

FOLDERS = {
    path.stem: folder
    for folder in (corpus.FOLDER, Path(__file__).with_name("kernels"))
    for path in sorted(folder.glob("*.cu"))
}
# These add floats atomically, so their last bits depend on the order of the threads.
UNORDERED = {"column_sums"}
# These launch a library's own kernels, and so get no cut header.
WITHOUT_CUT_HEADER = {"sorted_sums"}
