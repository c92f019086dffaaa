//! The accelerators' own figures, which show that it was not their memory that ran out.

use crate::{Line, Size};
use oomparse::Printable;
use serde::Deserialize;
use std::time::Duration;

/// These keep the line under the 1024 bytes at which Slurm splits it.
const MAX_TEXT: usize = 48;
const MAX_LIST: usize = 600;

/// One of the step's devices, as the device service reported it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceUse {
    is_gpu: bool,
    label: String,
    used_kb: Option<u64>,
    total_kb: Option<u64>,
    fault: Option<String>,
}

/// The keys that matter here, of a line of the service.
#[derive(Deserialize)]
struct Answer {
    vendor: String,
    index: u32,
    name: Option<String>,
    memory_used_kb: Option<u64>,
    memory_total_kb: Option<u64>,
    fault: Option<String>,
    in_step: Option<bool>,
}

fn shown(text: Option<String>) -> Option<String> {
    let text = text.filter(|text| !text.is_empty())?;
    Some(Printable::new(text.as_bytes()).to_string().chars().take(MAX_TEXT).collect())
}

impl DeviceUse {
    /// Reads a line of the service. `None` unless it is a device that is proven to be the step's.
    pub fn parse(line: &[u8]) -> Option<Self> {
        let answer =
            serde_json::from_slice::<Answer>(line).ok().filter(|it| it.in_step == Some(true))?;
        let is_gpu = matches!(answer.vendor.as_str(), "nvidia" | "intel" | "amd");
        let kind = if is_gpu { "GPU" } else { "device" };
        let name = shown(answer.name).map(|name| format!(" ({name})")).unwrap_or_default();
        let device = Self {
            is_gpu,
            label: format!("{kind} {}{name}", answer.index),
            used_kb: answer.memory_used_kb,
            total_kb: answer.memory_total_kb,
            fault: shown(answer.fault),
        };
        (device.used_kb.is_some() || device.fault.is_some()).then_some(device)
    }

    /// Whether it is of a kind that Slurm hands out as the GRES `gpu`.
    pub fn is_gpu(&self) -> bool {
        self.is_gpu
    }

    /// The line for all of a step's devices, which were read `delay` after the report.
    /// `is_prompt` says that the report came at the moment of the kill.
    pub fn line(devices: &[Self], node: &str, delay: Duration, is_prompt: bool) -> Option<Line> {
        let mut devices: Vec<_> = devices.iter().collect();
        devices.sort_by_key(|device| device.fault.is_none());
        let mut list = devices.first()?.describe();
        for (shown, device) in devices.iter().enumerate().skip(1) {
            if list.len() > MAX_LIST {
                list += &format!("; and {} more", devices.len() - shown);
                break;
            }
            list += &format!("; {}", device.describe());
        }
        let event = if is_prompt { "the kill" } else { "this report" };
        let tenths = delay.as_millis().div_ceil(100).max(1);
        Some(Line::note(format!(
            "{list} just after {event} (read on {node} within {}.{} s; \
             what the victim had already freed is not counted).",
            tenths / 10,
            tenths % 10
        )))
    }

    fn describe(&self) -> String {
        let of = self.total_kb.map(|kb| format!(" of {}", Size::kb(kb))).unwrap_or_default();
        let used = self.used_kb.map(|kb| format!("had {}{of} in use", Size::kb(kb)));
        let fault = self.fault.as_ref().map(|fault| format!("reported a fault ({fault})"));
        let facts: Vec<_> = fault.into_iter().chain(used).collect();
        format!("{} {}", self.label, facts.join(" and "))
    }
}
