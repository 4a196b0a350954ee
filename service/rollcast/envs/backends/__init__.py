"""One backend per family of simulators."""
