# The kernel's own joins, beside their sources. /joins.sh has what `tracedat synth --kernel` prints for each line of joins.sql.
sh -ex /joins.sh || cat $T/error_log
for event in sched/sched_waking sched/sched_switch sched/sched_wakeup_new sched/sched_process_exec synthetic; do echo $event; done >/tmp/events
echo 0 >$T/tracing_on
while read -r event; do echo 1 >$T/events/$event/enable; done </tmp/events
echo 1 >$T/tracing_on
# Moving a running task wakes a real-time thread.
for i in 1 2 3 4 5 6 7 8; do taskset 1 taskset 2 true; done
workload 10
trace-cmd stop
: >/tmp/none; slim /tmp/none
trace-cmd extract -o joins.dat >/dev/null 2>&1
