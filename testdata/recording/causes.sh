# Records each workload of causes.c, and their own figures in truth.txt. The guest needs that program and the module null_blk.
EVENTS='-e sched_switch -e sched_waking -e sched_wakeup -e sched_wakeup_new -e sched_migrate_task -e irq
  -e local_timer_entry -e local_timer_exit -e sys_enter_futex -e sys_exit_futex -e block_rq_issue -e block_rq_complete'
rmmod null_blk; insmod /modules/*null_blk.ko nr_devices=1 irqmode=2 completion_nsec=150000000
mount -t cgroup2 none /sys/fs/cgroup; echo +cpu >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/limited; echo '30000 150000' >/sys/fs/cgroup/limited/cpu.max
echo 0 >/proc/sys/kernel/perf_cpu_time_max_percent
for workload in chain pipeline storm throttle disk crowd; do
  group=/sys/fs/cgroup; [ $workload = throttle ] && group=$group/limited
  trace-cmd start -b 16384 -C mono $EVENTS >/dev/null 2>&1
  sh -c "echo \$\$ >$group/cgroup.procs; exec causes $workload" >>truth.txt
  snapshot $workload
done
