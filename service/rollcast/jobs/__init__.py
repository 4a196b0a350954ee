"""Running jobs through a queue on Redis."""
