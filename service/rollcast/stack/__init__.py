"""The parts of a server, put together for its role."""
