echo 'wakeup s32 pid; s32 cpu; s32 prio; s32 prev_prio; u64 delta' >> /sys/kernel/tracing/synthetic_events
echo 'hist:keys=pid:wakeup_s0=pid,wakeup_s1=target_cpu,wakeup_s2=prio,wakeup_s3=common_timestamp if prio < 100' >> /sys/kernel/tracing/events/sched/sched_waking/trigger
echo 'hist:keys=next_pid:wakeup_e0=$wakeup_s0,wakeup_e1=$wakeup_s1,wakeup_e2=$wakeup_s2,wakeup_e3=prev_prio,wakeup_e4=common_timestamp-$wakeup_s3:onmatch(sched.sched_waking).trace(wakeup,$wakeup_e0,$wakeup_e1,$wakeup_e2,$wakeup_e3,$wakeup_e4)' >> /sys/kernel/tracing/events/sched/sched_switch/trigger
echo 'slow char comm[16]; char after[16]; s32 gap; s32 total; u64 lat' >> /sys/kernel/tracing/synthetic_events
echo 'hist:keys=pid:slow_s0=comm,slow_s1=prio,slow_s2=pid,slow_s3=common_timestamp.usecs if (comm ~ "hack*" || pid < 100)' >> /sys/kernel/tracing/events/sched/sched_waking/trigger
echo 'hist:keys=next_pid:slow_e0=$slow_s0,slow_e1=prev_comm,slow_e2=$slow_s1-prev_prio,slow_e3=$slow_s2+prev_pid,slow_e4=common_timestamp.usecs-$slow_s3:onmatch(sched.sched_waking).trace(slow,$slow_e0,$slow_e1,$slow_e2,$slow_e3,$slow_e4) if prev_pid != 0' >> /sys/kernel/tracing/events/sched/sched_switch/trigger
echo 'lat > 200' >> /sys/kernel/tracing/events/synthetic/slow/filter
echo 'born char filename[]; s32 pid' >> /sys/kernel/tracing/synthetic_events
echo 'hist:keys=pid:born_s0=common_pid' >> /sys/kernel/tracing/events/sched/sched_wakeup_new/trigger
echo 'hist:keys=pid:born_e0=filename,born_e1=pid,born_e2=common_pid-$born_s0:onmatch(sched.sched_wakeup_new).trace(born,$born_e0,$born_e1)' >> /sys/kernel/tracing/events/sched/sched_process_exec/trigger
