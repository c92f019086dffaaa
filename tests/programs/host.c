/* host PLUGIN: stands in for slurmstepd. It loads the plugin and calls its hooks on command.
 *
 * Descriptor 1 takes commands, one per line, and answers each with the hook's result and the
 * nanoseconds that it took. Descriptor 2 is the user's stderr; slurmd's log is ./slurmd.log.
 * Preloading fake-node.c makes the working folder the node that the plugin sees. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

typedef int hook(void *spank, int argc, char **argv);

static void *plugin;
static int slurmd_log, has_user;
static struct {
    uint32_t id, pid, status;
} task;

struct option {
    const char *name, *form, *usage;
    int has_value, number;
    int (*callback)(int number, const char *value, int is_remote);
};
static struct option options[8];
static int option_count;

static uint32_t setting(const char *name, uint32_t otherwise) {
    const char *value = getenv(name);
    return value ? (uint32_t)strtoul(value, NULL, 0) : otherwise;
}

int spank_remote(void *spank) { return spank && setting("REMOTE", 1); }

int spank_option_register(const void *spank, const struct option *option) {
    options[option_count++ % 8] = *option;
    return !spank;
}

/* As for --oom-NAME=VALUE. */
static int give_option(const char *name, const char *value) {
    for (const struct option *it = options; it < options + 8 && it->name; it++) {
        if (!strcmp(it->name + strlen("oom-"), name)) return it->callback(it->number, value, spank_remote(&task));
    }
    return -1;
}

int spank_get_item(void *spank, unsigned item, ...) {
    va_list arguments;
    va_start(arguments, item);
    void *out = va_arg(arguments, void *);
    va_end(arguments);
    uint32_t *number = out;
    if (!spank || (item >= 11 && item <= 14 && !task.pid)) return 3002;
    switch (item) {
    case 0: *number = 1000; return 0;
    case 2: *number = 4711; return 0;
    case 3: *number = setting("STEP", 0); return 0;
    case 6: *number = setting("TASKS", 4); return 0;
    case 12: *number = task.id; return 0;
    case 13: *number = task.status; return 0;
    case 14: *number = task.pid; return 0;
    case 26: *(uint64_t *)out = 100; return 0;
    default: return 3001;
    }
}

int spank_getenv(void *spank, const char *name, char *buffer, int length) {
    const char *value = getenv(name);
    return spank && value && snprintf(buffer, (size_t)length, "%s", value) < length ? 0 : 3004;
}

int spank_setenv(const void *spank, const char *name, const char *value, int overwrite) {
    return !spank || setenv(name, value, overwrite);
}

static void say(int to_user, const char *prefix, const char *format, va_list arguments) {
    char text[8192];
    vsnprintf(text, sizeof text, format, arguments);
    if (getenv("LOGGER_DIES")) kill(getpid(), SIGKILL);
    if (to_user && has_user) dprintf(2, "%s%s%s\n", *prefix ? "slurmstepd: " : "", prefix, text);
    dprintf(slurmd_log, "%s%s\n", prefix, text);
}

#define LOGGER(name, to_user, prefix)            \
    void name(const char *format, ...) {         \
        va_list arguments;                       \
        va_start(arguments, format);             \
        say(to_user, prefix, format, arguments); \
        va_end(arguments);                       \
    }
LOGGER(slurm_error, 1, "error: ")
LOGGER(slurm_spank_log, 1, "")
LOGGER(slurm_info, 0, "")
LOGGER(slurm_verbose, 0, "verbose: ")

static int call(const char *name, int argc, char **argv) {
    hook *function = plugin ? (hook *)dlsym(plugin, name) : NULL;
    return function ? function(&task, argc, argv) : 0;
}

static int call_contained(void *name) { return call(name, 0, NULL) != 0; }

/* contain_spank runs a task's hooks in a process that shares memory, but not descriptors. */
static int call_for_task(char *name) {
    static char stack[1 << 20] __attribute__((aligned(16)));
    int status = -1;
    if (!setting("CONTAIN", 0)) return call(name, 0, NULL);
    waitpid(clone(call_contained, stack + sizeof stack, CLONE_VM | SIGCHLD, name), &status, 0);
    return status;
}

static int obey(const char *library, int count, char **words) {
    const char *verb = words[0];
    memset(&task, 0, sizeof task);
    if (!strcmp(verb, "load")) return !(plugin = dlopen(library, RTLD_LAZY));
    if (!strcmp(verb, "unload")) return dlclose(plugin);
    if (!strcmp(verb, "set") && count == 3) return setenv(words[1], words[2], 1);
    if (!strcmp(verb, "unset") && count == 2) return unsetenv(words[1]);
    if (!strcmp(verb, "no-descriptors")) return setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, 3});
    if (!strcmp(verb, "close-stderr")) return close(2);
    
    if (!strcmp(verb, "exit")) return call("slurm_spank_exit", 0, NULL);
    if (!strcmp(verb, "init")) {
        has_user = 0;
        int result = call("slurm_spank_init", count - 1, words + 1);
        has_user = 1;
        return result;
    }
    if (count == 2) return give_option(verb, words[1]);
    if (count != 4) return -1;
    task.id = (uint32_t)atol(words[1]);
    task.pid = (uint32_t)atol(words[2]);
    task.status = (uint32_t)atol(words[3]);
    return call_for_task(strcmp(verb, "fork") ? "slurm_spank_task_exit" : "slurm_spank_task_post_fork");
}

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int main(int argc, char **argv) {
    FILE *commands = fdopen(1, "r");
    char line[4096];
    slurmd_log = open("slurmd.log", O_WRONLY | O_CREAT | O_APPEND, 0600);
    while (argc == 2 && commands && fgets(line, sizeof line, commands)) {
        char *words[64] = {strtok(line, " \n")};
        int count = 0;
        while (count < 63 && words[count]) words[++count] = strtok(NULL, " \n");
        long long start = now();
        int result = count ? obey(argv[1], count, words) : -1;
        dprintf(1, "%d %lld\n", result, now() - start);
    }
    close(slurmd_log);
    return commands ? fclose(commands) : 1;
}
