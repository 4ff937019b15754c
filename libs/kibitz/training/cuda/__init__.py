"""Runs a game's kernels on a GPU, with numba-cuda. Only training imports this package."""

import numpy as np

# numba-cuda 0.30 looks up this alias, which NumPy 2.5 removed, before it compiles anything.
vars(np).setdefault("row_stack", np.vstack)
