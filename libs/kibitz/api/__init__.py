"""The Python API: the same methods in process (`local`) and over gRPC (`remote`)."""
