/* Stands in for libze_loader.so.1, with one GPU of two memory modules and the host's.
 * With -DOLD it is a loader from before zesInit. Offsets are written out, apart from the reader's. */
#define VENDOR "INTEL"
#include "mode.h"

#define AT(type, offset) (*(type *)(out + offset))
#define NEEDS(stype) if (is("unsupported") || AT(uint32_t, 0) != stype) return 0x78000003

static int list(uintptr_t of, uint32_t *count, uintptr_t *handles, uint32_t length) {
    for (uint32_t at = 0; handles && at < length && at < *count; at++) handles[at] = at + 1;
    *count = length;
    return !of;
}

#ifdef OLD
int zeInit(int flags) { return flags == 1 && getenv("ZES_ENABLE_SYSMAN") ? start(1) : 1; }
#define zesDriverGet zeDriverGet
#define zesDeviceGet zeDeviceGet
#else
int zesInit(int flags) { return is("driverless") ? 0x78000001 : start(0x70010000) + flags; }
#endif
int zesDriverGet(uint32_t *count, uintptr_t *all) { return list(1, count, all, 1); }
int zesDeviceGet(uintptr_t of, uint32_t *count, uintptr_t *all) { return list(of, count, all, 1); }
int zesDeviceEnumMemoryModules(uintptr_t of, uint32_t *count, uintptr_t *all) { return list(of, count, all, 3); }
int zesDeviceEnumTemperatureSensors(uintptr_t of, uint32_t *count, uintptr_t *all) { return list(of, count, all, 3); }

int zesDeviceGetProperties(uintptr_t device, char *out) {
    strcpy(out + 128, "Intel Max 1550");
    strcpy(out + 580, "unknown");
    strcpy(out + 708, "1.3.27");
    AT(uint8_t, 127) = 0xab;
    return !device || AT(uint32_t, 0) != 1 || AT(uint32_t, 16) != 3;
}
int zesDevicePciGetProperties(uintptr_t device, char *out) {
    NEEDS(0x02);
    return AT(uint32_t, 20) = 0x9a, !device;
}
int zesMemoryGetProperties(uintptr_t module, char *out) {
    NEEDS(0x0b);
    return AT(uint32_t, 28) = module < 3, AT(uint64_t, 32) = module == 2 ? 64 * GIB : 0, 0;
}
int zesMemoryGetState(uintptr_t module, char *out) {
    NEEDS(0x1e);
    AT(uint32_t, 16) = is("faulty") && module == 2 ? 3 : 1;
    return AT(uint64_t, 24) = 60 * GIB, AT(uint64_t, 32) = module == 2 ? 0 : 64 * GIB, 0;
}
int zesTemperatureGetProperties(uintptr_t sensor, char *out) {
    NEEDS(0x14);
    return AT(uint32_t, 16) = (uint32_t)sensor - 1, 0;
}
int zesTemperatureGetState(uintptr_t sensor, double *degrees) { return *degrees = 49.6 + (double)sensor, 0; }
int zesDevicePciGetState(uintptr_t device, char *out) {
    NEEDS(0x17);
    return AT(uint32_t, 16) = is("faulty") ? 3 : 1, !device;
}
int zesDeviceGetState(uintptr_t device, char *out) {
    NEEDS(0x15);
    return AT(uint32_t, 16) = (uint32_t)is("faulty"), !device;
}
int zesDeviceProcessesGetState(uintptr_t device, uint32_t *count, char *out) {
    if (is("unsupported")) return 0x78000003;
    if (out) AT(uint32_t, 16) = 4242, AT(uint64_t, 24) = GIB;
    return *count = 1, !device;
}
