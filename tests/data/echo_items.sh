# A warm process. It prints each task's number, and writes a file of that name in the task's folder.
while read -r line; do
    task=${line#*: }
    task=${task%%,*}
    folder=${line%\"*}
    echo "item $task"
    echo > "${folder##*\"}/made/$task"
    echo "{\"task\": $task, \"ok\": true}" >&3
done
