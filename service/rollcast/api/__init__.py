"""The transports. Each route converts a request, calls one function and converts the result."""
