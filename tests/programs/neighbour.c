/* neighbour: one of four tasks that nearly fill 100 MiB. The last grows until it is killed.
 *
 * Each adds a line to ./ready when it holds its memory. The last waits for the lock on ./grow, and the
 * others for that on ./over, after which they print "intact". None allocates while it waits. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

static void take(size_t mib) {
    char *memory = mmap(NULL, mib << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) exit(3);
    for (size_t at = 0; at < mib << 20; at += 4096) memory[at] = 1;
}

int main(void) {
    const char *task = getenv("SLURM_PROCID");
    int grows = task && !strcmp(task, "3");
    int gate = open(grows ? "grow" : "over", O_RDONLY), ready = open("ready", O_WRONLY | O_APPEND);
    prctl(PR_SET_NAME, grows ? "grower" : "innocent");
    take(grows ? 45 : 15);
    if (write(ready, "\n", 1) != 1 || flock(gate, LOCK_SH)) return 3;
    if (grows) take(400);
    return write(1, "intact\n", 7) != 7;
}
