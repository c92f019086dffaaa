//! What the cgroups show a user: how many processes were killed, and which limit was met.

use super::place::Place;
use nix::sys::eventfd::EventFd;
use oomparse::cgroup::Version;
use oomsample::cgroups::Hierarchy;

enum Witness {
    /// How often the cgroup has run out.
    V2(u64),
    V1(Option<EventFd>),
}

pub struct Counters {
    hierarchy: Hierarchy,
    leaf: (Vec<u8>, u64),
    job: (Vec<u8>, u64),
    /// The job's cgroup comes first.
    limits: Vec<(Vec<u8>, Witness)>,
}

/// What has happened since the last look.
#[derive(Default)]
pub struct News {
    /// In our own cgroup, which can have other processes than the command's.
    pub kills: u64,
    /// In the rest of the job. v1 does not show them.
    pub kills_elsewhere: u64,
    /// The cgroup whose limit was met. Without one, the node may have run out.
    pub limit: Option<Vec<u8>>,
}

fn times_run_out(hierarchy: &Hierarchy, cgroup: &[u8]) -> u64 {
    let count = |file| hierarchy.keyed(cgroup, file, "oom");
    // Before Linux 5.2, the second file has only the cgroup's own events.
    count("memory.events.local").or_else(|_| count("memory.events")).unwrap_or(0)
}

impl Counters {
    pub fn new(Place { hierarchy, leaf, job, .. }: &Place) -> Self {
        let counter = |cgroup: &[u8]| (cgroup.to_vec(), hierarchy.kills(cgroup).unwrap_or(0));
        let witness = |cgroup: &[u8]| match hierarchy.version {
            Version::V1 => Witness::V1(hierarchy.oom_event(cgroup).ok()),
            Version::V2 => Witness::V2(times_run_out(hierarchy, cgroup)),
        };
        // A step with all of its job's memory can meet its own limit first.
        let inside = oomsample::cgroups::ancestors(leaf).take_while(|it| it.len() > job.len());
        let mut limited = Vec::from_iter(inside.chain([&job[..]]));
        limited.retain(|it| hierarchy.limit(it).is_ok_and(|limit| limit.kb().is_some()));
        Self {
            hierarchy: hierarchy.clone(),
            leaf: counter(leaf),
            job: counter(job),
            limits: limited.into_iter().rev().map(|it| (it.to_vec(), witness(it))).collect(),
        }
    }

    pub fn limited(&self) -> Vec<&[u8]> {
        self.limits.iter().map(|(cgroup, _)| &cgroup[..]).collect()
    }

    pub fn take_news(&mut self) -> News {
        let hierarchy = &self.hierarchy;
        let rise = |(cgroup, last): &mut (Vec<u8>, u64)| {
            let now = hierarchy.kills(cgroup).unwrap_or(*last);
            now.saturating_sub(std::mem::replace(last, now))
        };
        // In this order, a kill in between counts as our own, and not as another's too.
        let (in_the_job, kills) = (rise(&mut self.job), rise(&mut self.leaf));
        self.job.1 +=
            kills.saturating_sub(in_the_job) * u64::from(hierarchy.version == Version::V2);
        let mut limit = None;
        for (cgroup, witness) in &mut self.limits {
            let has_run_out = match witness {
                Witness::V1(event) => {
                    event.as_ref().is_some_and(|it| it.read().is_ok())
                        && hierarchy.may_have_run_out(cgroup)
                }
                Witness::V2(last) => {
                    let now = times_run_out(hierarchy, cgroup);
                    std::mem::replace(last, now) < now
                }
            };
            limit = limit.or(has_run_out.then(|| cgroup.clone()));
        }
        News { kills, kills_elsewhere: in_the_job.saturating_sub(kills), limit }
    }
}
