#!/usr/bin/env bash
# Install tfmigrate from a wheel and from a git URL, and convert the example under each supported TensorFlow.
# The workloads run in environments that do not have tfmigrate. Needs uv, and a few GB of disk.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

environment() {
    uv venv --quiet --python python3 "$1"
    uv pip install --quiet --python "$1/bin/python" "${@:2}"
}

converts() {
    rm -rf project && mkdir project && cp "$repository/fixtures/example/train.py" project/
    (
        cd project
        "$work/$1/bin/tfmigrate" convert train.py --run "$2 train.py" --min-speedup 0 --write --no-cache >/dev/null 2>&1 &&
        "$work/$1/bin/tfmigrate" check train.py --run "$2 train.py" >/dev/null 2>&1
    ) && echo "ok      $3" || { echo "FAILED  $3"; failed=1; }
}

failed=0
uv build --quiet --wheel --out-dir dist "$repository"
environment wheel dist/*.whl
environment git "git+file://$repository"
environment keras2 "tensorflow==2.15.*"
environment keras3 "tensorflow==2.22.*"
environment legacy "tensorflow==2.22.*" tf-keras

converts wheel "$work/keras2/bin/python" "TensorFlow 2.15, Keras 2"
converts wheel "$work/keras3/bin/python" "TensorFlow 2.22, Keras 3"
converts wheel "TF_USE_LEGACY_KERAS=1 $work/legacy/bin/python" "TensorFlow 2.22, tf-keras"
converts git "$work/git/bin/python" "installed from a git URL"
exit $failed
