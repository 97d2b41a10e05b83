# The node's end of the `node` helper: runs the job that the connection names, and sends its status.
read -r name
case $name in '' | *[!A-Za-z0-9]*) exit 1 ;; esac
job=/share/jobs/$name
sh "$job/script" </dev/null >"$job/out" 2>"$job/err"
echo $?
