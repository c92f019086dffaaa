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

/// Of the node or partition that `is_ours`. A `DEFAULT` line counts for the lines after it.
fn settings(lines: &[String], is_ours: impl Fn(&str) -> bool) -> Settings {
    let (mut defaults, mut own) = (Settings::new(), Settings::new());
    for line in lines {
        let mut words = line.split_whitespace();
        let name = words.next().unwrap_or_default().trim_matches('"');
        let pairs = words.filter_map(|word| word.split_once('='));
        let numbers = pairs.filter_map(|(key, value)| {
            Some((key.to_lowercase(), number(value.trim_matches('"'))?))
        });
        if name.eq_ignore_ascii_case("default") {
            defaults.extend(numbers);
        } else if is_ours(name) {
            own = defaults.clone();
            own.extend(numbers);
        }
    }
    own
}

impl Allowance {
    pub fn new(conf: &Conf, node_name: &str, partition_name: Option<&str>) -> Self {
        let node = &settings(conf.all("NodeName"), |list| {
            HostList::parse(list).is_some_and(|it| it.contains(node_name))
        });
        let partition = &settings(conf.all("PartitionName"), |name| Some(name) == partition_name);
        let get = |settings: &Settings, key: &str| settings.get(key).copied().filter(|&it| it > 0);
        let of_cluster = |key| conf.get(key).and_then(number).filter(|&it| it > 0);
        // A partition's limit replaces the cluster's, of either kind.
        let (per_node, per_cpu) =
            match (get(partition, "maxmempernode"), get(partition, "maxmempercpu")) {
                (None, None) => (of_cluster("MaxMemPerNode"), of_cluster("MaxMemPerCPU")),
                own => own,
            };
        let kept = get(node, "memspeclimit").unwrap_or(0);
        let real = get(node, "realmemory").map(|mb| mb.saturating_sub(kept));
        let layout = ["corespersocket", "threadspercore"].map(|key| get(node, key).unwrap_or(1));
        let threads = get(node, "sockets")
            .map(|sockets| layout.iter().fold(sockets, |all, &it| all.saturating_mul(it)));
        let cpus = [get(node, "cpus").or(threads), get(partition, "maxcpuspernode")];
        let by_cpus =
            per_cpu.zip(cpus.into_iter().flatten().min()).map(|(mb, cpus)| mb.saturating_mul(cpus));
        let kb = |mb: u64| mb.saturating_mul(1024);
        Allowance {
            per_node_kb: [per_node, real, by_cpus].into_iter().flatten().min().map(kb),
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
