name: mdtest
description: Run markdown specs, annotate the ones that fail, and keep one pull request comment current.
branding:
  icon: check-circle
  color: green

inputs:
  args:
    description: Paths and flags for mdtest. Quotes group words; nothing else is expanded.
    default: ""
  replay-only:
    description: true, false, or auto, which is true for pull requests from forks and Dependabot.
    default: auto
  merge:
    description: A folder of run folders to merge, instead of running specs.
    default: ""
  comment-token:
    description: A token that may write to pull requests. Without one, no comment is made.
    default: ""
  working-directory:
    description: Where mdtest starts.
    default: .
  results-dir:
    description: Where runs and history are kept. By default, a temporary folder.
    default: ""

outputs:
  run-dir:
    description: The run's folder, with every report. Empty if no run began.
    value: ${{ steps.run.outputs.run-dir }}
  exit-code:
    description: mdtest's exit code. The step fails unless it is 0.
    value: ${{ steps.run.outputs.exit-code }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false

    - id: install
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        venv=$(mktemp -d "$RUNNER_TEMP/mdtest-venv.XXXXXX")
        "$PYTHON" -I -m venv "$venv"
        "$venv/bin/pip" install --quiet --disable-pip-version-check "$GITHUB_ACTION_PATH"
        echo "mdtest=$venv/bin/mdtest" >> "$GITHUB_OUTPUT"

    - id: run
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        MDTEST: ${{ steps.install.outputs.mdtest }}
        ARGS: ${{ inputs.args }}
        MERGE: ${{ inputs.merge }}
        RESULTS: ${{ inputs.results-dir }}
        REPLAY_ONLY: ${{ inputs.replay-only }}
        UNTRUSTED: >-
          ${{ github.actor == 'dependabot[bot]' || (github.event.pull_request != null
          && github.event.pull_request.head.repo.full_name != github.repository) }}
      run: |
        case $REPLAY_ONLY in
          auto) REPLAY_ONLY=$UNTRUSTED ;;
          true | false) ;;
          *) echo "::error::replay-only must be true, false or auto" && exit 2 ;;
        esac
        command=(run)
        if [ -n "$MERGE" ]; then
          command=(merge "$MERGE"/*/)
          if [ -f "$MERGE/events.ndjson" ]; then # a single downloaded artifact gets no folder of its own
            shopt -s nullglob
            command=(merge "$MERGE" "$MERGE"/*/events.ndjson)
          fi
        elif [ "$REPLAY_ONLY" = true ]; then
          command+=(--replay-only)
        fi
        words=$(mktemp "$RUNNER_TEMP/mdtest-args.XXXXXX")
        xargs -r printf '%s\0' <<< "$ARGS" > "$words"
        while IFS= read -r -d '' word; do command+=("$word"); done < "$words"

        results=${RESULTS:-$(mktemp -d "$RUNNER_TEMP/mdtest-results.XXXXXX")}
        before=$(readlink "$results/latest" || true)
        code=0
        "$MDTEST" "${command[@]}" --results-dir "$results" || code=$?
        echo "exit-code=$code" >> "$GITHUB_OUTPUT"
        if [ "$(readlink "$results/latest" || true)" != "$before" ]; then
          echo "run-dir=$(cd "$results/latest" && pwd -P)" >> "$GITHUB_OUTPUT"
        fi
        exit "$code"

    - id: comment
      # Also when the job is cancelled or out of time. A fork's token cannot write.
      if: >-
        always() && inputs.comment-token != ''
        && github.event.pull_request.head.repo.full_name == github.repository
      shell: bash
      env:
        GH_TOKEN: ${{ inputs.comment-token }}
        NUMBER: ${{ github.event.pull_request.number }}
        RUN_DIR: ${{ steps.run.outputs.run-dir }}
      run: |
        marker='<!-- mdtest-summary -->'
        body=$RUN_DIR/summary.md
        if [ -z "$RUN_DIR" ] || [ ! -f "$body" ]; then
          # An earlier green comment must not stand for this commit.
          body=$(mktemp "$RUNNER_TEMP/mdtest-comment.XXXXXX")
          printf '%s\n## mdtest: no report\n\nSee the log of the job.\n' "$marker" > "$body"
        fi
        issues=repos/$GITHUB_REPOSITORY/issues
        mine=".[] | select(.user.type == \"Bot\" and (.body | startswith(\"$marker\"))) | .id"
        post() {
          id=$(gh api --paginate "$issues/$NUMBER/comments" --jq "$mine" | tail -n 1) || return
          if [ -n "$id" ]; then
            gh api --silent --method PATCH "$issues/comments/$id" --field "body=@$body"
          else
            gh api --silent --method POST "$issues/$NUMBER/comments" --field "body=@$body"
          fi
        }
        post || echo "::warning::mdtest could not comment; give the job 'pull-requests: write'"
