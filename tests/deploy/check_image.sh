#!/usr/bin/env bash
# Builds the CPU image with buildah, and does the main job inside it. It needs root, but no engine
# and no registry: without BASE_IMAGE it makes a Debian base with mmdebstrap.
set -euo pipefail
cd "$(dirname "$0")/../.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export BUILDAH_ISOLATION=chroot
buildah() { command buildah --root "$work/images" --runroot "$work/run" --storage-driver vfs "$@"; }

if [ -z "${BASE_IMAGE:-}" ]; then
    mmdebstrap --quiet --mode=root --variant=apt --include=python3,python3-venv,ca-certificates \
        bookworm "$work/base.tar"
    base=$(buildah from scratch)
    buildah add --quiet "$base" "$work/base.tar" /
    buildah config --env PATH=/usr/local/bin:/usr/bin:/usr/sbin:/bin "$base"
    buildah commit --quiet --rm "$base" base
fi

# pip trusts what this machine trusts, for the build alone.
cp /etc/ssl/certs/ca-certificates.crt "$work/ca.pem"
printf '[global]\ncert = /etc/pip-ca.pem\n' > "$work/pip.conf"
buildah build --target cpu --tag rollcast --build-arg "BASE_IMAGE=${BASE_IMAGE:-base}" \
    --volume "$work/ca.pem:/etc/pip-ca.pem:ro" --volume "$work/pip.conf:/etc/pip.conf:ro" .

container=$(buildah from --pull-never rollcast)
buildah run --volume "$PWD/helm/rollcast/files:/checks:ro" "$container" bash -euxc '
    test "$(id -u)" = 10001
    test -z "$(command -v cc gcc clang)"
    test -z "$(pip list 2>&1 | grep -i torch)"
    test -z "$(find / -xdev -writable ! -type l ! -path "/tmp*" ! -path "/var/tmp*" ! -path "/data*" \
        ! -path "/dev*" ! -path "/proc*" ! -path "/run/lock*" 2>/dev/null)"

    export ROLLCAST_HOST=127.0.0.1 ROLLCAST_TOKEN=sesame ACT_TOKEN=sesame
    export API_URL=127.0.0.1:28000 ACT_ADDRESS=127.0.0.1:28051
    tini -s -- rollcast serve --http-port 28000 --grpc-port 28051 > /tmp/addresses & server=$!
    trap "kill $server 2>/dev/null || true" EXIT
    until [ -s /tmp/addresses ]; do kill -0 $server; sleep 1; done
    python /checks/smoke.py
    rollcast jobs submit random --url $API_URL --env Hopper-v4 --max-steps 10 -o /tmp/hopper.mp4
    if [ "$(uname -m)" = x86_64 ] && python -c "import sys; sys.exit(sys.version_info >= (3, 13))"; then
        for env in LunarLander-v3 dm.cheetah.run; do
            rollcast jobs submit random --url $API_URL --env $env --max-steps 10 -o /tmp/$env.mp4
        done
    else
        echo "Skipped Box2D and dm_control, which do not both have a wheel here."
    fi
    kill $server
    wait $server
'
echo "The image works."
