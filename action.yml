name: Invary
description: Tells you in the pull request when a model or an agent has broken a promise that your code relies on.
author: Invary
branding:
  icon: shield
  color: blue

inputs:
  suites:
    description: Names, globs or paths of the suites to run. Empty for all in suites/.
    default: ""
  providers:
    description: The providers to run them on. Empty for all that the suites name.
    default: ""
  mode:
    description: replay, live, record, missing or refresh. Only replay needs no key.
    default: replay
  fail-on:
    description: regression, any (known failures too) or never.
    default: regression
  working-directory:
    description: The folder with suites/, from the workspace. Other paths start here.
    default: .
  junit:
    description: Where to write JUnit XML. Empty for none.
    default: invary-reports/junit.xml
  json:
    description: Where to write the JSON report. Empty for none.
    default: invary-reports/report.json
  html:
    description: Where to write the HTML report. Empty for none.
    default: ""
  comment:
    description: Whether to keep a comment on the pull request.
    default: "true"
  annotations:
    description: Whether to annotate the lines of failing cases.
    default: "true"
  accept-label:
    description: The label that lets a pull request's accepted regressions pass. Empty for none.
    default: ""
  max-calls:
    description: A hard cap on requests to providers, retries too. Empty for none.
    default: ""
  shard:
    description: The part of the cases to run, such as 2/4. Empty for all.
    default: ""
  merge:
    description: Globs of the shards' JSON reports, to join in place of a run.
    default: ""
  commit:
    description: Whether to record what a pull request lacks, and push the cassettes to its branch.
    default: "false"
  history:
    description: The branch that keeps a refresh's nights. Empty for none.
    default: ""
  job-key:
    description: Tells this job's comment, issue and branch from those of other jobs in its matrix.
    default: ${{ toJSON(matrix) }}
  github-token:
    description: Reads the base branch, and writes the comment, the issue, the pull request and commits.
    default: ${{ github.token }}

outputs:
  verdict:
    description: pass, fail or inconclusive.
  regressions:
    description: How many results regressed.
  junit:
    description: The JUnit file's path from the workspace, if one was written.
  json:
    description: The JSON report's path from the workspace, if one was written.
  html:
    description: The HTML report's path from the workspace, if one was written.
  pull-request:
    description: The number of the pull request with a refresh's new recordings, if there is one.
  issue:
    description: The number of the issue for a refresh's regression or swap, if there is one.

runs:
  using: docker
  image: Dockerfile
