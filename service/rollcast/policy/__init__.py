"""The policy file, and the one path from an observation to an action."""
