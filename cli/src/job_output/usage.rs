//! What `seff` or `sacct` says of one job, and what follows from that.

use super::signs::Kind;
use oomreport::{Cure, Evidence, MemoryOption, MemoryRequest, Need, Size};

/// Slurm's usual pause between two measurements.
const POLL_SECONDS: u64 = 30;

const MAY_BE_CACHE: &str = "That figure cannot be trusted: it can include the page cache, which fills any limit and is freed when needed.";

#[derive(Clone, Debug, Default)]
pub struct Usage {
    pub job: String,
    /// The job's own, and then its steps'. They can be cut, as in `OUT_OF_ME+`.
    pub states: Vec<String>,
    pub had_sigkill: bool,
    /// On all of its nodes together, or as an option.
    pub total_kb: Option<u64>,
    pub option: Option<MemoryOption>,
    pub nodes: Option<u64>,
    pub cpus: Option<u64>,
    pub has_several_tasks: bool,
    pub used_kb: Option<u64>,
    pub seconds: Option<u64>,
}

impl Usage {
    fn has_state(&self, start: &str) -> bool {
        self.states.iter().any(|state| state.starts_with(start))
    }

    /// Two tables can show one job. Its runs have one id too, but differ in their state or their request.
    pub fn is_the_same_run(&self, other: &Self) -> bool {
        let state =
            |it: &Self| it.states.first().map(|state| state.chars().take(5).collect::<String>());
        let requests = self.asked_kb_per_node().zip(other.asked_kb_per_node());
        let has_the_same_request = requests.map(|(a, b)| a.abs_diff(b) <= a / 100);
        let is_the_job = match self.job.is_empty() || other.job.is_empty() {
            true => self.job != other.job && has_the_same_request == Some(true),
            false => self.job == other.job && has_the_same_request != Some(false),
        };
        is_the_job && state(self).zip(state(other)).is_none_or(|(a, b)| a == b)
    }

    pub fn and(self, other: Self) -> Self {
        Self {
            job: self.job.max(other.job),
            states: [self.states, other.states].concat(),
            had_sigkill: self.had_sigkill || other.had_sigkill,
            total_kb: self.total_kb.or(other.total_kb),
            option: self.option.or(other.option),
            nodes: self.nodes.or(other.nodes),
            cpus: self.cpus.or(other.cpus),
            has_several_tasks: self.has_several_tasks || other.has_several_tasks,
            used_kb: self.used_kb.or(other.used_kb),
            seconds: self.seconds.or(other.seconds),
        }
    }

    fn is_at_the_limit(&self) -> bool {
        self.used_kb
            .zip(self.asked_kb_per_node())
            .is_some_and(|(used, asked)| used >= asked - asked / 20)
    }

    pub fn kind(&self) -> Kind {
        match self {
            _ if self.has_state("OUT_OF_M") || self.has_state("OOM") => Kind::SlurmsKill,
            _ if self.has_state("TIMEOUT") => Kind::OtherEnd,
            _ if self.had_sigkill
                && !self.states.first().is_some_and(|it| it.starts_with("CANCEL")) =>
            {
                Kind::Unproven
            }
            _ => Kind::Harmless,
        }
    }

    fn asked_kb_per_node(&self) -> Option<u64> {
        let nodes = self.nodes.unwrap_or(1).max(1);
        let kb = match self.option {
            Some(MemoryOption::PerNode(mb)) => Some(mb.saturating_mul(1024)),
            Some(other) => self
                .total_kb
                .or(self.cpus.map(|cpus| other.mb().saturating_mul(cpus).saturating_mul(1024)))
                .map(|kb| kb / nodes),
            None => self.total_kb.map(|kb| kb / nodes),
        };
        kb.filter(|&kb| kb > 0)
    }

    /// `evidence` takes the request, and its size. A size per CPU needs no count of CPUs.
    fn option_for(
        &self,
        evidence: impl Fn(MemoryRequest, u64) -> Evidence,
    ) -> Option<MemoryOption> {
        let kb = self.asked_kb_per_node().or(self.option.map(|it| it.mb().saturating_mul(1024)));
        let kb = kb.filter(|&kb| kb > 0)?;
        let request =
            MemoryRequest { allocated_kb: Some(kb), option: self.option, ..Default::default() };
        Need::from(evidence(request, kb)).size(&request).map(|advice| advice.option)
    }

    fn figures(&self, source: &str) -> Option<String> {
        let per_node = if self.nodes > Some(1) { " per node" } else { "" };
        let asked = match (self.option, self.asked_kb_per_node()) {
            (Some(option @ MemoryOption::PerCpu(_)), kb) => {
                let all = kb
                    .map(|kb| format!(", which is {}{per_node}", Size::kb(kb).exact()))
                    .unwrap_or_default();
                Some(format!(
                    "It asked for {} per CPU{all}.",
                    Size::kb(option.mb().saturating_mul(1024)).exact()
                ))
            }
            (_, kb) => kb.map(|kb| format!("It asked for {}{per_node}.", Size::kb(kb).exact())),
        };
        let used = self.used_kb.map(|kb| format!("{source} shows a use of {}.", Size::kb(kb)));
        asked.into_iter().chain(used).reduce(|asked, used| asked + " " + &used)
    }

    fn after_a_kill(&self) -> Vec<String> {
        let doubt = self.used_kb.map(|used| match self.asked_kb_per_node() {
            Some(asked) if used >= asked - asked / 10 => "That figure cannot be trusted as the need: the kill stopped it at the limit.",
            _ => "That figure cannot be trusted: Slurm measures only now and then, and can miss a peak or a part of the job.",
        });
        let cure = match self.option_for(|_, had_kb| Evidence::Short { had_kb, cure: Cure::Blind })
        {
            Some(option) => format!(
                "If the limit was the job's own, ask for more, such as {option}. \
                 That is an estimate: about three times as much, because the real need is not known."
            ),
            None => "If the limit was the job's own, ask for more with --mem.".into(),
        };
        doubt.map(String::from).into_iter().chain([cure]).collect()
    }

    fn after_success(&self) -> Option<String> {
        let used_kb = self.used_kb?;
        let enough = self
            .option_for(|request, _| Evidence::Fitted(oomreport::Usage::of_peak(used_kb), request));
        let doubt = match enough.filter(|_| self.asked_kb_per_node().is_some()) {
            _ if used_kb < 1024 || self.seconds.is_some_and(|seconds| seconds < POLL_SECONDS) => {
                "That figure cannot be trusted: the job may have ended before Slurm measured it.".into()
            }
            _ if self.has_several_tasks || self.nodes > Some(1) => {
                "That figure cannot be trusted as a node's need, since the job had several tasks or nodes.".into()
            }
            _ if self.is_at_the_limit() => MAY_BE_CACHE.into(),
            Some(option) => format!(
                "{option} may be enough. That is an estimate: Slurm's figure can miss a short peak, and can include cached files."
            ),
            None => "That figure can miss a short peak, and can include cached files.".into(),
        };
        Some(doubt + " sbatch --oom-peak measures the real peak.")
    }

    /// `name` is the text's, and `source` the command that printed it.
    pub fn describe(&self, name: &str, source: &str) -> Vec<String> {
        let job = if self.job.is_empty() { "a job".into() } else { format!("job {}", self.job) };
        let state = self
            .states
            .first()
            .map(|state| format!(", with the state {state}"))
            .unwrap_or_default();
        let (shows, rest) = match self.kind() {
            Kind::SlurmsKill => {
                (format!("that Slurm saw {job} run out of memory"), self.after_a_kill())
            }
            Kind::OtherEnd => (
                format!("that {job} reached its time limit"),
                vec!["That was not memory. Ask for more with --time.".into()],
            ),
            Kind::Unproven => (
                format!("that a process of {job} was killed with SIGKILL"),
                vec!["Lack of memory is the likely cause, but this does not prove it.".into()],
            ),
            _ if self.states.first().is_some_and(|it| it == "COMPLETED") => {
                (format!("{job}{state}"), Vec::from_iter(self.after_success()))
            }
            _ => (
                format!("{job}{state}"),
                self.is_at_the_limit()
                    .then_some(MAY_BE_CACHE)
                    .into_iter()
                    .chain(["That shows no kill for memory, but Slurm can miss one."])
                    .map(String::from)
                    .collect(),
            ),
        };
        [format!("{name} shows {shows}.")]
            .into_iter()
            .chain(self.figures(source))
            .chain(rest)
            .collect()
    }
}

/// From `1-02:03:04` or `02:03:04`.
pub fn seconds(text: &str) -> Option<u64> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let clock = clock
        .split(':')
        .try_fold(0u64, |sum, part| sum.checked_mul(60)?.checked_add(part.parse().ok()?))?;
    days.parse::<u64>().ok()?.checked_mul(86_400)?.checked_add(clock)
}
