# Replays the cassettes, and compares them with the target branch's baseline. The merge request
# shows the results, and the job needs no key and no token.
invary:
  image: python:3.11 # the slim image has no git
  variables:
    GIT_DEPTH: "0"
  rules:
    # With the label, this job shows what was accepted, and `invary-accept` decides.
    - if: &labelled $CI_MERGE_REQUEST_LABELS =~ /(^|,)accept-regression(,|$)/
      allow_failure: true
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    # GitLab lists as new what the default branch's own Code Quality report lacks.
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    # Set INVARY_URL to the git address of your copy of Invary. If a suite runs your own code, install
    # its packages here too.
    - pip install "git+${INVARY_URL:?is not set}"
    - base=${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}
    # Only a merge request has a base. The default branch goes by its own baselines.
    - invary run ${CI_MERGE_REQUEST_IID:+--base=$base} $INVARY_CONSENT --junit invary-junit.xml --code-quality invary-quality.json
  artifacts:
    when: always
    reports:
      junit: invary-junit.xml
      codequality: invary-quality.json

# A label outlasts later pushes, and with no token a job cannot see when it was added. So each
# pipeline waits until a reviewer starts this job, which agrees to that commit alone.
invary-accept:
  extends: invary
  needs: [invary]
  variables:
    INVARY_CONSENT: --accepted
  rules:
    - if: *labelled
      when: manual
      allow_failure: false
