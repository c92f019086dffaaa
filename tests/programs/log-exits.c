/* A plugin that puts each task's exit in the kernel's log, on the same clock as the kills. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>
#if __has_include("slurm/slurm_version.h")
#include <slurm/slurm_version.h>
const unsigned plugin_version = SLURM_VERSION_NUMBER;
#endif
const char plugin_name[] = "log-exits", plugin_type[] = "spank";

enum { JOB_ID = 2, STEP_ID = 3 };
int spank_get_item(void *spank, unsigned item, ...);

int slurm_spank_task_exit(void *spank) {
    uint32_t job = 0, step = 0;
    spank_get_item(spank, JOB_ID, &job);
    spank_get_item(spank, STEP_ID, &step);
    /* Not dprintf: before glibc 2.37 it seeks first, which /dev/kmsg refuses. */
    char line[40];
    int length = snprintf(line, sizeof line, "task-exit %u.%u\n", job, step);
    int log = open("/dev/kmsg", O_WRONLY | O_CLOEXEC);
    int is_written = write(log, line, length) == length;
    close(log);
    return is_written ? 0 : -1;
}
