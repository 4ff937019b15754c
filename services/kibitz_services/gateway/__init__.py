"""The public API: one set of handlers, served over gRPC and HTTP."""
