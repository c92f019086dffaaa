/* Stands in for SGI's libjob: every process is in container 77, unless LIBJOB_FAILS is set. */
#include <stdint.h>
#include <stdlib.h>
#include <sys/types.h>

#ifndef WITHOUT_SYMBOL
uint64_t job_getjid(pid_t pid) { return pid > 0 && !getenv("LIBJOB_FAILS") ? 77 : UINT64_MAX; }
#endif
