"""Aliases of the generated modules in `rollcast_client.v1`."""
