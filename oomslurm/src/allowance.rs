//! The most memory that slurm.conf allows a job. Asking slurmctld would load it, and delay the report.

use crate::HostList;
use crate::conf::Conf;
use std::collections::HashMap;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Allowance {
    pub per_node_kb: Option<u64>,
    /// Above this, Slurm gives a job more CPUs.
    pub per_cpu_kb: Option<u64>,
}

/// Numbers, by their keys in lower case.
type Settings = HashMap<String, u64>;

/// Slurm writes "no limit" as 0 too.
fn number(value: &str) -> Option<u64> {
    let is_unlimited =
        ["unlimited", "infinite"].iter().any(|word| value.eq_ignore_ascii_case(word));
    if is_unlimited { Some(0) } else { value.parse().ok() }
}

/// Each line's first word and its settings. A `DEFAULT` line counts for the lines after it.
fn entries(lines: &[String]) -> impl Iterator<Item = (&str, Settings)> {
    let mut defaults = Settings::new();
    lines.iter().filter_map(move |line| {
        let mut words = line.split_whitespace();
        let name = words.next().unwrap_or_default().trim_matches('"');
        let pairs = words.filter_map(|word| word.split_once('='));
        let mut own = defaults.clone();
        own.extend(pairs.filter_map(|(key, value)| {
            Some((key.to_lowercase(), number(value.trim_matches('"'))?))
        }));
        if name.eq_ignore_ascii_case("default") {
            defaults = own;
            return None;
        }
        Some((name, own))
    })
}

fn get(settings: &Settings, key: &str) -> Option<u64> {
    settings.get(key).copied().filter(|&it| it > 0)
}

/// What a node has for jobs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeSize {
    pub mb: Option<u64>,
    pub cpus: Option<u64>,
}

impl NodeSize {
    /// `None` for a node that slurm.conf does not have, such as a dynamic one.
    pub fn of_each(conf: &Conf, names: &[String]) -> Vec<Option<Self>> {
        let kinds = entries(conf.all("NodeName"))
            .filter_map(|(list, node)| Some((HostList::parse(list)?, Self::new(&node))));
        let kinds = Vec::from_iter(kinds);
        let size = |name: &String| kinds.iter().rfind(|(list, _)| list.contains(name));
        names.iter().map(|name| size(name).map(|&(_, size)| size)).collect()
    }

    fn new(node: &Settings) -> Self {
        let kept_mb = get(node, "memspeclimit").unwrap_or(0);
        let [cores, threads] =
            ["corespersocket", "threadspercore"].map(|key| get(node, key).unwrap_or(1));
        let by_layout =
            get(node, "sockets").map(|it| it.saturating_mul(cores).saturating_mul(threads));
        let kept_cpus = get(node, "corespeccount").unwrap_or(0).saturating_mul(threads);
        Self {
            mb: get(node, "realmemory").map(|mb| mb.saturating_sub(kept_mb)),
            cpus: get(node, "cpus").or(by_layout).map(|cpus| cpus.saturating_sub(kept_cpus)),
        }
    }
}

/// `MaxMemPerNode` and `MaxMemPerCPU`. A partition's own limit replaces the cluster's, of either kind.
pub(crate) fn memory_limits(conf: &Conf, of_partition: [Option<u64>; 2]) -> [Option<u64>; 2] {
    let of_cluster = |key| conf.get(key).and_then(number).filter(|&it| it > 0);
    match of_partition {
        [None, None] => ["MaxMemPerNode", "MaxMemPerCPU"].map(of_cluster),
        own => own,
    }
}

impl Allowance {
    pub fn new(conf: &Conf, node_name: &str, partition_name: Option<&str>) -> Self {
        let node = NodeSize::of_each(conf, &[node_name.into()])[0].unwrap_or_default();
        let own =
            entries(conf.all("PartitionName")).filter(|&(name, _)| Some(name) == partition_name);
        let partition = &own.last().unwrap_or_default().1;
        let [per_node, per_cpu] =
            memory_limits(conf, ["maxmempernode", "maxmempercpu"].map(|key| get(partition, key)));
        let cpus = [node.cpus, get(partition, "maxcpuspernode")];
        let by_cpus =
            per_cpu.zip(cpus.into_iter().flatten().min()).map(|(mb, cpus)| mb.saturating_mul(cpus));
        let kb = |mb: u64| mb.saturating_mul(1024);
        Allowance {
            per_node_kb: [per_node, node.mb, by_cpus].into_iter().flatten().min().map(kb),
            per_cpu_kb: per_cpu.map(kb),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mib(conf: &str, partition: &str) -> (Option<u64>, Option<u64>) {
        let folder = tempfile::tempdir().unwrap();
        let nodes = "NodeName=DEFAULT CPUs=8 RealMemory=900\nnodename=n[01-20] \\\n MemSpecLimit=100 # a note\n\
                     NodeName=big RealMemory=5000\nInclude slurm.conf.none\n";
        std::fs::write(folder.path().join("lab-nodes.conf"), nodes).unwrap();
        let path = folder.path().join("slurm.conf");
        std::fs::write(&path, format!("ClusterName=lab\r\nInclude %c-nodes.conf\n{conf}")).unwrap();
        let allowance = Allowance::new(&Conf::read(&path).unwrap(), "n07", Some(partition));
        (allowance.per_node_kb.map(|kb| kb >> 10), allowance.per_cpu_kb.map(|kb| kb >> 10))
    }

    #[test]
    fn the_lowest_of_the_nodes_the_partitions_and_the_clusters_limits_counts() {
        let conf = "MaxMemPerNode=700\nPartitionName=a\nPartitionName=DEFAULT MaxMemPerNode=300\n\
                    PartitionName=b\nPartitionName=c MaxMemPerNode=UNLIMITED MaxMemPerCPU=50\n";
        assert_eq!(mib("", "a"), (Some(800), None));
        assert_eq!(mib(conf, "a"), (Some(700), None));
        assert_eq!(mib(conf, "b"), (Some(300), None));
        assert_eq!(mib(conf, "c"), (Some(400), Some(50)));
    }
}
