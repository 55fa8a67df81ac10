# Records waits.dat between two readings of /proc/diskstats, and locks.data with perf's own summary of it.
# The guest needs perf and the module null_blk.
rmmod null_blk; insmod /modules/*null_blk.ko nr_devices=1 irqmode=2 completion_nsec=2000000 memory_backed=1 discard=1 hw_queue_depth=4
echo mq-deadline >/sys/block/nullb0/queue/scheduler
sync; sleep 6

trace-cmd start -b 8192 -C mono -e block:block_rq_insert -e block:block_rq_issue -e block:block_rq_complete \
  -e block:block_rq_requeue -e block:block_rq_merge >/dev/null 2>&1
cat /proc/diskstats >waits.diskstats.txt
# Neighbours that wait in the queue are merged, and equal sectors are in flight at once.
for first in 0 2 4 6 1 3 5 7 0 0; do
  dd if=/dev/zero of=/dev/nullb0 bs=4k seek=$first count=12 oflag=direct 2>/dev/null &
  dd if=/dev/nullb0 of=/dev/null bs=4k skip=$first count=12 iflag=direct 2>/dev/null &
done
wait
dd if=/dev/zero of=/dev/nullb0 bs=64k seek=100 count=32 conv=fsync 2>/dev/null
blkdiscard -o 1048576 -l 1048576 /dev/nullb0
for file in a b c; do dd if=/dev/zero of=/mnt/$file bs=64k count=40 conv=fsync 2>/dev/null & done
wait; sync; sleep 6
cat /proc/diskstats >>waits.diskstats.txt
snapshot waits

perf lock record -a -o locks.data -- sh -c '
  for writer in 1 2 3; do dd if=/dev/zero of=/mnt/shared bs=256k count=12 conv=notrunc 2>/dev/null & done
  hackbench -g 1 -f 3 -l 30 >/dev/null; wait'
perf lock contention -i locks.data -t >locks.by-task.txt 2>&1
