"""Making the Gymnasium environment that a recipe describes."""
