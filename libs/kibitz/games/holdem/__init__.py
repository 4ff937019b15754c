"""Texas Hold'em for 2 to 10 seats, no-limit and fixed-limit."""
