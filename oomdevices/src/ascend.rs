//! Huawei Ascend NPUs, through DCMI.

use crate::device::pci_address;
use crate::library::{Loaded, call, text};
use crate::{Device, Family, Process};
use std::path::Path;

const PLACES: [&str; 3] = [
    "libdcmi.so",
    "/usr/local/dcmi/libdcmi.so",
    "/usr/local/Ascend/driver/lib64/driver/libdcmi.so",
];
const MAX_CARDS: usize = 64;
/// The call is told no capacity. Huawei's own code allows for 32.
const MAX_PROCESSES: usize = 1024;
const HBM: i32 = 2;
const DDR: i32 = 0;

/// Room for any of DCMI's structures, some of which are larger than its header says.
#[repr(C, align(8))]
struct Buffer([u8; 512]);

impl Buffer {
    fn bytes<const N: usize>(&self, offset: usize) -> [u8; N] {
        std::array::from_fn(|index| self.0[offset + index])
    }

    fn u32_at(&self, offset: usize) -> u32 {
        u32::from_ne_bytes(self.bytes(offset))
    }

    fn mb_at(&self, offset: usize) -> u64 {
        u64::from_ne_bytes(self.bytes(offset)).saturating_mul(1024)
    }
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct ProcessMemory {
    pid: u32,
    bytes: u64,
}

pub struct Ascend;

/// A card and a chip on it. The second generation of the interface has one number for both.
#[derive(Clone, Copy)]
struct Chip<'a> {
    dcmi: &'a Loaded,
    card: Option<i32>,
    number: i32,
}

impl Family for Ascend {
    fn vendor(&self) -> &'static str {
        "huawei"
    }

    fn read(&self, _: &Path) -> Result<Vec<Device>, String> {
        let Some(dcmi) = Loaded::first(&PLACES)? else { return Ok(Vec::new()) };
        let mut version = Buffer([0; 512]);
        let chips = chips(&dcmi)?;
        // SAFETY: the header's types, and the buffer has the length that is given.
        unsafe { call!(dcmi, "dcmi_get_driver_version", &mut version => *mut Buffer, 255 => u32) };
        let new = |index| Device { driver: text(&version.0), ..Device::new(self.vendor(), index) };
        Ok(chips.into_iter().zip(0..).map(|(chip, index)| chip.read(new(index))).collect())
    }
}

fn chips(dcmi: &Loaded) -> Result<Vec<Chip<'_>>, String> {
    let (mut ids, mut count, room) = ([0i32; MAX_CARDS], 0i32, MAX_CARDS as i32);
    // SAFETY: the header's types, and `ids` has `room` entries.
    let (has_cards, status) = unsafe {
        let first = call!(dcmi, "dcmi_init");
        if first == Some(0) {
            (
                true,
                call!(dcmi, "dcmi_get_card_list", &mut count => *mut i32, ids.as_mut_ptr() => *mut i32, room => i32),
            )
        } else if let second @ (None | Some(..=-1 | 1..)) = call!(dcmi, "dcmiv2_init") {
            return Err(first.or(second).map_or("the library has no dcmi_init".into(), |it| {
                format!("dcmi_init failed with {it}")
            }));
        } else {
            (
                false,
                call!(dcmi, "dcmiv2_get_device_list", ids.as_mut_ptr() => *mut i32, &mut count => *mut i32, room => i32),
            )
        }
    };
    if status != Some(0) {
        return Err("its cards cannot be listed".into());
    }
    let on_card = |&id: &i32| {
        let mut chips = 1;
        if has_cards {
            // SAFETY: the header's types. A card that does not answer is still shown, as one chip.
            unsafe {
                call!(dcmi, "dcmi_get_device_num_in_card", id => i32, &mut chips => *mut i32)
            };
        }
        (0..chips.min(room)).map(move |chip| Chip {
            dcmi,
            card: has_cards.then_some(id),
            number: if has_cards { chip } else { id },
        })
    };
    Ok(ids.iter().take(count.try_into().unwrap_or(0)).flat_map(on_card).collect())
}

/// Calls one of the chip's functions, by its names in the two generations. True for success.
macro_rules! ask {
    ($chip:expr, $first:expr, $second:expr $(, $argument:expr => $type:ty)+) => {
        Some(0) == match $chip.card {
            Some(card) => call!($chip.dcmi, &format!("dcmi_get_device_{}", $first), card => i32, $chip.number => i32 $(, $argument => $type)+),
            None => call!($chip.dcmi, &format!("dcmiv2_get_device_{}", $second), $chip.number => i32 $(, $argument => $type)+),
        }
    };
}

impl Chip<'_> {
    fn get(self, name: &str) -> Option<Buffer> {
        let mut buffer = Buffer([0; 512]);
        // SAFETY: every caller names a function that fills one structure, smaller than the buffer.
        unsafe { ask!(self, name, name, &mut buffer => *mut Buffer) }.then_some(buffer)
    }

    fn read(self, mut device: Device) -> Device {
        // Its type and then its name, in 32 bytes each.
        device.name = self
            .get("chip_info")
            .and_then(|info| text(&info.0[32..64]))
            .map(|name| format!("Ascend {name}"));
        device.id = Some(
            self.card.map_or(self.number.to_string(), |card| format!("{card}/{}", self.number)),
        );
        device.pci_address = self
            .get("pcie_info_v2")
            .map(|pci| pci_address(pci.u32_at(16), pci.u32_at(20), pci.u32_at(24), pci.u32_at(28)));
        device.file = self.physical_id().map(|id| format!("/dev/davinci{id}").into());

        let hbm = self
            .get("hbm_info")
            .map(|hbm| (hbm.mb_at(16), hbm.mb_at(0)))
            .filter(|&(_, total)| total > 0);
        let ddr = || {
            let ddr = self.get("memory_info_v3").filter(|ddr| ddr.mb_at(0) > 0)?;
            Some((ddr.mb_at(0).checked_sub(ddr.mb_at(8))?, ddr.mb_at(0)))
        };
        (device.memory_used_kb, device.memory_total_kb) = hbm.or_else(ddr).unzip();
        device.processes = self.processes();
        device.temperature_c =
            self.get("temperature").map(|degrees| i32::from_ne_bytes(degrees.bytes(0)));

        let (mut ecc, kind) = (Buffer([0; 512]), if hbm.is_some() { HBM } else { DDR });
        // SAFETY: the header's types, and the structure is smaller than the buffer.
        if unsafe { ask!(self, "ecc_info", "ecc_info", kind => i32, &mut ecc => *mut Buffer) }
            && ecc.u32_at(0) != 0
        {
            device.set_ecc(Some(ecc.u32_at(4).into()), Some(ecc.u32_at(8).into()));
        }
        match self.get("health").map(|health| health.u32_at(0)) {
            Some(1) => device.add_fault("a minor alarm"),
            Some(2) => device.add_fault("a major alarm"),
            Some(3) => device.add_fault("a critical alarm"),
            Some(u32::MAX) => device.add_fault("not found"),
            _ => {}
        }
        device
    }

    fn processes(self) -> Option<Vec<Process>> {
        let (mut all, mut count) = (vec![ProcessMemory::default(); MAX_PROCESSES], 0i32);
        // SAFETY: the header's types, with far more room than the driver fills.
        unsafe { ask!(self, "resource_info", "proc_mem_info", all.as_mut_ptr() => *mut ProcessMemory, &mut count => *mut i32) }.then_some(())?;
        let process =
            |it: &ProcessMemory| Process { pid: it.pid, memory_kb: Some(it.bytes / 1024) };
        Some(all.get(..count.try_into().ok()?)?.iter().map(process).collect())
    }

    /// The N of `/dev/davinciN`.
    fn physical_id(self) -> Option<u32> {
        let wanted = (self.card?, self.number);
        (0..MAX_CARDS as u32).find(|&id| {
            let (mut card, mut chip) = (-1, -1);
            // SAFETY: the header's types.
            let status = unsafe {
                call!(self.dcmi, "dcmi_get_card_id_device_id_from_phyid", &mut card => *mut i32, &mut chip => *mut i32, id => u32)
            };
            status == Some(0) && (card, chip) == wanted
        })
    }
}
