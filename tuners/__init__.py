"""What searches. Tuners touch no file, database or network."""
