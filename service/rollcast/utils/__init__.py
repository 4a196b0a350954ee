"""Files, processes, logging and the base model. Nothing here knows about policies."""
