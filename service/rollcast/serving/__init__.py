"""The batcher and the gRPC service."""
