//! Intel GPUs, through Level Zero Sysman.

mod abi;

use crate::device::pci_address;
use crate::library::{Loaded, call, text};
use crate::{Device, Family, Process, sysfs};
use abi::*;
use std::ffi::c_void;
use std::path::Path;
use std::ptr::null_mut;

type Handle = *mut c_void;

const NO_DRIVER: i32 = 0x7800_0001;
const DEVICE_LOST: i32 = 0x7000_0001;
const ON_DEVICE: u32 = 1;
const CORE_PROPERTIES: u32 = 0x03;
/// Lists can grow between the call that counts and the one that fills.
const HEADROOM: u32 = 16;

pub struct Intel;

impl Family for Intel {
    fn vendor(&self) -> &'static str {
        "intel"
    }

    fn read(&self, sysfs: &Path) -> Result<Vec<Device>, String> {
        let Some(library) = Loaded::first(&["libze_loader.so.1"])? else { return Ok(Vec::new()) };
        let sysman = Sysman(library);
        let read =
            |(handle, index)| sysman.device(Device::new(self.vendor(), index), handle, sysfs);
        Ok(sysman.devices()?.into_iter().zip(0..).map(read).collect())
    }
}

struct Sysman(Loaded);

/// Level Zero's two calls for a list: one for its length, and one for its entries.
fn list<T>(
    empty: impl Fn() -> T,
    fill: impl Fn(&mut u32, *mut T) -> Option<i32>,
) -> Option<Vec<T>> {
    let mut count = 0;
    fill(&mut count, null_mut()).filter(|&status| status == 0)?;
    if count == 0 {
        return Some(Vec::new());
    }
    count = count.min(1 << 16) + HEADROOM;
    let mut entries: Vec<_> = (0..count).map(|_| empty()).collect();
    fill(&mut count, entries.as_mut_ptr()).filter(|&status| status == 0)?;
    entries.truncate(count as usize);
    Some(entries)
}

impl Sysman {
    fn devices(&self) -> Result<Vec<Handle>, String> {
        // SAFETY: these are the header's types. The process has no other thread: see `Family::read`.
        let (prefix, status) = unsafe {
            match call!(self.0, "zesInit", 0 => u32) {
                Some(status) => ("zes", status),
                None => {
                    // Loaders before 1.9 have only this way in.
                    std::env::set_var("ZES_ENABLE_SYSMAN", "1");
                    ("ze", call!(self.0, "zeInit", 1 => u32).ok_or("the loader has no zesInit")?)
                }
            }
        };
        match status {
            0 => {}
            // The loader comes with many programs, also where there is no Intel GPU.
            NO_DRIVER => return Ok(Vec::new()),
            error => return Err(format!("{prefix}Init failed with {error:#x}")),
        }
        // SAFETY: the header's types, and `list` gives room for `count` entries.
        let drivers = list(null_mut, |count, drivers| unsafe {
            call!(self.0, &format!("{prefix}DriverGet"), count => *mut u32, drivers => *mut Handle)
        });
        let of_driver = |driver| self.entries(&format!("{prefix}DeviceGet"), driver, null_mut);
        let devices = drivers
            .and_then(|drivers| drivers.into_iter().map(of_driver).collect::<Option<Vec<_>>>());
        Ok(devices.ok_or("its devices cannot be listed")?.concat())
    }

    fn entries<T>(&self, name: &str, of: Handle, empty: impl Fn() -> T) -> Option<Vec<T>> {
        // SAFETY: every caller names a function of this shape, and `list` gives room for `count` entries.
        list(empty, |count, entries| unsafe {
            call!(self.0, name, of => Handle, count => *mut u32, entries => *mut T)
        })
    }

    /// The error is the call's status, if the library has the function.
    fn fill<T>(&self, name: &str, of: Handle, mut value: T) -> Result<T, Option<i32>> {
        // SAFETY: every caller names a function that takes a handle and fills a `T`.
        match unsafe { call!(self.0, name, of => Handle, &mut value => *mut T) } {
            Some(0) => Ok(value),
            status => Err(status),
        }
    }

    fn get<T: Typed>(&self, name: &str, of: Handle) -> Option<T> {
        self.fill(name, of, T::empty()).ok()
    }

    fn device(&self, mut device: Device, handle: Handle, sysfs: &Path) -> Device {
        let mut properties = DeviceProperties::empty();
        properties.core_stype = CORE_PROPERTIES;
        if let Ok(properties) = self.fill("zesDeviceGetProperties", handle, properties) {
            device.name = text(&properties.model).or_else(|| text(&properties.name));
            device.driver = text(&properties.driver);
            device.id = Some(u128::from_be_bytes(properties.uuid))
                .filter(|&id| id != 0)
                .map(|id| format!("{id:032x}"));
        }
        if let Some(PciProperties { address: [domain, bus, slot, function], .. }) =
            self.get("zesDevicePciGetProperties", handle)
        {
            let address = pci_address(domain, bus, slot, function);
            (device.file, device.card_file) =
                sysfs::drm_files(&sysfs.join("bus/pci/devices").join(&address));
            device.pci_address = Some(address);
        }
        self.memory(&mut device, handle);
        device.processes =
            self.entries("zesDeviceProcessesGetState", handle, ProcessState::empty).map(|all| {
                all.iter()
                    .map(|it| Process { pid: it.pid, memory_kb: Some(it.memory / 1024) })
                    .collect()
            });
        device.temperature_c = self.temperature(handle);

        let link = self.get::<PciState>("zesDevicePciGetState", handle).map(|state| state.status);
        device.bus_ok = link.filter(|status| (1..=3).contains(status)).map(|status| status == 1);
        if device.bus_ok == Some(false) {
            device.add_fault("a poor PCIe link");
        }
        match self.fill("zesDeviceGetState", handle, DeviceState::empty()) {
            Ok(state) if state.reset != 0 => device.add_fault("needs a reset"),
            Err(Some(DEVICE_LOST)) => device.add_fault("lost"),
            _ => {}
        }
        device
    }

    fn memory(&self, device: &mut Device, handle: Handle) {
        let (mut sizes, mut worst_health) = (Vec::new(), 0);
        for module in
            self.entries("zesDeviceEnumMemoryModules", handle, null_mut).unwrap_or_default()
        {
            let properties = self.get::<MemoryProperties>("zesMemoryGetProperties", module);
            // An integrated GPU lists the host's memory.
            if properties.as_ref().is_some_and(|it| it.location != ON_DEVICE) {
                continue;
            }
            let state = self.get::<MemoryState>("zesMemoryGetState", module);
            worst_health = worst_health.max(state.as_ref().map_or(0, |state| state.health));
            sizes.push(state.zip(properties).and_then(|(state, properties)| {
                let total =
                    [state.size, properties.physical_size].into_iter().find(|&size| size > 0)?;
                Some((total.checked_sub(state.free)? / 1024, total / 1024))
            }));
        }
        let sum = sizes.into_iter().reduce(|a, b| a.zip(b).map(|(a, b)| (a.0 + b.0, a.1 + b.1)));
        (device.memory_used_kb, device.memory_total_kb) = sum.flatten().unzip();
        device.judge_memory((worst_health > 0).then_some(worst_health == 1), "degraded memory");
    }

    /// The hottest of the sensors for the whole device and for its GPU.
    fn temperature(&self, handle: Handle) -> Option<i32> {
        let sensors = self.entries("zesDeviceEnumTemperatureSensors", handle, null_mut)?;
        let read = |sensor| {
            self.get::<TemperatureProperties>("zesTemperatureGetProperties", sensor)
                .filter(|it| it.sensor <= 1)?;
            self.fill("zesTemperatureGetState", sensor, f64::NAN)
                .ok()
                .filter(|degrees| degrees.is_finite())
        };
        sensors.into_iter().filter_map(read).map(|degrees| degrees.round() as i32).max()
    }
}
