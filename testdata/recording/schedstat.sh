# One run recorded three times at once: whole, on CPU 0 alone, and for one task alone. The kernel's own
# account of five workers is read before and after, while they are blocked.
# exec-from-thread.c is built statically, and laid over the guest's root.
E='sched_switch sched_waking sched_wakeup sched_wakeup_new sched_migrate_task sched_stat_runtime sched_process_exec sched_process_exit'
mkfifo /tmp/never /tmp/done
exec 3<>/tmp/done 4<>/tmp/never
for n in 1 2 3 4 5; do
  mkfifo /tmp/go$n
  named worker$n "read x </tmp/go$n; for i in 1 2 3 4 5 6 7 8; do j=0; while [ \$j -lt ${n}50 ]; do j=\$((j+1)); done; read -t 0.01 x <&4; done; echo >&3; read x <&4" &
done
sleep 1
pids=$(grep -l '^worker' /proc/[0-9]*/comm | cut -d/ -f3)
account() { for pid in $pids; do echo $1 $pid $(cat /proc/$pid/schedstat); done >>schedstat.txt; }

mkdir $T/instances/cpu0 $T/instances/task
echo 1 >$T/instances/cpu0/tracing_cpumask
echo $pids | cut -d' ' -f1 >$T/instances/task/set_event_pid
buffers="$T $T/instances/cpu0 $T/instances/task"
for buffer in $buffers; do
  echo 0 >$buffer/tracing_on
  echo mono >$buffer/trace_clock
  for event in $E; do echo 1 >$buffer/events/sched/$event/enable; done
done

account before
for buffer in $buffers; do echo 1 >$buffer/tracing_on; done
for n in 1 2 3 4 5; do echo >/tmp/go$n; done
exec-from-thread
for n in 1 2 3 4 5; do read x <&3; done
usleep 100000
for buffer in $buffers; do echo 0 >$buffer/tracing_on; done
account after

slim /dev/null
trace-cmd extract -t -B cpu0 -B task -o schedstat.dat >/dev/null 2>&1
