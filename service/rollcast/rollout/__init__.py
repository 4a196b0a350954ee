"""Playing episodes, and recording what happened in them."""
