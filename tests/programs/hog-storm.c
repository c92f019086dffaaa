/* hog-storm COUNT: loses that many children to the OOM killer, one after the other.
 * If it lives through that, it prints "intact". */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static void outgrow(void) {
    FILE *score = fopen("/proc/self/oom_score_adj", "w"), *roll = fopen("/scene/roll", "a");
    if (!score || !roll) _exit(3);
    prctl(PR_SET_NAME, "hog-storm");
    fputs("1000", score);
    fprintf(roll, "%d %s %s %s\n", getpid(), getenv("SLURM_JOB_ID"), getenv("SLURM_STEP_ID"),
            getenv("SLURM_PROCID"));
    fclose(score);
    fclose(roll);
    for (;;) mmap(NULL, 1 << 20, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
}

int main(int argc, char **argv) {
    prctl(PR_SET_NAME, "storm-parent");
    for (int count = argc > 1 ? atoi(argv[1]) : 0; count > 0; count--) {
        if (fork() == 0) outgrow();
        wait(NULL);
    }
    return puts("intact") < 0;
}
