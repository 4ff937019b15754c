"""Go, on boards of 5 to 19 lines."""
