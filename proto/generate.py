"""Generate the Python code of policy.proto into the folder that the only argument names.

protoc ties its output to the newest protobuf and grpcio, and the client must run beside older
ones. So the version checks are removed, and the tests run the result on the oldest versions.
"""

import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

PROTO = "rollcast/v1/policy.proto"

SUBSTITUTIONS = {
    "policy_pb2.py": {
        r"from google.protobuf import runtime_version .*?\n": "",
        r"_runtime_version.ValidateProtobufRuntimeVersion\(.*?\)\n": "",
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
}


def generate(target: Path) -> None:
    """Run protoc, and write its edited output to `target`."""
    with TemporaryDirectory() as folder:
        outputs = [f"--{kind}_out={folder}" for kind in ("python", "pyi", "grpc_python")]
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", *outputs, PROTO]
        subprocess.run(protoc, cwd=Path(__file__).parent, check=True)
        for name, substitutions in SUBSTITUTIONS.items():
            code = Path(folder, PROTO).with_name(name).read_text()
            for pattern, replacement in substitutions.items():
                code, count = re.subn(pattern, replacement, code, flags=re.DOTALL)
                if not count:
                    sys.exit(f"protoc's {name} has changed: nothing matches {pattern}")
            (target / name).write_text(code)


if __name__ == "__main__":
    generate(Path(sys.argv[1]))
