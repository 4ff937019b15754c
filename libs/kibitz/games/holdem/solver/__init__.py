"""The range-against-range solver for heads-up turn and river spots."""
