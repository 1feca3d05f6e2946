#!/usr/bin/env bash
# Runs each long check, or those make targets that are given, and prints a line for each.
# Their output goes to build/long-checks.
set -uo pipefail
cd "$(dirname "$0")/../.."
targets=${*:-test-installs test-floors sanitize-address sanitize-thread fuzz test-long test-clients \
  test-load test-llama-cpp test-stacks}
mkdir -p build/long-checks
echo "Commit $(git describe --always --dirty)"
status=0
for target in $targets; do
  log=build/long-checks/$target.log began=$SECONDS outcome=passed
  make "$target" >"$log" 2>&1 || { outcome="FAILED, see $log" status=1; }
  printf '%-18s %4d min  %s\n' "$target" $(((SECONDS - began + 30) / 60)) "$outcome"
done
exit $status
