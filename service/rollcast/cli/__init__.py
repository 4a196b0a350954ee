"""The command line. Each command parses its flags, calls one function and prints the result.

Commands import their heavy parts only when they run, so that help comes quickly.
"""
