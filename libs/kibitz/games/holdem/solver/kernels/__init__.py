"""The solver's kernels. They have their own cache, and no server compiles them at start-up."""
