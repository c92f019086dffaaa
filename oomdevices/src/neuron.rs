//! AWS Trainium and Inferentia, through the Neuron driver's files in sysfs.

use crate::sysfs::{number, numbered, text, word};
use crate::{Device, Family};
use std::path::Path;

pub struct Neuron;

impl Family for Neuron {
    fn vendor(&self) -> &'static str {
        "aws"
    }

    fn read(&self, sysfs: &Path) -> Result<Vec<Device>, String> {
        let found = numbered(&sysfs.join("devices/virtual/neuron_device"), "neuron");
        Ok(found
            .iter()
            .map(|(index, folder)| read_device(Device::new(self.vendor(), *index), folder, sysfs))
            .collect())
    }
}

fn read_device(mut device: Device, folder: &Path, sysfs: &Path) -> Device {
    device.name = word(folder.join("info/architecture/device_name"));
    device.id = word(folder.join("info/serial_number"));
    device.file = Some(format!("/dev/neuron{}", device.index).into());
    device.driver = word(sysfs.join("module/neuron/version"));

    // "total" is what is in use now. A sum that lacks a core would understate it.
    let cores = numbered(folder, "neuron_core");
    let used = cores.iter().try_fold(0u64, |sum, (_, core)| {
        sum.checked_add(number(core.join("stats/memory_usage/device_mem/total"))?)
    });
    device.memory_used_kb = used.filter(|_| !cores.is_empty()).map(|bytes| bytes / 1024);
    let capacity = number::<u64>(sysfs.join("class/neuron_device/neuron_soc/hbm_capacity"));
    device.memory_total_kb =
        capacity.filter(|&gib| gib > 0).and_then(|gib| gib.checked_mul(1 << 20));

    // Driver 2.31 moved these files.
    let links = ["info/connected_devices", "connected_devices"]
        .iter()
        .find_map(|name| text(folder.join(name)));
    device.links = links
        .and_then(|list| list.split_terminator(',').map(|id| id.trim().parse().ok()).collect());
    let errors = |kind: &str| {
        let of = |memory: &&str| {
            let places = ["health_status/ecc_counters", "stats/hardware"];
            places.iter().find_map(|place| {
                number::<u64>(folder.join(format!("{place}/{memory}_ecc_{kind}")))
            })
        };
        ["mem", "sram"].iter().filter_map(of).reduce(u64::saturating_add)
    };
    device.set_ecc(errors("corrected"), errors("uncorrected"));

    if let Some(unhealthy) = text(folder.join("health_status/unhealthy_components")) {
        let is_reachable = unhealthy != "device_unreachable";
        device.bus_ok =
            Some(is_reachable && !unhealthy.contains("link") && !unhealthy.contains("pcie"));
        let memory_ok = is_reachable.then(|| !unhealthy.contains("hbm"));
        device.memory_ok = device.memory_ok.into_iter().chain(memory_ok).min();
        if !unhealthy.is_empty() {
            device.add_fault(&format!("unhealthy: {unhealthy}"));
        }
    }
    device
}
