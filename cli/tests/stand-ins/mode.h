/* STAND_IN_<VENDOR> picks how a stand-in library behaves: healthy (the default), faulty,
 * unsupported, broken, hanging or crashing. They check our logic, not our reading of an ABI. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define GIB (1ULL << 30)

static int is(const char *mode) {
    const char *chosen = getenv("STAND_IN_" VENDOR);
    return chosen && !strcmp(chosen, mode);
}

static int start(int failure) {
    printf("A banner, with no newline");
    fflush(stdout);
    while (is("hanging")) pause();
    if (is("crashing")) abort();
    return is("broken") ? failure : 0;
}
