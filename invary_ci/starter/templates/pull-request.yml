# Replays the cassettes, and compares them with the base branch's baseline. It needs no key.
name: Invary

on:
  pull_request:
    # `edited` is sent when the base branch is changed.
    types: [opened, synchronize, reopened, edited, labeled, unlabeled]
  merge_group:

permissions: {}

concurrency:
  group: invary-${{ github.ref }}
  cancel-in-progress: true

jobs:
  invary:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
      pull-requests: write # for the comment
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      # For agents, use invary/action/composite@v1, which sees the packages that the job installs.
      - uses: invary/action@v1
        with:
          accept-label: accept-regression
