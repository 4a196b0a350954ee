"""The Python client of Rollcast. It needs only grpcio, protobuf and numpy."""
