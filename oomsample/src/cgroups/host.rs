//! The node's own memory, which stands for the root cgroup.

use super::files::read_short;
use std::path::Path;

const NUMA_NODES: &str = "/sys/devices/system/node";

/// Without the memory of GPUs that are NUMA nodes, as on GH200, which `/proc/meminfo` counts too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostMemory {
    pub total_kb: u64,
    pub available_kb: u64,
}

fn value_kb(text: &[u8], key: &str) -> Option<u64> {
    let (_, rest) = str::from_utf8(text).ok()?.split_once(&format!("{key}:"))?;
    rest.split_whitespace().next()?.parse().ok()
}

/// One line of `/proc/meminfo`.
pub fn meminfo_kb(key: &str) -> Option<u64> {
    value_kb(read_short("/proc/meminfo".as_ref(), &mut [0; 4096]).ok()?, key)
}

impl HostMemory {
    pub fn read() -> Option<Self> {
        let mut buffer = [0; 256];
        let start = read_short("/proc/meminfo".as_ref(), &mut buffer).ok()?;
        let mut host = Self {
            total_kb: value_kb(start, "MemTotal")?,
            available_kb: value_kb(start, "MemAvailable")?,
        };
        for node in gpu_nodes() {
            let start =
                read_short(format!("{NUMA_NODES}/node{node}/meminfo").as_ref(), &mut buffer)
                    .ok()?;
            host.total_kb = host.total_kb.saturating_sub(value_kb(start, "MemTotal")?);
            host.available_kb = host.available_kb.saturating_sub(value_kb(start, "MemFree")?);
        }
        Some(host)
    }
}

/// NVIDIA's driver adds a GPU's memory as a node with no CPU and only movable pages. Asking the driver could hang.
fn gpu_nodes() -> Vec<u32> {
    if !Path::new("/proc/driver/nvidia").exists() {
        return Vec::new();
    }
    let [mut nodes, with_cpus, with_normal_memory] =
        ["has_memory", "has_cpu", "has_normal_memory"].map(numa_nodes);
    nodes.retain(|node| !with_cpus.contains(node) && !with_normal_memory.contains(node));
    nodes
}

/// From a list such as `0-1,9`.
fn numa_nodes(file: &str) -> Vec<u32> {
    let list = std::fs::read_to_string(format!("{NUMA_NODES}/{file}")).unwrap_or_default();
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten().collect()
}
