#!/bin/sh
# A warm unit that prints each item, or misbehaves as the item says. With OUTPUT it copies the item's file there.
# Usage: warm.sh EVIDENCE_FOLDER [OUTPUT]
echo $$ >> "$1/starts"
echo loading
while read -r line; do
  task=${line#*: } folder=${line##*: \"} items=${line#*[}
  task=${task%%,*} folder=${folder%\"*} items=${items%]*}
  answer="{\"task\": $task, \"ok\": true}"
  for item in $(echo "$items" | tr '",' '  '); do
    echo "$item"
    case $item in
      dies) exit 7 ;;
      hangs) sleep 1000 ;;
      babbles) answer=done ;;
      confuses) answer='{"task": 99, "ok": true}' ;;
      refuses) answer="{\"task\": $task, \"ok\": false, \"reason\": \"not this one\"}" ;;
      *) [ -z "$2" ] || cp "$folder/$item" "$folder/$2" ;;
    esac
  done
  echo "$answer" >&3
done
echo > "$1/left"
