#!/usr/bin/env bash
# Installs a wheel, a source distribution and the last commit's git URL, each into a new environment
# outside the checkout, and runs the commands there with the bundled grammars.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/../.." && pwd)
model=${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH
cd "$scratch"

pip_in() { "$scratch/$1/bin/python" -m pip --quiet --disable-pip-version-check "${@:2}"; }
packages_of() { "$scratch/$1/bin/python" -c 'import site; print(site.getsitepackages()[0])'; }

try_install() {
  local name=$1 bin=$scratch/$1/bin
  pip_in "$name" install --no-compile --constraint "$checkout/constraints.txt" "${@:2}"
  "$bin/python" -c 'import constrain, sys; assert constrain.__file__.startswith(sys.prefix)'
  "$bin/constrain" generate --model "$model" --schema review --max-new-tokens 30 \
    'Is "The battery lasts for days" a positive review?' | tee document.json
  "$bin/constrain" check review document.json
  "$bin/constrain" stress --requests 24 --concurrency 2 --no-sequential
  echo "The install from the $name works."
}

python -m venv wheel
pip_in wheel install build
wheel/bin/python -m build --sdist --outdir dist "$checkout" >/dev/null
# Made from the source distribution, the wheel shows that no file is missing from that.
pip_in wheel wheel --no-deps --wheel-dir dist dist/*.tar.gz
try_install wheel dist/*.whl
pip_in wheel uninstall --yes constrain-decoding

# The wheel has shown that the dependencies resolve and the optimised core builds. To save minutes,
# the other two borrow its dependencies and compile without optimisation.
for name in sdist repository; do
  python -m venv "$name"
  packages_of wheel >"$(packages_of "$name")/dependencies.pth"
done
export SKBUILD_CMAKE_BUILD_TYPE=None
try_install sdist dist/*.tar.gz
try_install repository "git+file://$checkout"
