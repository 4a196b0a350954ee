"""The gRPC messages and stubs, which `make proto` generates from policy.proto."""
