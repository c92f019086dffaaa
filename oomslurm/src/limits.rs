//! How far a job's memory can grow. Slurm accepts a size above its limits, and the job then waits for ever.

use crate::Client;
use crate::queue::Job;
use crate::table::tres;
use oomreport::Size;

const MAX_ACCOUNT_DEPTH: usize = 32;

/// One line of `scontrol --oneliner show`. Text that an admin can write freely comes after the keys that
/// are read here, so the first of a key counts.
struct Record(String);

impl Record {
    fn of_lines(text: &str) -> Vec<Self> {
        text.lines().map(|line| Self(line.into())).collect()
    }

    fn all<'a>(&'a self, key: &str) -> impl Iterator<Item = &'a str> {
        let values = self.0.split_whitespace().filter_map(|word| word.split_once('='));
        values.filter(move |&(name, _)| name == key).map(|(_, value)| value)
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.all(key).next().filter(|value| !matches!(*value, "" | "(null)"))
    }

    fn number(&self, key: &str) -> Option<u64> {
        Size::parse_mb(self.get(key)?)
    }

    /// The name in a value such as `alice(1000)`.
    fn name(&self, key: &str) -> Option<&str> {
        self.get(key)?.split('(').next()
    }
}

/// Memory in MiB, and CPUs.
#[derive(Clone, Copy, Debug)]
struct Amount {
    mb: u64,
    cpus: u64,
}

/// A limit, with what the job had of it.
struct Bound {
    had: Amount,
    most_mb: Option<u64>,
    most_cpus: Option<u64>,
}

/// The records that hold a job's limits.
pub struct Limits {
    partition: Record,
    nodes: Vec<Record>,
    associations_and_qos: Vec<Record>,
    uid: u32,
}

impl Limits {
    /// Ask as root, from whom `PrivateData` hides nothing, and while the job still has its nodes.
    pub fn ask(slurm: &dyn Client, job: &Job, uid: u32) -> Result<Self, String> {
        let show = |what: &[&str]| {
            let arguments = [&["--all", "--oneliner", "show"], what].concat();
            slurm.text("scontrol", &arguments).map(|text| Record::of_lines(&text))
        };
        let is_its = |it: &Record| {
            job.partition.split(',').any(|name| it.get("PartitionName") == Some(name))
        };
        let partition = show(&["partition"])?.into_iter().find(is_its);
        Ok(Self {
            partition: partition.ok_or("scontrol does not show the job's partition")?,
            nodes: show(&["node", &job.nodes])?,
            associations_and_qos: show(&["assoc_mgr", "flags=assoc,qos", &format!("users={uid}")])?,
            uid,
        })
    }

    /// The most that `asked_mb`, the value of the job's option, can become. The job then still fits the
    /// nodes that it had. On this one it had `allocated_mb`.
    pub fn most_mb(&self, job: &Job, asked_mb: u64, allocated_mb: u64) -> u64 {
        let per_cpu = self.partition.number("MaxMemPerCPU").filter(|&mb| mb > 0);
        let mut most = u64::MAX;
        for Bound { had, most_mb, most_cpus } in self.bounds(job, allocated_mb) {
            // Above MaxMemPerCPU, Slurm multiplies the job's CPUs.
            let by_cpus = per_cpu
                .zip(most_cpus)
                .map(|(mb, cpus)| mb.saturating_mul(cpus - cpus % had.cpus.max(1)));
            // A limit below what the job had is overruled by another.
            for mb in most_mb.into_iter().chain(by_cpus).filter(|&mb| mb >= had.mb) {
                most = most.min(mb.saturating_mul(asked_mb) / had.mb.max(1));
            }
        }
        most
    }

    fn bounds(&self, job: &Job, allocated_mb: u64) -> Vec<Bound> {
        let (allocated, partition) = (&job.tres, &self.partition);
        let nodes = self.nodes.len().max(1) as u64;
        let cpus = tres(allocated, "cpu").unwrap_or(1);
        let total_mb = job.total_mb().unwrap_or(allocated_mb.saturating_mul(nodes));
        let on_a_node =
            Amount { mb: allocated_mb.max(total_mb / nodes), cpus: cpus.div_ceil(nodes) };
        let in_all = Amount { mb: total_mb, cpus };
        let mut bounds = vec![Bound {
            had: on_a_node,
            most_mb: partition.number("MaxMemPerNode"),
            most_cpus: partition.number("MaxCPUsPerNode"),
        }];
        for node in &self.nodes {
            let kept_mb = node.number("MemSpecLimit").unwrap_or(0);
            bounds.push(Bound {
                had: on_a_node,
                most_mb: node.number("RealMemory").map(|mb| mb.saturating_sub(kept_mb)),
                most_cpus: node.number("CPUEfctv").or(node.number("CPUTot")),
            });
        }
        // At worst, all of the job's billing grows with its memory.
        let weighs_memory =
            partition.get("TRESBillingWeights").is_some_and(|it| it.to_lowercase().contains("mem"));
        let billing = tres(allocated, "billing").filter(|_| weighs_memory);
        let by_billing =
            |list| tres(list, "billing")?.saturating_mul(in_all.mb).checked_div(billing?);
        let accounts = self.accounts(job);
        for record in self.associations_and_qos.iter().filter(|it| self.applies(it, job, &accounts))
        {
            for key in ["MaxTRESPN", "MaxTRESPJ", "MaxTRESPU", "MaxTRESPA", "GrpTRES"] {
                let had = if key == "MaxTRESPN" { on_a_node } else { in_all };
                let bound = |list| Bound {
                    had,
                    most_mb: tres(list, "mem").into_iter().chain(by_billing(list)).min(),
                    most_cpus: tres(list, "cpu"),
                };
                bounds.extend(record.all(key).map(bound));
            }
        }
        bounds
    }

    /// The job's account, and those above it.
    fn accounts<'a>(&'a self, job: &'a Job) -> Vec<&'a str> {
        let parent = |&account: &&str| {
            let its =
                self.associations_and_qos.iter().filter(|it| it.get("Account") == Some(account));
            its.filter_map(|it| it.name("ParentAccount")).find(|&parent| parent != account)
        };
        std::iter::successors(Some(job.account.as_str()), parent).take(MAX_ACCOUNT_DEPTH).collect()
    }

    fn applies(&self, record: &Record, job: &Job, accounts: &[&str]) -> bool {
        if let Some(qos) = record.name("QOS") {
            return [Some(job.qos.as_str()), self.partition.get("QoS")].contains(&Some(qos));
        }
        record.get("ClusterName").is_some()
            && record.get("Account").is_some_and(|account| accounts.contains(&account))
            && record.get("UserName").is_none_or(|user| {
                user.ends_with(&format!("({})", self.uid))
                    && record.get("Account") == Some(&job.account)
            })
            && record
                .get("Partition")
                .is_none_or(|it| Some(it) == self.partition.get("PartitionName"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For a job with --mem-per-cpu=50, and 2 CPUs on each of two nodes.
    fn most_mb(partition: &str, node: &str, others: &str) -> u64 {
        let [account, qos, partition_name, tres] =
            ["lab", "normal", "p", "cpu=4,mem=200M,billing=10"].map(String::from);
        let job = Job { account, qos, partition: partition_name, tres, ..Job::default() };
        let limits = Limits {
            partition: Record::of_lines(&format!("PartitionName=p QoS=ps {partition}")).remove(0),
            nodes: Record::of_lines(&format!("RealMemory=8000 CPUTot=64\n{node} RealMemory=4000")),
            associations_and_qos: Record::of_lines(others),
            uid: 1000,
        };
        limits.most_mb(&job, 50, 100)
    }

    #[test]
    fn the_lowest_limit_that_applies_counts() {
        assert_eq!(most_mb("MaxMemPerNode=UNLIMITED", "MemSpecLimit=1000", ""), 1500);
        assert_eq!(most_mb("MaxMemPerNode=300", "", ""), 150);
        assert_eq!(most_mb("MaxMemPerCPU=60", "CPUTot=5", ""), 120);
        assert_eq!(most_mb("MaxMemPerCPU=60", "", "QOS=ps(2) MaxTRESPU=cpu=6(4),mem=N(200)"), 60);
        assert_eq!(
            most_mb("", "", "QOS=normal(1) MaxTRESPJ=mem=800\nQOS=other(3) MaxTRESPJ=mem=400"),
            200
        );
        assert_eq!(most_mb("", "", "QOS=normal(1) MaxTRESPN=mem=800 GrpTRES=mem=150(0)"), 400);
        let association =
            "ClusterName=c Account=lab UserName=alice(1000) Partition= MaxTRESPJ=mem=400";
        assert_eq!(most_mb("", "", association), 100);
        assert_eq!(most_mb("", "", &association.replace("=lab", "=other")), 2000);
        let parents = "ClusterName=c Account=lab ParentAccount=top(2)\nClusterName=c Account=top GrpTRES=mem=600(0)";
        assert_eq!(most_mb("", "", parents), 150);
        let billing = "QOS=normal(1) MaxTRESPJ=billing=20";
        assert_eq!(
            [most_mb("TRESBillingWeights=Mem=1G", "", billing), most_mb("", "", billing)],
            [100, 2000]
        );
    }
}
