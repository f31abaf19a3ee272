#!/usr/bin/env bash
# Install tfmigrate from a wheel and from a git URL, and convert the example under each supported TensorFlow.
# The workloads run in environments that do not have tfmigrate. Needs uv and a few GB of disk.
# OLD_PYTHON (3.9), PYTHON (3.11) and NEW_PYTHON (3.13) are anything that `uv venv --python` takes.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

environment() {
    uv venv --quiet --python "$2" "$1"
    uv pip install --quiet --python "$1/bin/python" "${@:3}"
}

converts() {
    rm -rf project && mkdir project && cp "$repository/fixtures/example/train.py" project/
    (
        cd project
        sed -i.old -e "${4:-}" train.py
        "$work/$1/bin/tfmigrate" convert train.py --run "$2 train.py" --min-speedup 0 --write --no-cache >log 2>&1 &&
        grep -q "@tf.function" train.py &&
        "$work/$1/bin/tfmigrate" check train.py --run "$2 train.py" >>log 2>&1
    ) && echo "ok      $3" || { echo "FAILED  $3"; tail project/log; failed=1; }
}

failed=0
uv build --quiet --wheel --out-dir dist "$repository"
old=${OLD_PYTHON:-3.9} usual=${PYTHON:-3.11} new=${NEW_PYTHON:-3.13}
environment wheel "$usual" dist/*.whl
environment git "$new" "tfmigrate[tensorflow] @ git+file://$repository"
environment lowest "$usual" --resolution lowest-direct "$repository"
environment keras2 "$old" "tensorflow==2.15.*"
environment keras3 "$usual" "tensorflow==2.22.*"
environment legacy "$usual" "tensorflow==2.22.*" tf-keras
environment newer "$new" "tensorflow==2.22.*"

converts wheel "$work/keras2/bin/python" "TensorFlow 2.15, Keras 2, Python 3.9" "s/, strict=True//"
converts wheel "$work/keras3/bin/python" "TensorFlow 2.22, Keras 3"
converts wheel "TF_USE_LEGACY_KERAS=1 $work/legacy/bin/python" "TensorFlow 2.22, tf-keras"
converts wheel "TF_USE_LEGACY_KERAS=1 $work/legacy/bin/python" "tf-keras, with a second optimizer" \
    's/^    penalty \*= 0.99/    if step == 5: optimizer = tf.keras.optimizers.SGD(0.01, 0.9)/'
converts wheel "$work/newer/bin/python" "Python 3.13 syntax, under tfmigrate on 3.11" \
    's/{loss:.4f}/{loss:{".4f"}}/; s/^history = /type Losses[T] = list[T]; history = /'
converts lowest "$work/keras3/bin/python" "the lowest versions that pyproject.toml allows"
converts git "$work/git/bin/python" "installed from a git URL, on Python 3.13"
exit $failed
