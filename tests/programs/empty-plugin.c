/* A plugin with our four hooks and nothing in them: the benchmarks' measure of what any plugin costs. */
#if __has_include("slurm/slurm_version.h")
#include <slurm/slurm_version.h>
const unsigned plugin_version = SLURM_VERSION_NUMBER;
#endif
const char plugin_name[] = "empty", plugin_type[] = "spank";

int slurm_spank_init(void) { return 0; }
int slurm_spank_task_post_fork(void) { return 0; }
int slurm_spank_task_exit(void) { return 0; }
int slurm_spank_exit(void) { return 0; }
