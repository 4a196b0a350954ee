"""The Python client. It needs only grpcio, protobuf and numpy."""
