"""An in-process runtime for the residual networks of card games, in integer arithmetic."""
