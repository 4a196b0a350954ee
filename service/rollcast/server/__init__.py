"""The parts of `rollcast serve`, put together for each role."""
