"""Today's trainers, each read from its run's folder without the trainer installed."""
