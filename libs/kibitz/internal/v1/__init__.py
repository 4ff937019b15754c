"""The stubs that `make proto` generates from proto/kibitz/internal/v1."""
