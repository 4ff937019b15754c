"""The dataset and the model registry, on SQLite or PostgreSQL."""
