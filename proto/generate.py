"""Generate the Python code of the protos, below the root folder that the only argument names.

protoc ties its output to the newest protobuf and grpcio, and Rollcast must run beside older
ones. So the version checks are removed, and the tests run the result on the oldest versions.
"""

import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

TARGETS = {
    "rollcast/v1/policy.proto": "clients/python/rollcast_client/v1",
    # Not in the client, where its names would clash with tritonclient's in the descriptor pool.
    "inference/open_inference.proto": "service/rollcast/api/open_inference/v2",
}

NO_VERSION_CHECK = {
    r"from google.protobuf import runtime_version .*?\n": "",
    r"_runtime_version.ValidateProtobufRuntimeVersion\(.*?\)\n": "",
}

# The files that are kept, and their edits.
SUBSTITUTIONS = {
    "policy_pb2.py": {
        **NO_VERSION_CHECK,
        r"'rollcast.v1.policy_pb2'": "'rollcast_client.v1.policy_pb2'",
    },
    "policy_pb2.pyi": {},
    "policy_pb2_grpc.py": {
        r"import warnings\n": "",
        r"_version_not_supported = False.*?\n    \)\n": "",
        r"from rollcast.v1 import": "from rollcast_client.v1 import",
        # Older versions of grpcio have no registered methods.
        r",\s+_registered_method=True": "",
        r"(server.add_registered_method_handlers)": (
            r"if hasattr(server, 'add_registered_method_handlers'):\n        \1"
        ),
    },
    "open_inference_pb2.py": {
        **NO_VERSION_CHECK,
        r"'inference.open_inference_pb2'": "'rollcast.api.open_inference.v2.open_inference_pb2'",
    },
    "open_inference_pb2.pyi": {},
}


def generate(proto: str, target: Path) -> None:
    """Run protoc, and write its edited output to `target`."""
    target.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as folder:
        outputs = [f"--{kind}_out={folder}" for kind in ("python", "pyi", "grpc_python")]
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", *outputs, proto]
        subprocess.run(protoc, cwd=Path(__file__).parent, check=True)
        for name in SUBSTITUTIONS.keys() & {file.name for file in Path(folder).rglob("*")}:
            code = Path(folder, proto).with_name(name).read_text()
            for pattern, replacement in SUBSTITUTIONS[name].items():
                code, count = re.subn(pattern, replacement, code, flags=re.DOTALL)
                if not count:
                    sys.exit(f"protoc's {name} has changed: nothing matches {pattern}")
            (target / name).write_text(code)


if __name__ == "__main__":
    for proto, target in TARGETS.items():
        generate(proto, Path(sys.argv[1], target))
