use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// One accelerator. What its vendor does not tell is `None`, never zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Device {
    /// `nvidia`, `amd`, `intel`, `huawei` or `aws`.
    pub vendor: String,
    /// Its number among its vendor's on this node.
    pub index: u32,
    /// The product.
    pub name: Option<String>,
    /// The vendor's own identifier, such as a UUID.
    pub id: Option<String>,
    /// Such as `0000:3b:00.0`.
    pub pci_address: Option<String>,
    /// The device file that a job needs in order to use all of it.
    pub file: Option<PathBuf>,
    /// A GPU's second device file, `/dev/dri/cardN`. Slurm can hand it out by either.
    pub card_file: Option<PathBuf>,
    /// The driver's version.
    pub driver: Option<String>,
    /// Its memory in use.
    pub memory_used_kb: Option<u64>,
    /// All its memory.
    pub memory_total_kb: Option<u64>,
    /// Who uses that memory.
    pub processes: Option<Vec<Process>>,
    /// In degrees Celsius.
    pub temperature_c: Option<i32>,
    /// Whether its memory is healthy.
    pub memory_ok: Option<bool>,
    /// Whether its bus is healthy.
    pub bus_ok: Option<bool>,
    /// Memory errors that were corrected.
    pub ecc_corrected: Option<u64>,
    /// Memory errors that were not.
    pub ecc_uncorrected: Option<u64>,
    /// The indexes of the devices that it is linked to.
    pub links: Option<Vec<u32>>,
    /// What is wrong with it, if anything is known to be.
    pub fault: Option<String>,
    /// Whether it belongs to the step that asked the device service.
    pub in_step: Option<bool>,
}

/// A process's share of a device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Process {
    /// The process.
    pub pid: u32,
    /// What it holds there.
    pub memory_kb: Option<u64>,
}

impl Device {
    /// Whether it is a step's, given which files that step may open. A file that is no GRES is open
    /// to every step, so one that is refused decides.
    pub fn is_admitted(&self, admits: impl Fn(&Path) -> Option<bool>) -> Option<bool> {
        self.file.iter().chain(&self.card_file).filter_map(|file| admits(file)).min()
    }

    pub(crate) fn new(vendor: &str, index: u32) -> Self {
        Self { vendor: vendor.into(), index, ..Self::default() }
    }

    pub(crate) fn add_fault(&mut self, fault: &str) {
        self.fault =
            Some(self.fault.take().map_or(fault.into(), |before| format!("{before}, {fault}")));
    }

    /// One bad finding outweighs any number of good ones.
    pub(crate) fn judge_memory(&mut self, is_ok: Option<bool>, fault: &str) {
        self.memory_ok = self.memory_ok.into_iter().chain(is_ok).min();
        if is_ok == Some(false) {
            self.add_fault(fault);
        }
    }

    pub(crate) fn set_ecc(&mut self, corrected: Option<u64>, uncorrected: Option<u64>) {
        (self.ecc_corrected, self.ecc_uncorrected) = (corrected, uncorrected);
        self.judge_memory(uncorrected.map(|count| count == 0), "uncorrected memory errors");
    }
}

pub(crate) fn pci_address(domain: u32, bus: u32, device: u32, function: u32) -> String {
    format!("{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_of_a_gpus_files_can_be_the_gres() {
        let (file, card_file) = (Some("renderD128".into()), Some("card0".into()));
        let gpu = Device { file, card_file, ..Device::default() };
        for (refused, is_its) in [("renderD128", false), ("card0", false), ("card1", true)] {
            assert_eq!(gpu.is_admitted(|file| Some(file != Path::new(refused))), Some(is_its));
        }
        assert_eq!(gpu.is_admitted(|_| None), None);
    }
}
