"""Export, evaluate, render and replay as functions that run in this process, with no server."""
