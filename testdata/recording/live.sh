# Follows instances with /usr/bin/tracedat, each beside a twin that trace-cmd extracts afterwards.
# Where there is no build for the guest, only the copy is made. It needs three CPUs, and takes one offline.
I=$T/instances
echo 0 >/sys/devices/system/cpu/cpu2/online
: >/tmp/none; slim /tmp/none
JOIN='SELECT s.pid, s.prio, (e.TIMESTAMP - s.TIMESTAMP) AS delta FROM sched_waking AS s JOIN sched_switch AS e ON s.pid = e.next_pid'
tracedat --version && names="twin followed printed joined tiny dropping copy" || names="twin copy"

# All instances trace one shell and its children. That sleeps while they are set up, so all get the same events.
mkfifo /tmp/go
(read -r _ </tmp/go; workload 20) &
load=$!
usleep 300000
for name in $names; do
  mkdir $I/$name
  echo 0 >$I/$name/tracing_on
  echo $load >$I/$name/set_event_pid
  echo 1 >$I/$name/options/event-fork
  echo mono >$I/$name/trace_clock
  for event in sched_switch sched_waking sched_process_exec; do echo 1 >$I/$name/events/sched/$event/enable; done
done

if [ -d $I/followed ]; then
  [ -e $I/followed/buffer_subbuf_size_kb ] && echo 16 >$I/followed/buffer_subbuf_size_kb
  echo 4 >$I/tiny/buffer_size_kb
  echo 4 >$I/dropping/buffer_size_kb
  echo 0 >$I/dropping/options/overwrite
  # The kernel joins the events of `joined`, and writes the results to `kernel`.
  mkdir $I/kernel
  tracedat synth --kernel -n wakeup "$JOIN" /usr/share/sched.dat | sed "s|$T/events|$I/joined/events|" | sh -e
  echo 1 >$I/kernel/events/synthetic/wakeup/enable

  tracedat export --follow --format dat -o followed.dat $I/followed & followers=$!
  tracedat report --follow -t $I/printed >printed.txt & followers="$followers $!"
  tracedat synth --follow -t -n wakeup "$JOIN" $I/joined >joined.txt & followers="$followers $!"
  tracedat report --follow $I/tiny >tiny.txt & slow=$!
  tracedat report --follow $I/dropping >dropping.txt & slow="$slow $!"
  sleep 20
fi

for name in $names; do echo 1 >$I/$name/tracing_on; done
[ -n "$slow" ] && kill -STOP $slow
echo >/tmp/go
while [ -n "$slow" ] && [ -d /proc/$load ] && ! grep -q '^State:.Z' /proc/$load/status; do
  usleep 300000; kill -CONT $slow; usleep 100000; kill -STOP $slow
done
wait $load
sleep 2

if [ -d $I/followed ]; then
  kill -CONT $slow
  wc -l printed.txt
  kill -TERM $followers $slow
  for follower in $followers $slow; do wait $follower; echo "status $?"; done
  for name in tiny dropping; do cat $I/$name/per_cpu/cpu*/stats >$name.stats; done
  cat $I/kernel/trace >kernel.txt
  trace-cmd report -N -t followed.dat >followed.txt
  tracedat report $T
fi
trace-cmd extract -B twin -o twin.dat >/dev/null 2>&1
trace-cmd report -N -t twin.dat >twin.txt
rm twin.dat

# The manual's recipe, for one instance and its events.
cd $I/copy
echo 0 >tracing_on
for file in events/header_page trace_clock buffer_subbuf_size_kb per_cpu/*/stats \
  events/sched/sched_switch/format events/sched/sched_waking/format events/sched/sched_process_exec/format; do
  [ -e $file ] && mkdir -p /out/copy/$(dirname $file) && cat $file >/out/copy/$file
done
cat $T/saved_cmdlines >/out/copy/saved_cmdlines
for file in per_cpu/*/trace_pipe_raw; do timeout 1 dd if=$file of=/out/copy/$file bs=1M; done
cat per_cpu/*/stats | grep '^entries'
