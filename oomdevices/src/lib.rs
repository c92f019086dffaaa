//! Reads accelerators' memory and health. Only the command uses it, never the plugin.

#![deny(unsafe_code)]
#![warn(missing_docs)]

mod amd;
#[allow(unsafe_code)]
mod ascend;
#[allow(unsafe_code)]
mod bpf;
mod device;
#[allow(unsafe_code)]
mod intel;
#[allow(unsafe_code)]
mod library;
mod neuron;
#[allow(unsafe_code)]
mod nvidia;
mod step_filter;
mod sysfs;

pub use device::{Device, Process};
pub use step_filter::StepFilter;

use std::path::Path;

/// One vendor's devices.
pub trait Family: Sync {
    /// Its word in [`Device::vendor`].
    fn vendor(&self) -> &'static str;

    /// Its devices, with their driver's version and their state. None if the family is absent.
    ///
    /// This can hang, crash, print and set environment variables. Give it a process of its own.
    fn read(&self, sysfs: &Path) -> Result<Vec<Device>, String>;
}

/// Every family that this release knows.
pub const FAMILIES: &[&dyn Family] =
    &[&nvidia::Nvidia, &amd::Amd, &intel::Intel, &ascend::Ascend, &neuron::Neuron];
