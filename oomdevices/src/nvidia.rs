//! NVIDIA GPUs, through NVML.

use crate::device::pci_address;
use crate::{Device, Family, Process, library};
use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError, TemperatureSensor};
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device as Gpu, Nvml};
use std::path::Path;

pub struct Nvidia;

impl Family for Nvidia {
    fn vendor(&self) -> &'static str {
        "nvidia"
    }

    fn read(&self, _: &Path) -> Result<Vec<Device>, String> {
        let nvml = match Nvml::init() {
            Err(NvmlError::LibloadingError(error))
                if library::is_absent(&error, "libnvidia-ml.so.1") =>
            {
                return Ok(Vec::new());
            }
            // A shutdown could only hang, and the process is about to end.
            started => std::mem::ManuallyDrop::new(started.map_err(|error| error.to_string())?),
        };
        let driver = nvml.sys_driver_version().ok();
        let read = |index| {
            let mut device = Device { driver: driver.clone(), ..Device::new(self.vendor(), index) };
            match nvml.device_by_index(index) {
                Ok(gpu) => read_gpu(&mut device, &gpu),
                Err(error) => note_error(&mut device, &error),
            }
            device
        };
        Ok((0..nvml.device_count().map_err(|error| error.to_string())?).map(read).collect())
    }
}

fn note_error(device: &mut Device, error: &NvmlError) {
    match error {
        NvmlError::GpuLost => {
            device.bus_ok = Some(false);
            device.add_fault("fallen off the bus");
        }
        NvmlError::ResetRequired => device.add_fault("needs a reset"),
        _ => {}
    }
}

fn read_gpu(device: &mut Device, gpu: &Gpu<'_>) {
    (device.name, device.id) = (gpu.name().ok(), gpu.uuid().ok());
    device.pci_address =
        gpu.pci_info().ok().map(|pci| pci_address(pci.domain, pci.bus, pci.device, 0));
    // Under MIG several jobs open this file, and the figures are those of the whole GPU.
    let is_split = gpu.mig_mode().is_ok_and(|mode| mode.current != 0);
    device.file = gpu
        .minor_number()
        .ok()
        .filter(|_| !is_split)
        .map(|minor| format!("/dev/nvidia{minor}").into());

    let memory = gpu.memory_info().map(|memory| [memory.total, memory.used]);
    if let Some([total, used]) =
        memory.inspect_err(|error| note_error(device, error)).ok().or_else(|| old_memory(gpu))
    {
        (device.memory_total_kb, device.memory_used_kb) = (Some(total / 1024), Some(used / 1024));
    }
    device.processes = processes(gpu);
    device.temperature_c =
        gpu.temperature(TemperatureSensor::Gpu).ok().and_then(|degrees| degrees.try_into().ok());
    let errors = |kind| gpu.total_ecc_errors(kind, EccCounter::Volatile).ok();
    device.set_ecc(errors(MemoryError::Corrected), errors(MemoryError::Uncorrected));
    device.judge_memory(remapping_is_sound(gpu), "row remapping is pending or has failed");
}

/// One that both computes and draws is in both of NVML's lists.
fn processes(gpu: &Gpu<'_>) -> Option<Vec<Process>> {
    let mut all = gpu.running_compute_processes().ok()?;
    let mut drawing = gpu.running_graphics_processes().unwrap_or_default();
    drawing.retain(|it| all.iter().all(|other| other.pid != it.pid));
    all.extend(drawing);
    let kb = |used| if let UsedGpuMemory::Used(bytes) = used { Some(bytes / 1024) } else { None };
    Some(
        all.into_iter()
            .map(|it| Process { pid: it.pid, memory_kb: kb(it.used_gpu_memory) })
            .collect(),
    )
}

/// Total and used bytes, from a driver older than 510.
fn old_memory(gpu: &Gpu<'_>) -> Option<[u64; 2]> {
    let function = gpu.nvml().lib().nvmlDeviceGetMemoryInfo.as_ref().ok()?;
    let mut memory = [0u64; 3];
    // SAFETY: the handle is live, and nvmlMemory_t is three u64: total, free and used.
    let status = unsafe { function(gpu.handle(), memory.as_mut_ptr().cast()) };
    (status == 0).then_some([memory[0], memory[2]])
}

fn remapping_is_sound(gpu: &Gpu<'_>) -> Option<bool> {
    let function = gpu.nvml().lib().nvmlDeviceGetRemappedRows.as_ref().ok()?;
    let [mut corrected, mut uncorrected, mut pending, mut failed] = [0; 4];
    // SAFETY: the handle is live, and each pointer is to an unsigned int.
    let status = unsafe {
        function(gpu.handle(), &mut corrected, &mut uncorrected, &mut pending, &mut failed)
    };
    (status == 0).then_some(pending == 0 && failed == 0)
}
