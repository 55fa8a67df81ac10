/* A thread other than the first runs exec, and so takes over the process's pid. */
#include <pthread.h>
#include <unistd.h>

static void *run(void *unused)
{
	usleep(5000);
	execlp("usleep", "usleep", "5000", (char *)NULL);
	return unused;
}

int main(void)
{
	pthread_t thread;

	pthread_create(&thread, NULL, run, NULL);
	pause();
}
