/* The job of examples/scan.rs, done with libtracecmd. */
#include <inttypes.h>
#include <stdio.h>
#include <trace-cmd.h>

static struct tep_handle *formats;
static uint64_t events, checksum;

static int on_event(struct tracecmd_input *trace, struct tep_record *event, int cpu, void *unused)
{
	int64_t ids = (int64_t)cpu + tep_data_type(formats, event) + tep_data_pid(formats, event);

	checksum = 31 * checksum + event->ts + ids;
	events += 1;
	return 0;
}

int main(int count, char **arguments)
{
	struct tracecmd_input *trace;

	if (count != 2 || !(trace = tracecmd_open(arguments[1], TRACECMD_FL_LOAD_NO_PLUGINS)))
		return 1;
	formats = tracecmd_get_tep(trace);
	if (tracecmd_iterate_events(trace, NULL, 0, on_event, NULL) < 0)
		return 1;
	printf("%" PRIu64 " %" PRIu64 "\n", events, checksum);
	return 0;
}
