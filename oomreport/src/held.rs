//! What filled the memory, where it was not just the victim.

use crate::{Size, Victim};

/// The amount, if it is at least a tenth of what the cgroup held.
fn large(kb: Option<u64>, victim: &Victim) -> Option<u64> {
    let usage = victim.facts.usage_kb?;
    kb.filter(|&kb| kb >= 1024 && kb >= usage / 10).map(|kb| kb.min(usage))
}

pub(crate) fn shmem_is_large(victim: &Victim) -> bool {
    large(victim.facts.shmem_kb, victim).is_some()
}

/// A list such as `4 x python3 11.2G; kernel 180M`.
pub(crate) fn describe(victim: &Victim) -> Option<String> {
    let Victim { record, facts } = victim;
    let usage = facts.usage_kb?;
    let shmem = large(facts.shmem_kb, victim);
    let mut left = usage - shmem.unwrap_or(0);
    let kernel = large(facts.kernel_kb, victim).map(|kb| kb.min(left));
    left -= kernel.unwrap_or(0);
    let victim_is_main = record.rss_kb.is_some_and(|rss| rss >= usage - usage / 4);
    if victim_is_main && shmem.is_none() && kernel.is_none() {
        return None;
    }

    let mut parts = Vec::new();
    for consumer in &facts.consumers {
        // Resident sizes count shared pages many times, so they can add up to more than there was.
        let kb = consumer.rss_kb.min(left);
        if kb < 1024 || kb < usage / 50 {
            continue;
        }
        left -= kb;
        let count = match consumer.processes {
            1 => String::new(),
            many => format!("{many} x "),
        };
        let capped = if kb < consumer.rss_kb - consumer.rss_kb / 5 { "up to " } else { "" };
        parts.push(format!("{count}{} {capped}{}", consumer.name, Size::kb(kb)));
    }
    let tmpfs = "shared memory or files in tmpfs such as /dev/shm";
    parts.extend(shmem.map(|kb| format!("{tmpfs} {}", Size::kb(kb))));
    parts.extend(kernel.map(|kb| format!("kernel {}", Size::kb(kb))));
    (!parts.is_empty()).then(|| parts.join("; "))
}
