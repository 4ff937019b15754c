"""Stubs of the messages between Kibitz's own services."""
