/* Stands in for libnvidia-ml.so.1, with two GPUs. Its further modes are "old" and "mig". */
#define VENDOR "NVIDIA"
#include "mode.h"

#define OR_UNSUPPORTED if (is("unsupported")) return 3

int nvmlInit_v2(void) { return start(9); }
int nvmlShutdown(void) { return 0; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { return !snprintf(text, size, "550.54"); }
int nvmlDeviceGetCount_v2(unsigned *count) { return !(*count = 2); }

/* A handle is the GPU's index plus one. */
int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t *gpu) {
    *gpu = index + 1;
    return is("faulty") && index == 1 ? 15 : 0;
}
int nvmlDeviceGetName(uintptr_t gpu, char *text, unsigned size) { return !gpu || !snprintf(text, size, "NVIDIA H100"); }
int nvmlDeviceGetUUID(uintptr_t gpu, char *text, unsigned size) { return !snprintf(text, size, "GPU-%d", (int)gpu); }
int nvmlDeviceGetMinorNumber(uintptr_t gpu, unsigned *minor) { return *minor = (unsigned)gpu - 1, 0; }

int nvmlDeviceGetPciInfo_v3(uintptr_t gpu, unsigned *pci) {
    pci[5] = 0x3a + (unsigned)gpu;
    return 0;
}
int nvmlDeviceGetMigMode(uintptr_t gpu, unsigned *current, unsigned *pending) {
    *current = *pending = gpu && is("mig");
    return 0;
}
int nvmlDeviceGetMemoryInfo(uintptr_t gpu, uint64_t *memory) {
    OR_UNSUPPORTED;
    memory[0] = 80 * GIB, memory[2] = gpu * 12 * GIB;
    return 0;
}
int nvmlDeviceGetMemoryInfo_v2(uintptr_t gpu, uint64_t *memory) {
    OR_UNSUPPORTED;
    if (is("old") || (uint32_t)memory[0] != 0x02000028) return 13;
    memory[1] = 80 * GIB, memory[4] = gpu * 11 * GIB;
    return 0;
}
int nvmlDeviceGetComputeRunningProcesses_v3(uintptr_t gpu, unsigned *count, uint64_t *entries) {
    OR_UNSUPPORTED;
    unsigned room = *count;
    *count = 2;
    if (room < 2) return 7;
    entries[0] = 4242, entries[1] = gpu * GIB, entries[3] = 4243, entries[4] = UINT64_MAX;
    return 0;
}
/* The first of these computes too. */
int nvmlDeviceGetGraphicsRunningProcesses_v3(uintptr_t gpu, unsigned *count, uint64_t *entries) {
    int status = nvmlDeviceGetComputeRunningProcesses_v3(gpu, count, entries);
    if (!status) entries[3] = 4244;
    return status;
}
int nvmlDeviceGetTemperature(uintptr_t gpu, int sensor, unsigned *degrees) {
    OR_UNSUPPORTED;
    return *degrees = 40 + (unsigned)gpu, sensor;
}
int nvmlDeviceGetTotalEccErrors(uintptr_t gpu, int kind, int counter, uint64_t *errors) {
    OR_UNSUPPORTED;
    return *errors = kind == 0 ? 4 + gpu : (uint64_t)is("faulty"), counter;
}
int nvmlDeviceGetRemappedRows(uintptr_t gpu, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
    OR_UNSUPPORTED;
    *corrected = *uncorrected = *pending = 0, *failed = gpu && is("faulty");
    return 0;
}
