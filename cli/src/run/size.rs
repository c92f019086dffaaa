//! `--size`: the run goes into the user's history, as with the plugin's `--oom-size`.

use super::place::{Place, number, variable};
use super::retry::say_as_run;
use crate::args;
use crate::terminal::shown;
use oom_detect_monitor::sizing::{Errand, History, Key, SizedJob, input_kb, state_folder};
use oomreport::{Line, MemoryOption};
use oomwatch::sizing::SizePlan;
use oomwatch::timing::HISTORY_LIMIT;
use std::io;
use std::path::PathBuf;

/// Starts the series of each such run.
pub const SERIES: &str = "run";

pub struct Sizing {
    key: Key,
    folder: PathBuf,
    /// They are read while the command runs.
    default_kb: Errand<Option<u64>>,
    input_kb: Option<Errand<u64>>,
}

fn cannot_learn(reason: &str) {
    say_as_run([Line::note(format!("--oom-size cannot learn from this run: {reason}."))]);
}

impl Sizing {
    /// `None` if there is nothing to learn, which it then says.
    pub fn choose(args: &args::Run, place: &Place) -> Option<(Key, PathBuf)> {
        let text = args.size.as_ref().filter(|_| variable(SizePlan::VARIABLE).is_none())?;
        let request = place.slurm.as_ref().map(|it| &it.request);
        let key = match shown(text.as_encoded_bytes()).as_str() {
            _ if request.is_some_and(|it| it.node_count > Some(1) || it.component.is_some()) => {
                Err("the job spans several nodes")
            }
            "" => Key::of_a_job(
                request.and_then(|it| it.job_name.as_ref()).map(shown).as_deref(),
                None,
            ),
            text => Key::new(text),
        };
        key.and_then(|key| {
            Ok((key, state_folder().ok_or("there is no home folder for the history")?))
        })
        .map_err(cannot_learn)
        .ok()
    }

    pub fn start((key, folder): (Key, PathBuf), args: &args::Run) -> Self {
        let history = History::new(&folder, &key);
        Self {
            default_kb: Errand::start(move || Ok(history.default_kb())),
            input_kb: args.input.clone().map(|text| Errand::start(move || input_kb(&text))),
            key,
            folder,
        }
    }

    pub fn into_job(self, place: &Place, can_retry: bool) -> Option<SizedJob> {
        let unknown = |error: io::Error| {
            say_as_run([Line::note(format!("The input's size is not known: {error}."))])
        };
        let default_kb = self.default_kb.wait(HISTORY_LIMIT).ok().flatten();
        let cpus = number("SLURM_CPUS_ON_NODE").filter(|_| place.slurm.is_some());
        let plan = SizePlan {
            key: self.key.text().into(),
            folder: self.folder.into(),
            series: cpus.map_or(SERIES.into(), |count| format!("{SERIES} --mincpus={count}")),
            request: default_kb.map(|kb| MemoryOption::PerNode(kb / 1024)),
            request_kb: default_kb,
            input_kb: self.input_kb.and_then(|it| it.wait(HISTORY_LIMIT).map_err(unknown).ok()),
            retries: 0,
            may_be_lowered: default_kb.is_some(),
        };
        let job = SizedJob::new(plan, default_kb, place.slurm.as_ref());
        if can_retry { job } else { job.map(SizedJob::without_its_array) }
    }
}
