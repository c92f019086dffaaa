//! AMD GPUs, through amdgpu's files in sysfs.

use crate::sysfs::{drm_files, number, numbered, text, word};
use crate::{Device, Family};
use std::path::{Path, PathBuf};

pub struct Amd;

impl Family for Amd {
    fn vendor(&self) -> &'static str {
        "amd"
    }

    fn read(&self, sysfs: &Path) -> Result<Vec<Device>, String> {
        let cards = numbered(&sysfs.join("class/drm"), "card")
            .into_iter()
            .map(|(_, card)| card.join("device"));
        let is_amd = |card: &PathBuf| match text(card.join("vendor")) {
            Some(vendor) => vendor == "0x1002",
            None => card.join("mem_info_vram_total").exists(),
        };
        let read = |(card, index): (PathBuf, u32)| {
            read_card(Device::new(self.vendor(), index), &card, sysfs)
        };
        Ok(cards.filter(is_amd).zip(0..).map(read).collect())
    }
}

fn read_card(mut device: Device, card: &Path, sysfs: &Path) -> Device {
    let kb = |name| number::<u64>(card.join(name)).map(|bytes| bytes / 1024);
    // The rest of the line that starts so.
    let field = |name: &str, start: &str| {
        text(card.join(name))?
            .lines()
            .find_map(|line| Some(line.strip_prefix(start)?.trim().to_owned()))
    };
    let count = |name, start| field(name, start)?.parse::<u64>().ok();
    device.name = word(card.join("product_name"));
    device.id = word(card.join("unique_id"));
    device.pci_address = field("uevent", "PCI_SLOT_NAME=");
    (device.file, device.card_file) = drm_files(card);
    device.driver = word(sysfs.join("module/amdgpu/version"));
    // Of an MI300 that is split into partitions, these files fit neither a partition nor the whole.
    let is_in = |file, mode| word(card.join(file)).is_none_or(|current| current == mode);
    if is_in("current_compute_partition", "SPX") && is_in("current_memory_partition", "NPS1") {
        (device.memory_used_kb, device.memory_total_kb) =
            (kb("mem_info_vram_used"), kb("mem_info_vram_total"));
    }
    // The newest cards have no edge sensor, and start with the junction's.
    device.temperature_c =
        numbered(&card.join("hwmon"), "hwmon").iter().find_map(|(_, sensors)| {
            let millidegrees = ["temp1_input", "temp2_input"]
                .iter()
                .find_map(|name| number::<i32>(sensors.join(name)));
            Some(millidegrees? / 1000)
        });
    device.set_ecc(count("ras/umc_err_count", "ce:"), count("ras/umc_err_count", "ue:"));
    device.bus_ok = count("aer_dev_fatal", "TOTAL_ERR_FATAL").map(|errors| errors == 0);
    if device.bus_ok == Some(false) {
        device.add_fault("fatal PCIe errors");
    }
    device
}
