"""One backend per kind of simulator."""
