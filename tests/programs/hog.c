/* hog MIB [SECONDS [THREADS]]: touches that much memory, then holds it that long.
 *
 * HOG_NAME sets its process name. With THREADS, other threads do the work and the main one ends.
 * HOG_SLOW makes it take 10 ms for each MiB. At full speed it can be dead before a monitor has seen its mapping.
 * In the guest it signs /scene/roll, which tells the judge whose process a bare kill line names. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static size_t bytes;
static unsigned seconds;

static const char *variable(const char *name, const char *otherwise) {
    const char *value = getenv(name);
    return value ? value : otherwise;
}

static void sign_roll(void) {
    FILE *roll = fopen("/scene/roll", "a");
    if (!roll) return;
    /* Slurm 26.05 sets this for a batch script too. */
    const char *step = variable("SLURM_STEP_ID", "batch");
    if (atoi(step) == -5) step = "batch";
    fprintf(roll, "%ld %s %s %s\n", syscall(SYS_gettid), variable("SLURM_JOB_ID", "-"),
            step, variable("SLURM_PROCID", "-"));
    fclose(roll);
}

static void *touch(void *unused) {
    sign_roll();
    char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) exit(3);
    const char *is_slow = getenv("HOG_SLOW");
    for (size_t at = 0; at < bytes; at += 4096) {
        memory[at] = 1;
        if (is_slow && at % (1 << 20) == 0) usleep(10000);
    }
    sleep(seconds);
    return unused;
}

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    bytes = strtoul(argv[1], NULL, 10) << 20;
    seconds = argc > 2 ? (unsigned)atoi(argv[2]) : 0;
    if (getenv("HOG_NAME")) prctl(PR_SET_NAME, getenv("HOG_NAME"));
    if (argc < 4) return touch(NULL) != NULL;
    sign_roll();
    for (int count = atoi(argv[3]); count > 0; count--) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, touch, NULL)) return 3;
    }
    syscall(SYS_exit, 0);
}
