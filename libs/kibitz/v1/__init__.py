"""The stubs that `make proto` generates from proto/kibitz/v1."""
