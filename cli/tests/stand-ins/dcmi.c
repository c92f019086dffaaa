/* Stands in for libdcmi.so, with one chip on card 3. Its further mode "ddr" has no HBM.
 * With -DSECOND it has the second generation of the interface. */
#define VENDOR "HUAWEI"
#include "mode.h"

#define AT(type, offset) (*(type *)(out + offset))
#ifdef SECOND
#define CHIP(first, second, ...) int dcmiv2_get_device_##second(int card, __VA_ARGS__)
#define CHECK if (card != 3 || is("unsupported")) return -8255
int dcmiv2_init(void) { return start(-8005); }
int dcmiv2_get_device_list(int *ids, int *count, int room) { return ids[0] = 3, *count = 1, room < 1; }
#else
#define CHIP(first, second, ...) int dcmi_get_device_##first(int card, int chip, __VA_ARGS__)
#define CHECK if (card != 3 || chip != 0 || is("unsupported")) return -8255
int dcmi_init(void) { return start(-8005); }
int dcmi_get_card_list(int *count, int *ids, int room) { return ids[0] = 3, *count = 1, room < 1; }
int dcmi_get_device_num_in_card(int card, int *count) { return *count = 1, card != 3; }
int dcmi_get_driver_version(char *text, unsigned size) { return !snprintf(text, size, "24.1"); }
int dcmi_get_card_id_device_id_from_phyid(int *card, int *chip, unsigned id) { return *card = 3, *chip = 0, id != 5; }
#endif

CHIP(chip_info, chip_info, char *out) {
    CHECK;
    return !strcpy(out + 32, "910B");
}
CHIP(pcie_info_v2, pcie_info_v2, char *out) {
    CHECK;
    return AT(uint32_t, 20) = 0xc1, 0;
}
CHIP(hbm_info, hbm_info, char *out) {
    CHECK;
    return AT(uint64_t, 0) = 65536, AT(uint64_t, 16) = 2048, is("ddr");
}
CHIP(memory_info_v3, memory_info_v3, char *out) {
    CHECK;
    return memset(out, 0, 112), AT(uint64_t, 0) = 8192, AT(uint64_t, 8) = 7168, 0;
}
CHIP(health, health, unsigned *health) {
    CHECK;
    return *health = is("faulty") ? 3 : 0, 0;
}
CHIP(temperature, temperature, int *degrees) {
    CHECK;
    return *degrees = 45, 0;
}
CHIP(ecc_info, ecc_info, int kind, char *out) {
    CHECK;
    return AT(int, 0) = kind == 2, AT(uint32_t, 4) = 7, AT(uint32_t, 8) = (uint32_t)is("faulty"), 0;
}
CHIP(resource_info, proc_mem_info, char *out, int *count) {
    CHECK;
    return AT(int, 0) = 4242, AT(uint64_t, 8) = GIB, *count = 1, 0;
}
