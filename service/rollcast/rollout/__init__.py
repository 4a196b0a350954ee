"""Running episodes, and keeping what happened in them."""
