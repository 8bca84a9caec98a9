#!/bin/sh
# A stand-in agent. It reads its brief to the end, notes the session in $1/sessions, writes each
# output, runs any line of the brief that starts with `DO `, and gives its verdicts.
brief=$(cat)
printf '%s\n' "$brief" > "$1/brief-$FANWAVE_UNIT"
tasks=$(printf '%s\n' "$brief" | sed -n 's/^Task `\(.*\)`$/\1/p')
echo "$FANWAVE_WORKER" ${tasks:-$FANWAVE_UNIT} >> "$1/sessions"
printf '%s\n' "$brief" | sed -n '/^## Outputs, which you write/,/^\(## \|---\)/s/^- `\([^`]*\)`.*/\1/p' |
    while read -r output; do echo "made by $FANWAVE_UNIT" > "$output"; done
ok=true
eval "$(printf '%s\n' "$brief" | sed -n 's/^DO //p')"
for task in $tasks; do echo "{\"task\": \"$task\", \"ok\": $ok, \"reason\": \"as told\"}"; done
[ -n "$tasks" ] || echo "{\"ok\": $ok, \"reason\": \"as told\"}"
