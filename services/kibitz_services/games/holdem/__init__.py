"""Hold'em's user interfaces."""

BUY_IN = 10_000  # each seat's initial stack, in chips, in the terminal and the console
COMMANDS = {"solve": "kibitz_services.games.holdem.solve:solve_spot"}
