"""Inferring the recipe and the observation pipeline from what an importer knows of training."""
