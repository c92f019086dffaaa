/* sbatch PLUGIN [KEY]: what sbatch does with a plugin, for a job with --mem=800. It prints the job's --mem.
 * With KEY, the job has --oom-size=KEY. */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

struct option {
    const char *name, *form, *usage;
    int has_value, number;
    int (*callback)(int, const char *, int);
};
typedef int hook(void *, int, const char **);

int opt, sbopt;
static struct option size;
static char memory[32] = "800M";

int spank_remote(const void *spank) { return spank == NULL; }

int spank_option_register(const void *spank, const struct option *option) {
    if (spank && !strcmp(option->name, "oom-size")) size = *option;
    return 0;
}

int spank_unset_job_env(const char *name) { return name == NULL; }

bool slurm_option_isset(const void *options, const char *name) { return options && !strcmp(name, "mem"); }

const char *slurm_option_get(const void *options, const char *name) {
    return slurm_option_isset(options, name) ? memory : NULL;
}

int slurm_option_set(const void *options, const char *name, const char *value, bool is_early) {
    if (is_early || !slurm_option_isset(options, name)) return -1;
    return snprintf(memory, sizeof memory, "%s", value) < 0;
}

/* The plugin must find these, and calls none of them here. */
#define UNUSED(name) void name(void) {}
UNUSED(spank_get_item)
UNUSED(spank_getenv)
UNUSED(spank_setenv)
UNUSED(slurm_info)
UNUSED(slurm_error)
UNUSED(slurm_verbose)
UNUSED(slurm_spank_log)

int main(int argc, char **argv) {
    const char *arguments[] = {"max_retries=2"};
    void *plugin = argc > 1 ? dlopen(argv[1], RTLD_NOW) : NULL;
    if (!plugin) return 2;
    ((hook *)dlsym(plugin, "slurm_spank_init"))(&opt, 1, arguments);
    if (argc > 2) size.callback(size.number, argv[2], 0);
    ((hook *)dlsym(plugin, "slurm_spank_init_post_opt"))(&opt, 1, arguments);
    return puts(memory) < 0;
}
