//! What the controller says of a job, through `squeue`.

use crate::output::Output;
use crate::table::{Row, Table, tres};
use crate::{Client, HostList, JobId, State};
use oomreport::Size;

const IDS: [&str; 7] =
    ["JobID", "ArrayJobID", "ArrayTaskID", "HetJobID", "HetJobOffset", "State", "RestartCnt"];
/// None of these is free text of the user's.
const RESOURCES: [&str; 16] = [
    "Reason",
    "Requeue",
    "BatchFlag",
    "MinMemory",
    "mem-per-tres",
    "tres-alloc",
    "MinCPUs",
    "NodeList",
    "Partition",
    "QOS",
    "Account",
    "admin_comment",
    "StartTime",
    "UserName",
    "PriorityLong",
    "TimeLimit",
];
const GPU_COUNTS: [(&str, &str); 4] = [
    ("tres-per-job", "TresPerJob"),
    ("tres-per-node", "TresPerNode"),
    ("tres-per-socket", "TresPerSocket"),
    ("tres-per-task", "TresPerTask"),
];
/// A federated job has its cluster in the bits from here on.
const FIRST_FEDERATED_ID: u32 = 1 << 26;
const NAMES: [&str; 6] = ["Name", "UserName", "BatchHost", "WorkDir", "StdOut", "StdErr"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Job {
    pub raw_id: u32,
    /// One element's raw id also stands for its whole array, so commands get this.
    pub id: JobId,
    pub state: State,
    pub reason: String,
    pub restarts: u32,
    pub may_requeue: bool,
    pub is_batch: bool,
    /// The value of `--mem` or `--mem-per-cpu`. From Slurm 24.11, `per_gpu` hides it.
    pub min_memory_mb: u64,
    /// `DefMemPerGPU` sets it too, even in a job whose `--mem` overrides it.
    pub per_gpu: Option<PerGpu>,
    /// What it has, or once it is pending, what it asks for.
    pub tres: String,
    pub min_cpus: u64,
    pub nodes: String,
    pub partition: String,
    pub qos: String,
    pub account: String,
    /// `None` if it is not UTF-8.
    pub admin_comment: Option<String>,
    /// In seconds since 1970.
    pub start: Option<i64>,
    /// `None` if this node does not know the user.
    pub user_name: Option<String>,
    /// It does not start. A hold does that, and so does `scontrol suspend`.
    pub has_no_priority: bool,
    pub time_limit_minutes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PerGpu {
    pub mb: u64,
    /// Slurm 22.05 changes that size only together with the number of GPUs. These settings repeat it.
    counts: Vec<String>,
}

impl PerGpu {
    fn of(row: &Row<'_>) -> Option<Self> {
        let mb = Size::parse_mb(row.text("mem-per-tres").rsplit_once("gpu:")?.1)?;
        let count = |&(column, setting): &(&str, &str)| {
            let text = row.text(column);
            let count = text.strip_prefix("gres:gpu")?;
            let count: u32 =
                if count.is_empty() { 1 } else { count.strip_prefix(':')?.parse().ok()? };
            Some(format!("{setting}=gres:gpu:{count}"))
        };
        Some(Self { mb, counts: GPU_COUNTS.iter().filter_map(count).collect() })
    }

    /// What `scontrol update` takes. Without `gres` it would succeed, and change nothing.
    pub fn settings(&self, mb: u64) -> Vec<String> {
        let gres = if self.counts.is_empty() { "gres/gpu" } else { "gres:gpu" };
        [format!("MemPerTres={gres}:{mb}")].into_iter().chain(self.counts.iter().cloned()).collect()
    }
}

fn ask<T>(
    slurm: &dyn Client,
    selection: &[&str],
    columns: &[&str],
    read: impl Fn(&Row<'_>) -> Option<T>,
) -> Result<Vec<T>, String> {
    let table = Table::new(columns);
    let format =
        Vec::from_iter(columns.iter().map(|column| format!("{column}:0{}", table.delimiter)));
    let format = format!("--Format={}", format.join(","));
    let output = slurm.run(
        "squeue",
        &[&["--noheader", "--noconvert", "--all", "--states=all"], selection, &[&format]].concat(),
    )?;
    Ok(table.rows(&output).iter().filter_map(read).collect())
}

fn id_of(row: &Row<'_>) -> Option<JobId> {
    let (array, index) = (row.text("ArrayJobID"), row.text("ArrayTaskID"));
    match (row.parse("HetJobID").zip(row.parse("HetJobOffset")), index.parse::<u32>()) {
        (Some((leader, offset)), _) if leader > 0 => Some(JobId::Component { leader, offset }),
        _ if index.is_empty() => row.parse("JobID").map(JobId::Plain),
        (_, Ok(index)) => Some(JobId::Element { array: array.parse().ok()?, index }),
        (_, Err(_)) => JobId::parse(&format!("{array}_[{index}]")),
    }
}

/// From `[DAYS-][HOURS:]MINUTES:SECONDS`.
fn minutes(time: &str) -> Option<u64> {
    let (days, rest) = time.split_once('-').unwrap_or(("0", time));
    let parts = [60, 3600].into_iter().zip(rest.rsplit(':').skip(1)).chain([(86_400, days)]);
    let seconds: Option<u64> = parts.map(|(unit, it)| Some(unit * it.parse::<u64>().ok()?)).sum();
    seconds.map(|it| it / 60).filter(|&it| it > 0)
}

impl Job {
    /// An array's own id gives its elements that have not started. squeue then adds all other pending ones to that row's id.
    pub fn one(slurm: &dyn Client, raw_id: u32) -> Result<Self, String> {
        let columns = [&IDS[..], &RESOURCES, &GPU_COUNTS.map(|(column, _)| column)].concat();
        let jobs = format!("--jobs={raw_id}");
        // Without `--local`, squeue first asks the controller about its federation.
        let selection: &[&str] =
            if raw_id < FIRST_FEDERATED_ID { &["--local", &jobs] } else { &[&jobs] };
        let found = ask(slurm, selection, &columns, Self::read)?
            .into_iter()
            .find(|job| job.raw_id == raw_id);
        found.ok_or(format!("squeue does not show job {raw_id}"))
    }

    fn read(row: &Row<'_>) -> Option<Self> {
        Some(Self {
            raw_id: row.parse("JobID")?,
            id: id_of(row)?,
            state: State::parse(&row.text("State")),
            reason: row.text("Reason"),
            restarts: row.parse("RestartCnt")?,
            may_requeue: row.bytes("Requeue") == b"1",
            is_batch: row.bytes("BatchFlag") != b"0",
            min_memory_mb: Size::parse_mb(&row.text("MinMemory")).unwrap_or(0),
            per_gpu: PerGpu::of(row),
            tres: row.text("tres-alloc"),
            min_cpus: row.parse("MinCPUs").unwrap_or(0),
            nodes: row.text("NodeList"),
            partition: row.text("Partition"),
            qos: row.text("QOS"),
            account: row.text("Account"),
            admin_comment: row.parse("admin_comment"),
            start: row.parse("StartTime"),
            user_name: Some(row.text("UserName"))
                .filter(|name| name != "nobody" && !name.bytes().all(|it| it.is_ascii_digit())),
            has_no_priority: row.bytes("PriorityLong") == b"0",
            time_limit_minutes: minutes(&row.text("TimeLimit")),
        })
    }

    pub fn runs_on(&self, node: &str) -> bool {
        self.state.is_running()
            && HostList::parse(&self.nodes).is_some_and(|nodes| nodes.contains(node))
    }

    pub fn is_pending(&self) -> bool {
        self.state == State::Pending
    }

    /// Whether it has been requeued since it was seen as `before`.
    pub fn was_requeued_since(&self, before: &Self) -> bool {
        self.restarts > before.restarts || self.state == State::RequeuedByFederation
    }

    /// Whether a person has put a hold on it.
    pub fn is_held(&self) -> bool {
        self.reason.starts_with("JobHeld")
    }

    /// On all of its nodes together.
    pub fn total_mb(&self) -> Option<u64> {
        tres(&self.tres, "mem")
    }
}

/// An array can have a million, so this is only what tells them apart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Element {
    pub raw_id: u32,
    pub index: u32,
    pub restarts: u32,
    /// Its option's value, its size per GPU, and its total. Whichever option it has, one of them follows that.
    pub sizes_mb: [Option<u64>; 3],
}

impl Element {
    pub fn all(slurm: &dyn Client, array: u32) -> Result<Vec<Self>, String> {
        let columns =
            ["JobID", "ArrayTaskID", "RestartCnt", "MinMemory", "mem-per-tres", "tres-alloc"];
        ask(slurm, &["--local", "--array", &format!("--jobs={array}")], &columns, |row| {
            let sizes_mb = [
                Size::parse_mb(&row.text("MinMemory")),
                PerGpu::of(row).map(|it| it.mb),
                tres(&row.text("tres-alloc"), "mem"),
            ];
            Some(Self {
                raw_id: row.parse("JobID")?,
                index: row.parse("ArrayTaskID")?,
                restarts: row.parse("RestartCnt")?,
                sizes_mb,
            })
        })
    }
}

/// What a user's look-up needs of a job.
#[derive(Clone, Debug)]
pub struct NamedJob {
    pub state: State,
    pub restarts: u32,
    pub output: Output,
}

impl NamedJob {
    /// This asks for the user's own text, and so is not for root.
    pub fn all(slurm: &dyn Client, id: &JobId) -> Result<Vec<Self>, String> {
        // Without `--array`, an element that waits for its next run would be lost among those that have not started.
        ask(
            slurm,
            &["--array", &format!("--jobs={}", id.query())],
            &[&IDS[..], &NAMES].concat(),
            |row| {
                let (raw_id, folder) = (row.parse("JobID")?, row.os_string("WorkDir"));
                // Older releases make this name up where none was given. For an array's element it is wrong.
                let mut made_up = folder.clone();
                made_up.push(format!("/slurm-{raw_id}.out"));
                let given =
                    |key| Some(row.os_string(key)).filter(|it| *it != made_up).unwrap_or_default();
                let output = Output {
                    raw_id,
                    id: id_of(row)?,
                    name: row.os_string("Name"),
                    user: row.text("UserName"),
                    node: row.text("BatchHost"),
                    folder: folder.into(),
                    stdout: given("StdOut"),
                    stderr: given("StdErr"),
                };
                Some(Self {
                    state: State::parse(&row.text("State")),
                    restarts: row.parse("RestartCnt")?,
                    output,
                })
            },
        )
    }
}

/// Whether a step is known to run. Unlike `squeue --steps`, this loads no other job, and also asks a stepmgr.
pub fn has_step(slurm: &dyn Client, job: u32, step: &str) -> Result<bool, String> {
    let arguments = ["--local", "show", "step", &format!("{job}.{step}")];
    match slurm.run_as(None, "scontrol", &arguments) {
        Ok(_) => Ok(true),
        Err(error) if error.message.ends_with("not found") => Ok(false),
        Err(error) => Err(error.message),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_time_limit_is_read_in_minutes() {
        let limits = ["5:00", "2:30:00", "1-02:03:00", "UNLIMITED", ""].map(super::minutes);
        assert_eq!(limits, [Some(5), Some(150), Some(1563), None, None]);
    }
}
