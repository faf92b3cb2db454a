# Keeps one comment on each pull request up to date with the reports of the gpuperf workflow. It needs no edits.
# It has a write token also for forks, so it checks out nothing, runs nothing of theirs, and reads their reports as text.
name: gpuperf comment

on:
  workflow_run: { workflows: [gpuperf], types: [completed] }

permissions: { actions: read, pull-requests: write, statuses: write }

# One at a time for a commit, so that two runs do not both add a comment.
concurrency: >-
  comment on ${{ github.event.workflow_run.event == 'workflow_dispatch' && github.event.workflow_run.display_title
  || format('gpuperf of {0}', github.event.workflow_run.head_sha) }}

jobs:
  comment:
    if: github.event.workflow_run.event == 'pull_request' || github.event.workflow_run.event == 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 10
    env:
      GH_TOKEN: ${{ github.token }}
      API: ${{ github.api_url }}/repos/${{ github.repository }}
      MARKER: <!-- gpuperf -->
      RUN: ${{ github.event.workflow_run.id }}
      RUN_URL: ${{ github.event.workflow_run.html_url }}
      CONCLUSION: ${{ github.event.workflow_run.conclusion }}
      EVENT: ${{ github.event.workflow_run.event }}
      TITLE: ${{ github.event.workflow_run.display_title }}
      COMMIT: ${{ github.event.workflow_run.head_sha }}
      SOURCE: ${{ github.event.workflow_run.head_repository.full_name }}
    steps:
      - shell: bash
        run: |
          # The commit comes from GitHub's own record of the run, never from an artifact, which could name any.
          if [ "$EVENT" = workflow_dispatch ]; then
            [[ $TITLE =~ ^gpuperf\ of\ ([0-9a-f]{40})$ ]] || { echo "The run names no commit."; exit 0; }
            COMMIT=${BASH_REMATCH[1]}
          fi
          pulls=$(gh api --paginate "$API/pulls?state=open&per_page=100" --jq '.[]
            | select(.head.sha == env.COMMIT and (env.EVENT == "workflow_dispatch" or .head.repo.full_name == env.SOURCE)).number')
          [ -n "$pulls" ] || { echo "No open pull request ends at $COMMIT."; exit 0; }

          # After a re-run, each job counts with its latest attempt.
          gh api --paginate "$API/actions/runs/$RUN/artifacts?per_page=100" --jq '.artifacts[]' | jq -rs '
            map(select(.expired | not) | {id} + (.name | capture("^gpuperf-results-(?<job>.+)-(?<attempt>[0-9]+)-[0-9]+$")))
            | map(.attempt |= tonumber) | group_by(.job)[] | (map(.attempt) | max) as $latest
            | .[] | select(.attempt == $latest) | .id' >all
          mapfile -t -n 50 artifacts <all
          count=${#artifacts[@]}
          if [ "$CONCLUSION" = success ] && ((count)); then state=success verdict=passes; else state=failure verdict=fails; fi
          printf '%s\n**The performance check %s** for commit %s ([log](%s)).\n' "$MARKER" "$verdict" "$COMMIT" "$RUN_URL" >comment.md
          if ((!count)); then echo "The run left no report. Its log says why." >>comment.md; fi
          if (($(wc -l <all) > count)); then echo "Only the first $count reports are shown." >>comment.md; fi
          for artifact in "${artifacts[@]}"; do
            room=$((64000 / count - 200)) # a comment holds 65,536 characters
            gh api "$API/actions/artifacts/$artifact/zip" >artifact.zip
            { unzip -p artifact.zip report.md 2>/dev/null || true; } | head -c $((room + 1)) >part.md # unpacks nothing to disk
            [ -s part.md ] || echo "One report could not be read." >part.md
            if (($(wc -c <part.md) > room)); then
              sed -i '$d' part.md
              if [[ $(grep -aE '^</?details>' part.md | tail -n 1) == "<details>"* ]]; then printf '\n</details>\n' >>part.md; fi
              printf '\n**Cut to fit a comment.** The summary of the run has the rest.\n' >>part.md
            fi
            { echo; cat part.md; } >>comment.md
          done

          # A requested run belongs to the default branch, so this status is how its verdict reaches the pull request.
          gh api --silent "$API/statuses/$COMMIT" -f context=gpuperf -f state="$state" -f target_url="$RUN_URL"
          for pull in $pulls; do
            ours=$(gh api --paginate "$API/issues/$pull/comments?per_page=100" \
              --jq '.[] | select(.user.login == "github-actions[bot]" and (.body | startswith(env.MARKER))) | .id')
            if [ -n "$ours" ]; then
              gh api --silent --method PATCH "$API/issues/comments/${ours%%$'\n'*}" -F body=@comment.md
            else
              gh api --silent "$API/issues/$pull/comments" -F body=@comment.md
            fi
          done
