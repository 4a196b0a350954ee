#!/bin/sh
# One action from the bundled policy. Start `rollcast demo` first.
grpcurl -plaintext \
    -d '{"policy": "cartpole", "observations": {"observation": {"values": [0, 0, 0.1, 1]}}}' \
    "${1:-127.0.0.1:50051}" rollcast.v1.PolicyService/Act
