/* The input of bindgen: build.rs picks from Slurm's header what the plugin uses. */
#include <slurm/spank.h>
