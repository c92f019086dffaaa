//! How far a job's memory can grow. Slurm accepts a size above its limits, and the job then waits for ever.

use crate::allowance::{NodeSize, memory_limits};
use crate::conf::Conf;
use crate::queue::Job;
use crate::table::tres;
use crate::{Client, HostList};
use oomreport::Size;

const MAX_ACCOUNT_DEPTH: usize = 32;
const ON_A_NODE: &str = "MaxTRESPN";
const IN_ALL: [&str; 4] = ["MaxTRESPJ", "MaxTRESPU", "MaxTRESPA", "GrpTRES"];
/// These limit an amount times the job's time limit.
const IN_MINUTES: [&str; 5] =
    ["MaxTRESMinsPJ", "MaxTRESRunMinsPU", "MaxTRESRunMinsPA", "GrpTRESRunMins", "GrpTRESMins"];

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
        self.all(key).next().filter(|value| !matches!(*value, "" | "(null)" | "N/A"))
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
    /// `MaxMemPerNode` and `MaxMemPerCPU`.
    memory_limits: [Option<u64>; 2],
    nodes: Vec<NodeSize>,
    associations_and_qos: Vec<Record>,
    uid: u32,
}

fn show(slurm: &dyn Client, what: &[&str]) -> Result<Vec<Record>, String> {
    let arguments = [&["--all", "--oneliner", "show"], what].concat();
    slurm.text("scontrol", &arguments).map(|text| Record::of_lines(&text))
}

/// The controller would send all of its nodes, so it is asked only for those that slurm.conf lacks.
fn node_sizes(slurm: &dyn Client, conf: &Conf, list: &str) -> Result<Vec<NodeSize>, String> {
    let names = Vec::from_iter(HostList::names(list));
    if let Some(sizes) = NodeSize::of_each(conf, &names).into_iter().collect() {
        return Ok(sizes);
    }
    let size = |node: &Record| NodeSize {
        mb: node
            .number("RealMemory")
            .map(|mb| mb.saturating_sub(node.number("MemSpecLimit").unwrap_or(0))),
        cpus: node.number("CPUEfctv").or(node.number("CPUTot")),
    };
    Ok(show(slurm, &["node", list])?.iter().map(size).collect())
}

impl Limits {
    /// Ask while the job still has its nodes. `PrivateData` hides some limits from all but root.
    pub fn ask(slurm: &dyn Client, conf: &Conf, job: &Job, uid: u32) -> Result<Self, String> {
        let is_its = |it: &Record| {
            job.partition.split(',').any(|name| it.get("PartitionName") == Some(name))
        };
        let partition = show(slurm, &["partition"])?.into_iter().find(is_its);
        let partition = partition.ok_or("scontrol does not show the job's partition")?;
        let mut limits = Self::new(conf, partition, node_sizes(slurm, conf, &job.nodes)?, uid);
        // Without a database there are no accounts.
        if !job.account.is_empty() {
            limits.ask_for_associations(slurm, job)?;
        }
        Ok(limits)
    }

    fn new(conf: &Conf, partition: Record, nodes: Vec<NodeSize>, uid: u32) -> Self {
        let own =
            ["MaxMemPerNode", "MaxMemPerCPU"].map(|key| partition.number(key).filter(|&mb| mb > 0));
        let memory_limits = memory_limits(conf, own);
        Self { partition, memory_limits, nodes, associations_and_qos: Vec::new(), uid }
    }

    /// Only the job's own. Accounts between its account and `root` take a further call.
    fn ask_for_associations(&mut self, slurm: &dyn Client, job: &Job) -> Result<(), String> {
        let qos = format!("qos={},{}", job.qos, self.partition.get("QoS").unwrap_or(&job.qos));
        let users = job.user_name.as_ref().map(|name| format!("users={name}"));
        let (mut flags, mut asked) = ("flags=assoc,qos", Vec::new());
        let mut wanted = vec![job.account.clone(), "root".into()];
        while !wanted.is_empty() {
            let accounts = format!("accounts={}", wanted.join(","));
            let mut what = vec!["assoc_mgr", flags, &accounts, &qos];
            what.extend(users.as_deref());
            self.associations_and_qos.extend(show(slurm, &what)?);
            asked.append(&mut wanted);
            flags = "flags=assoc";
            // From Slurm 23.11 a record names all of its parents.
            let own = self.associations_and_qos.iter().filter(|it| it.get("UserName").is_none());
            let lineages = own.filter_map(|it| it.get("Lineage")).flat_map(|it| it.split('/'));
            wanted.extend(lineages.chain(self.accounts(job)).map(String::from));
            wanted.retain(|name| !name.is_empty() && !asked.contains(name));
            wanted.sort();
            wanted.dedup();
        }
        Ok(())
    }

    /// The most that `asked_mb`, the value of the job's option, can become. The job then still fits the
    /// nodes that it had. On this one it had `allocated_mb`.
    pub fn most_mb(&self, job: &Job, asked_mb: u64, allocated_mb: u64) -> u64 {
        let [_, per_cpu] = self.memory_limits;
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
            most_mb: self.memory_limits[0],
            most_cpus: partition.number("MaxCPUsPerNode"),
        }];
        let of_node =
            |node: &NodeSize| Bound { had: on_a_node, most_mb: node.mb, most_cpus: node.cpus };
        bounds.extend(self.nodes.iter().map(of_node));
        // At worst, all of the job's billing grows with its memory.
        let weighs_memory =
            partition.get("TRESBillingWeights").is_some_and(|it| it.to_lowercase().contains("mem"));
        let billing = tres(allocated, "billing").filter(|_| weighs_memory);
        let by_billing =
            |list| tres(list, "billing")?.saturating_mul(in_all.mb).checked_div(billing?);
        let accounts = self.accounts(job);
        let records = Vec::from_iter(
            self.associations_and_qos.iter().filter(|it| self.applies(it, job, &accounts)),
        );
        let has_the_users_own = records.iter().any(|it| it.get("UserName").is_some());
        let kinds = [(ON_A_NODE, on_a_node, Some(1))]
            .into_iter()
            .chain(IN_ALL.map(|key| (key, in_all, Some(1))))
            .chain(IN_MINUTES.map(|key| (key, in_all, job.time_limit_minutes)));
        for (key, had, minutes) in kinds {
            let Some(minutes) = minutes else { continue };
            let bound = |list| Bound {
                had,
                most_mb: tres(list, "mem")
                    .into_iter()
                    .chain(by_billing(list))
                    .min()
                    .map(|it| it / minutes),
                most_cpus: tres(list, "cpu").map(|it| it / minutes),
            };
            // A user's association has inherited its account's `Max` limits, or has others in their place.
            let counts = |it: &&&Record| {
                let is_an_account = it.get("ClusterName").is_some() && it.get("UserName").is_none();
                !(is_an_account && has_the_users_own && key.starts_with("Max"))
            };
            bounds.extend(records.iter().filter(counts).flat_map(|it| it.all(key)).map(bound));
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
        let time_limit_minutes = Some(10);
        let job = Job {
            account,
            qos,
            partition: partition_name,
            tres,
            time_limit_minutes,
            ..Job::default()
        };
        let conf = Conf::parse(&format!(
            "NodeName=a RealMemory=8000 CPUs=64\nNodeName=b RealMemory=4000 {node}\n{others}"
        ));
        let nodes = NodeSize::of_each(&conf, &["a".into(), "b".into()]).into_iter().flatten();
        let partition = Record::of_lines(&format!("PartitionName=p QoS=ps {partition}")).remove(0);
        let mut limits = Limits::new(&conf, partition, nodes.collect(), 1000);
        limits.associations_and_qos = Record::of_lines(others);
        limits.most_mb(&job, 50, 100)
    }

    #[test]
    fn the_lowest_limit_that_applies_counts() {
        assert_eq!(most_mb("MaxMemPerNode=UNLIMITED", "MemSpecLimit=1000", ""), 1500);
        assert_eq!(most_mb("MaxMemPerNode=300", "", ""), 150);
        assert_eq!(most_mb("MaxMemPerCPU=60", "CPUs=5", ""), 120);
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
        let lower_account = format!("{association}\nClusterName=c Account=lab MaxTRESPJ=mem=300");
        assert_eq!(most_mb("", "", &lower_account), 100);
        assert_eq!(most_mb("", "", "QOS=normal(1) MaxTRESMinsPJ=mem=6000"), 150);
        assert_eq!(most_mb("", "", "ClusterName=c Account=lab GrpTRESRunMins=mem=4000(9)"), 100);
        assert_eq!(most_mb("", "CPUs=5", "MaxMemPerCPU=60"), 120);
        assert_eq!(most_mb("MaxMemPerNode=300", "CPUs=5", "MaxMemPerCPU=60"), 150);
        let billing = "QOS=normal(1) MaxTRESPJ=billing=20";
        assert_eq!(
            [most_mb("TRESBillingWeights=Mem=1G", "", billing), most_mb("", "", billing)],
            [100, 2000]
        );
    }
}
