#!/usr/bin/env bash
# Checks the actions, the project's workflows and the examples. `make lint-workflows` runs it.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH="$PWD/.tools/workflows/bin:$PWD/.tools/actionlint/bin:$PATH"

actions=(action.yml composite/action.yml)
examples=(examples/workflows/{pull-request,record,refresh,sharded}.yml)

check-jsonschema --builtin-schema vendor.github-actions "${actions[@]}"
check-jsonschema --builtin-schema vendor.github-workflows .github/workflows/*.yml "${examples[@]}"
check-jsonschema --builtin-schema vendor.gitlab-ci examples/workflows/gitlab-ci.yml
zizmor --offline --quiet --strict-collection --config .github/zizmor.yml \
  "${actions[@]}" .github/workflows/*.yml "${examples[@]}"

# actionlint checks inputs and outputs only for an action in the repository that it is run in.
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
git init --quiet "$copy"
cp -R .github action.yml Dockerfile composite "$copy"
for example in "${examples[@]}"; do
  sed 's|uses: invary/action@v1|uses: ./|' "$example" > "$copy/.github/workflows/example-${example##*/}"
done
(cd "$copy" && actionlint)
