"""Moves games and decision logs from Kafka into the dataset."""
