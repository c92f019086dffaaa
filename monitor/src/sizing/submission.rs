//! Chooses the size for `sbatch --oom-size`. This runs as the user, and sbatch is its parent.

use super::series::scaled;
use super::{Errand, History, Key, Series, input_kb, state_folder};
use oomreport::learning::{Basis, Refusal};
use oomreport::{Line, MemoryOption, Size};
use oomslurm::allowance::Allowance;
use oomslurm::conf::{self, Conf};
use oomwatch::config::Config;
use oomwatch::options::USUAL_RETRIES;
use oomwatch::protocol::{Channel, Received, ToHook};
use oomwatch::sizing::{Answer, Question, SERIES_OPTIONS, SizePlan};
use oomwatch::timing::HISTORY_LIMIT;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const MAX_QUESTION_BYTES: usize = 256 << 10;
/// A script's directives come before its first command.
const HEADER_BYTES: u64 = 64 << 10;

pub fn run(channel: &Channel) -> io::Result<()> {
    let Received::Message(mut question, _) =
        channel.receive::<Question>(&mut vec![0; MAX_QUESTION_BYTES])
    else {
        return Err(io::Error::other("sbatch has sent no question"));
    };
    let (sbatch, is_wrapped) =
        (nix::unistd::getppid().as_raw(), question.options.contains_key("wrap"));
    question.is_heterogeneous |= Errand::start(move || Ok(has_more_components(sbatch, is_wrapped)))
        .wait(HISTORY_LIMIT)
        .unwrap_or(false);
    let conf = Conf::read(&conf::usual_path()).unwrap_or_default();
    Ok(channel.send(&ToHook::Size(answer(&question, &conf, state_folder()).into()), &[])?)
}

/// sbatch shows a plugin only one component at a time. So this looks at its command line, and at its script.
fn has_more_components(sbatch: i32, is_wrapped: bool) -> bool {
    let line = fs::read(format!("/proc/{sbatch}/cmdline")).unwrap_or_default();
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    for word in line.split(|&byte| byte == 0).skip(1).map(OsStr::from_bytes) {
        if word == ":" {
            return true;
        }
        let folders = std::iter::once(PathBuf::new()).chain(std::env::split_paths(&search_path));
        let can_be_the_script =
            !is_wrapped && !word.is_empty() && !word.as_bytes().starts_with(b"-");
        if let Some(script) =
            folders.filter(|_| can_be_the_script).find_map(|it| script_header(&it.join(word)))
        {
            return has_a_separator(&script);
        }
    }
    !is_wrapped
        && script_header(format!("/proc/{sbatch}/fd/0").as_ref())
            .is_some_and(|it| has_a_separator(&it))
}

fn script_header(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    path.is_file()
        .then(|| File::open(path).ok())??
        .take(HEADER_BYTES)
        .read_to_end(&mut bytes)
        .ok()?;
    bytes.starts_with(b"#!").then(|| String::from_utf8_lossy(&bytes).to_lowercase())
}

fn has_a_separator(script: &str) -> bool {
    let mut directives =
        script.lines().filter_map(|line| line.strip_prefix("#sbatch")?.split_whitespace().next());
    directives.any(|word| word == "hetjob" || word == "packjob")
}

struct Job<'a> {
    question: &'a Question,
    conf: &'a Conf,
}

impl Job<'_> {
    fn option(&self, name: &str) -> Option<&str> {
        self.question.options.get(name).map(String::as_str)
    }

    fn count(&self, name: &str) -> Option<u64> {
        self.option(name)?.rsplit(':').next()?.parse().ok()
    }

    fn key(&self) -> Result<Key, &'static str> {
        match self.question.key.as_str() {
            "" => Key::of_a_job(self.option("job-name"), self.option("comment")),
            text => Key::new(text),
        }
    }

    /// `-c1` is what a job gets anyway.
    fn series(&self) -> String {
        let given = SERIES_OPTIONS.into_iter().filter_map(|name| Some((name, self.option(name)?)));
        let telling = given.filter(|it| !matches!(it, ("cpus-per-task" | "ntasks", "1")));
        // Several clusters can share a home.
        let cluster = self.conf.get("ClusterName").map(String::from);
        Vec::from_iter(
            telling
                .map(|(name, value)| format!("--{name}={value}"))
                .chain(cluster.map(|it| format!("on {it}"))),
        )
        .join(" ")
    }

    fn request(&self) -> Option<MemoryOption> {
        let forms = [MemoryOption::PerNode(0), MemoryOption::PerCpu(0), MemoryOption::PerGpu(0)];
        forms.into_iter().find_map(|form| {
            Some(form.with_mb(Size::parse_mb(self.option(&form.flag()[2..])?).unwrap_or(0)))
        })
    }

    /// sbatch shows `1-0` where the user has named no number. Slurm may then spread the job's tasks, or its GPUs.
    fn is_on_one_node(&self) -> bool {
        let tasks_per_node = self.count("ntasks-per-node").unwrap_or(1);
        let has_one_nodes_tasks = self.count("ntasks").unwrap_or(1) <= tasks_per_node;
        let has_few_gpus = self.option("gpus").is_none() || self.count("gpus") == Some(1);
        self.option("nodes")
            .is_none_or(|it| it == "1" || (it == "1-0" && has_one_nodes_tasks && has_few_gpus))
    }

    fn cannot_be_retried(&self) -> Option<Refusal> {
        let question = self.question;
        let site = Config::parse(question.arguments.iter().map(Vec::as_slice), "").0.site;
        let may_requeue = match self.option("requeue") {
            None | Some("unset") => self.conf.get("JobRequeue") != Some("0"),
            Some(word) => word != "no-requeue",
        };
        first([
            (question.is_heterogeneous, Refusal::Heterogeneous),
            (!question.slurm_can_retry || site.max_retries() == 0, Refusal::NoRetryAtTheSite),
            (question.retries == Some(0), Refusal::NoRetryWanted),
            (!may_requeue, Refusal::NotRequeueable),
        ])
    }

    /// Slurm gives a job more CPUs if its request is above `MaxMemPerCPU`. A lower one would take them away.
    fn gets_cpus_for(&self, request: MemoryOption) -> bool {
        let default = self
            .conf
            .all("PartitionName")
            .iter()
            .find(|it| it.to_lowercase().contains("default=yes"));
        let partition = self.option("partition").or_else(|| default?.split_whitespace().next());
        let cpus = match request {
            MemoryOption::PerNode(_) => {
                let count = |name| self.count(name).unwrap_or(1);
                count("cpus-per-task")
                    .saturating_mul(count("ntasks"))
                    .max(count("mincpus"))
                    .max(count("cpus-per-gpu"))
            }
            MemoryOption::PerCpu(_) => 1,
            MemoryOption::PerGpu(_) => return false,
        };
        let allowance = |name| Allowance::new(self.conf, "", Some(name)).per_cpu_kb;
        partition
            .unwrap_or_default()
            .split(',')
            .filter_map(allowance)
            .any(|kb| request.mb() > (kb / 1024).saturating_mul(cpus))
    }

    fn refusal(&self, request: Option<MemoryOption>) -> Option<Refusal> {
        let of_the_job = first([
            (self.question.is_heterogeneous, Refusal::Heterogeneous),
            (self.option("clusters").is_some(), Refusal::OtherCluster),
            (self.option("export-file").is_some(), Refusal::ExportFile),
            (!self.is_on_one_node(), Refusal::SeveralNodes),
            (request.is_some_and(|it| it.mb() == 0), Refusal::WholeNode),
            (request.is_some_and(|it| self.gets_cpus_for(it)), Refusal::AboveMaxMemPerCpu),
        ]);
        let polls = self.conf.has("JobAcctGatherParams", "overmemorykill")
            && !self.conf.has("JobAcctGatherParams", "noovermemorykill");
        of_the_job
            .or(self.cannot_be_retried())
            .or(polls.then_some(Refusal::OverMemoryKill))
            .or(self.question.goes_on_after_a_kill.then_some(Refusal::GoesOnAfterAKill))
    }
}

fn first<const N: usize>(cases: [(bool, Refusal); N]) -> Option<Refusal> {
    cases.into_iter().find_map(|(applies, refusal)| applies.then_some(refusal))
}

pub fn answer(question: &Question, conf: &Conf, folder: Option<PathBuf>) -> Answer {
    let job = Job { question, conf };
    let folder = folder.ok_or("there is no home folder for the history");
    let (key, folder) = match job.key().and_then(|key| Ok((key, folder?))) {
        Ok(both) => both,
        Err(reason) => return Answer { option: None, plan: None, line: Line::not_sized(reason) },
    };
    let history = History::new(&folder, &key);
    let input = question
        .input
        .clone()
        .map(|text| Errand::start(move || input_kb(&text)).wait(HISTORY_LIMIT));
    let reader = history.clone();
    let records = Errand::start(move || reader.read()).wait(HISTORY_LIMIT);
    let series = Series::new(records.as_deref().unwrap_or_default(), &job.series(), None);
    let request = job.request().or(series.request);
    let mut plan = SizePlan {
        key: key.text().into(),
        folder: folder.into(),
        series: job.series(),
        request,
        request_kb: series.request_kb,
        input_kb: input.as_ref().and_then(|it| it.as_ref().ok().copied()),
        retries: question.retries.unwrap_or(if job.cannot_be_retried().is_some() {
            0
        } else {
            USUAL_RETRIES
        }),
        may_be_lowered: false,
    };
    if plan.text().len() >= SizePlan::MAX_BYTES {
        return Answer {
            option: None,
            plan: None,
            line: Line::not_sized("the path of the history is too long"),
        };
    }
    let refusal = job
        .refusal(request)
        .or(records.err().map(|it| Refusal::History(history.cannot("read", &it))));
    let (option, mut line) =
        choose(&mut plan, &series, &history, refusal, job.option("array").is_some());
    if let Some(Err(error)) = input {
        line.text += &format!(" The input's size is not known: {error}.");
    }
    Answer { option, plan: Some(plan), line }
}

fn choose(
    plan: &mut SizePlan,
    series: &Series,
    history: &History,
    refusal: Option<Refusal>,
    is_an_array: bool,
) -> (Option<MemoryOption>, Line) {
    let request_kb = match plan.request {
        Some(MemoryOption::PerNode(mb)) => mb.checked_mul(1024),
        _ => plan.request_kb,
    };
    let learnt = plan.request.zip(request_kb).filter(|&(_, kb)| kb > 0).map(|(request, kb)| {
        let learnt = series.learner(kb, plan.input_kb).size();
        (scaled(request, kb, learnt.kb), request, learnt.basis)
    });
    let lowers = learnt.is_some_and(|(new, old, _)| new.mb() < old.mb());
    let can_be_lowered = lowers || (is_an_array && plan.request.is_some());
    let refusal = refusal.or_else(|| {
        let writer = history.clone();
        let checked = can_be_lowered.then(|| {
            Errand::start(move || writer.check_that_it_can_be_written()).wait(HISTORY_LIMIT)
        })?;
        checked.err().map(|error| Refusal::History(history.cannot("written", &error)))
    });
    plan.may_be_lowered = can_be_lowered && refusal.is_none();
    let basis = learnt.map_or(Basis::TooFewRuns { count: 0 }, |(.., basis)| basis);
    let reason = basis.reason(&plan.key);
    match (learnt, refusal) {
        (Some((new, old, _)), None) if new != old => (Some(new), Line::sized(new, old, &reason)),
        (Some((new, old, _)), Some(it)) if new.mb() > old.mb() && it.allows_a_raise() => {
            (Some(new), Line::sized(new, old, &reason))
        }
        (_, Some(refusal)) => (None, Line::not_sized(refusal.reason())),
        (_, None) if matches!(basis, Basis::Runs { .. }) => {
            (None, Line::not_sized(&format!("it fits, and {reason}")))
        }
        (_, None) => (None, Line::not_sized(&reason)),
    }
}
