//! The readers, on what Slurm's commands really printed.
//!
//! Each file in `captured` has a command line, and then its output, with `<|>` for the random delimiter. The job had
//! `--mem=60` under a QOS of 150M, a name with `|` and a newline, and a work folder in Latin-1. It was retried once.

use oomreport::{MemoryOption, Outcome};
use oomslurm::conf::Conf;
use oomslurm::limits::Limits;
use oomslurm::queue::{Job, NamedJob};
use oomslurm::{Client, Error, JobId, User, accounting};
use std::os::unix::ffi::OsStrExt;

struct Captured(&'static str);

const RELEASES: [Captured; 3] = [Captured("22.05"), Captured("24.11"), Captured("26.05")];

impl Captured {
    fn file(&self, name: &str) -> Vec<u8> {
        std::fs::read(format!("{}/tests/captured/{}/{name}", env!("CARGO_MANIFEST_DIR"), self.0))
            .unwrap()
    }

    /// The job that the file's command asked for.
    fn job(&self, file: &str) -> u32 {
        let text = String::from_utf8_lossy(&self.file(file)).into_owned();
        text.split_once("--jobs=").unwrap().1.split([' ', '\n']).next().unwrap().parse().unwrap()
    }
}

impl Client for Captured {
    /// It answers only the very command that was captured.
    fn run_as(&self, _: Option<User>, program: &str, arguments: &[&str]) -> Result<Vec<u8>, Error> {
        if arguments == ["--helpformat"] {
            return Ok(if self.0 == "22.05" { "State" } else { "State StdErr" }.into());
        }
        let command = format!("{program} {}", arguments.join(" "));
        let delimiter = command.find('|').map_or("<|>", |at| &command[at..at + 18]);
        let files = ["squeue", "squeue-names", "sacct", "partition", "node", "assoc_mgr", "config"]
            .map(|name| self.file(name));
        let line = command.replace(delimiter, "<|>") + "\n";
        let output = files.iter().find_map(|file| file.strip_prefix(line.as_bytes())).expect(&line);
        let parts = memchr::memmem::find_iter(output, "<|>")
            .chain([output.len()])
            .scan(0, |start, end| Some(&output[std::mem::replace(start, end + 3)..end]));
        Ok(Vec::from_iter(parts).join(delimiter.as_bytes()))
    }
}

#[test]
fn a_running_job_and_its_limits() {
    for slurm in RELEASES {
        let job = Job::one(&slurm, slurm.job("squeue")).unwrap();
        assert!(
            job.runs_on("node1") && job.may_requeue && job.is_batch && job.start.is_some(),
            "{job:?}"
        );
        assert_eq!(
            (job.restarts, job.min_memory_mb, job.total_mb(), &job.per_gpu),
            (0, 60, Some(60), &None)
        );
        assert_eq!(
            Limits::ask(&slurm, &Conf::default(), &job, 1000).unwrap().most_mb(&job, 60, 60),
            150
        );
        assert_eq!((job.user_name.as_deref(), job.has_no_priority), (Some("alice"), false));
        assert!(Conf::of_controller(&slurm).unwrap().is_on("ConstrainRAMSpace"));
    }
}

#[test]
fn no_name_or_path_can_pose_as_a_field_or_a_row() {
    for slurm in RELEASES {
        let id = JobId::Plain(slurm.job("sacct"));
        let [job] = &NamedJob::all(&slurm, &id).unwrap()[..] else { panic!("{}", slurm.0) };
        assert_eq!(
            job.output.stderr_file().as_os_str().as_bytes(),
            [b"/scene/work/caf\xe9/out ", id.to_string().as_bytes()].concat()
        );
        let [runs] = &accounting::named_jobs(&slurm, &id).unwrap()[..] else {
            panic!("{}", slurm.0)
        };
        let seen = Vec::from_iter(
            runs.iter().map(|run| (run.mb_per_node, run.shows_a_kill(), run.output.name.to_str())),
        );
        let name = Some("a|b\nc Mem=64G");
        assert_eq!(seen, [(Some(60), true, name), (Some(150), false, name)], "{}", slurm.0);
        assert_eq!(
            runs[0].note().unwrap().retry,
            Some(Outcome::Requeued(MemoryOption::PerNode(150)))
        );
    }
}
