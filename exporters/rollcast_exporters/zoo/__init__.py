"""Training runs as the RL Zoo lays them out, for Stable Baselines 2 and 3 alike."""
