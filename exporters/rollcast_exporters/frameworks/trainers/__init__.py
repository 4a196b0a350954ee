"""Training libraries whose run folders are read without the library being installed."""
