# Profiles of /usr/bin/bakery (profile.c), each beside perf's own text. Needs Debian's linux-perf laid over the guest's root.
text() { perf script --ns --no-inline -i "$1.data" >"$1.script.txt"; }
record() { name=$1; shift; perf record -q -N -o "$name.data" "$@" bakery 12; text "$name"; }

record dwarf -e cpu-clock -F 400 --sample-cpu --call-graph dwarf,1024
perf report -i dwarf.data --stdio --no-children -g none --sort sym -F period,sym >dwarf.report.txt
record group -e '{cpu-clock,page-faults}:S' -F 200
record threads --threads -a -e cpu-clock -F 200 -e sched:sched_switch
record threads-zstd --threads -z -a -e cpu-clock -F 200 -e sched:sched_switch
# An older perf takes this as plain frame pointers.
record deferred -e cpu-clock -F 400 --call-graph fp,defer
