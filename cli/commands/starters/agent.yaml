# Has a coding agent make a change in a worktree of its own, and another review it.
# In your repository: fanwave run map.yaml --agent claude --set 'task=Add a --quiet option.'
# `fanwave land last` then merges the result.
name: agent
vars:
  task:   # it has no default, so --set must give it
units:
  - id: write
    type: coding
    paths: [src]   # what it may change
    prompt: "{var.task}"
    # check: make test   # must pass
    retries: 1

  - id: review
    reviews: [write]   # passes the work, or sends it back with reasons
    prompt: "The task was: {var.task} Is that done, and tested?"
