"""All that the service remembers. Any process may die, and the others go on from here."""
