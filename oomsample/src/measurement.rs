//! Puts the cgroup's peak and the processes' workload together.

use crate::peak::PeakBounds;
use crate::workload::Workload;
use oomreport::{Blur, Held, Measurement, Peak, Spare};

/// Fewer files, or an eighth of the peak, fit into the margin of a size.
const FEWEST_FILES_KB: u64 = 6 << 10;
const FEWEST_WRITES_KB: u64 = 8 << 10;
/// The kernel lets a writer run ahead of the disk by a share of the job's free memory.
const MOST_ROOM_FOR_WRITES_KB: u64 = 256 << 10;

pub fn measurement(bounds: &PeakBounds, workload: Workload) -> Option<Measurement> {
    let whole = of_peak(bounds.peak()?, bounds.most_dirty_kb, workload);
    Some(Measurement { blur: bounds.blur(), after_ms: bounds.after_ms, ..whole })
}

/// The largest process's figure includes its mapped files, and any spike between two samples.
pub fn of_processes(workload: Workload, largest_rss_kb: u64) -> Measurement {
    let kb = workload.job_kb.max(largest_rss_kb.saturating_sub(workload.files_kb));
    of_peak(Peak { least_kb: kb, most_kb: kb }, 0, workload)
}

fn of_peak(peak: Peak, dirty_kb: u64, workload: Workload) -> Measurement {
    let with_margin = |kb: u64| kb.saturating_add(kb / 4);
    let at_least = |kb: u64, least_kb: u64| if kb >= least_kb { kb } else { 0 };
    let notable_kb = FEWEST_FILES_KB.max(peak.most_kb / 8);
    let spare = Spare {
        writes_kb: at_least(dirty_kb.min(MOST_ROOM_FOR_WRITES_KB), FEWEST_WRITES_KB),
        workers_kb: with_margin(at_least(
            workload.together_kb.saturating_sub(peak.most_kb),
            notable_kb,
        )),
        heap_kb: workload.heap_limit_kb.saturating_sub(with_margin(peak.most_kb)),
    };
    // Otherwise the samples have missed the peak, and those programs may not have held it.
    let shows_the_peak =
        workload.job_kb >= peak.least_kb / 4 * 3 && workload.held_kb() >= peak.least_kb / 3;
    let is_near = workload.job_kb >= peak.least_kb / 8 * 7;
    let holders = workload.holders.into_iter().filter(|_| shows_the_peak);
    Measurement {
        peak,
        blur: Blur::Processes,
        files_kb: at_least(workload.files_kb, notable_kb),
        spare,
        after_ms: workload.after_ms,
        holders: holders.map(|it| Held { is_estimate: it.is_estimate || !is_near, ..it }).collect(),
    }
}
