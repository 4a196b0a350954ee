"""The Open Inference Protocol (KServe's v2), on REST and on gRPC."""
