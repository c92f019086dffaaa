//! What `scontrol show` says: records of `Key=value` words.

use super::output::Output;
use super::{Commands, is_job_id, megabytes};

/// One job, node, partition, association or QOS.
#[derive(Clone, Debug)]
pub struct Record(String);

impl Record {
    /// For `scontrol --oneliner`.
    pub fn of_lines(text: &str) -> Vec<Self> {
        text.lines().map(|line| Self(line.into())).collect()
    }

    pub fn all<'a>(&'a self, key: &str) -> impl Iterator<Item = &'a str> {
        let values = self.0.split_whitespace().filter_map(|word| word.split_once('='));
        values.filter(move |&(name, _)| name == key).map(|(_, value)| value)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.all(key).next().filter(|value| !matches!(*value, "" | "(null)"))
    }

    pub fn number(&self, key: &str) -> Option<u64> {
        megabytes(self.get(key)?)
    }

    /// The name in a value such as `alice(1000)`.
    pub fn name(&self, key: &str) -> Option<&str> {
        self.get(key)?.split('(').next()
    }

    /// A value that has a line to itself, and may have spaces.
    fn line(&self, key: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.trim().strip_prefix(key)?.strip_prefix('='))
    }
}

#[derive(Clone, Debug)]
pub struct Job {
    pub raw_id: u32,
    /// Such as `10_2`. One element's raw id also stands for its whole array, so commands get this.
    pub id: String,
    name: String,
    pub fields: Record,
}

impl Job {
    /// An array's id gives all of its elements.
    pub fn ask(slurm: &Commands, id: &str) -> Result<Vec<Self>, String> {
        let text = slurm.run("scontrol", &["--details", "show", "job", id])?;
        Ok(text.split("\n\n").filter_map(Self::parse).collect())
    }

    pub fn ask_for_one(slurm: &Commands, id: &str, raw_id: u32) -> Result<Self, String> {
        let found = Self::ask(slurm, id)?.into_iter().find(|job| job.raw_id == raw_id);
        found.filter(|job| is_job_id(&job.id)).ok_or(format!("scontrol does not show job {id}"))
    }

    /// The job's name is its user's text, so it is taken out first.
    pub fn parse(text: &str) -> Option<Self> {
        let (ids, rest) = text.split_once(" JobName=")?;
        let (name, rest) = rest.split_once("\n   UserId=")?;
        let fields = Record(format!("{ids}\nUserId={rest}"));
        let ids = Record(ids.into());
        let pair = |first, second| ids.get(first).zip(ids.get(second));
        let id = match (pair("ArrayJobId", "ArrayTaskId"), pair("HetJobId", "HetJobOffset")) {
            (Some((array, index)), _) => format!("{array}_{index}"),
            (_, Some((leader, offset))) => format!("{leader}+{offset}"),
            _ => ids.get("JobId")?.into(),
        };
        Some(Self { raw_id: ids.get("JobId")?.parse().ok()?, id, name: name.into(), fields })
    }

    pub fn restarts(&self) -> u32 {
        self.fields.get("Restarts").and_then(|count| count.parse().ok()).unwrap_or(0)
    }

    pub fn user(&self) -> &str {
        self.fields.name("UserId").unwrap_or_default()
    }

    pub fn output(&self) -> Output {
        let line = |key| self.fields.line(key).unwrap_or_default().into();
        Output {
            raw_id: self.raw_id,
            id: self.id.clone(),
            name: self.name.clone(),
            user: self.user().into(),
            node: self.fields.get("BatchHost").unwrap_or_default().into(),
            folder: line("WorkDir"),
            stdout: line("StdOut"),
            stderr: line("StdErr"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jobs_name_cannot_stand_for_its_fields() {
        let text = "JobId=14 ArrayJobId=10 ArrayTaskId=2 JobName=a JobId=1 Restarts=9\n HetJobId=3\n   \
                    UserId=alice(1000)\n   Requeue=1 Restarts=1\n   MinMemoryNode=1.50G\n   StdOut=/a b/out";
        let job = Job::parse(text).unwrap();
        assert_eq!((job.raw_id, job.id.as_str(), job.restarts()), (14, "10_2", 1));
        assert_eq!((job.user(), job.fields.number("MinMemoryNode")), ("alice", Some(1536)));
        assert_eq!(job.output().stdout, "/a b/out");
    }
}
