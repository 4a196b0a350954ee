"""The HTTP routes, the WebSocket and the page."""
