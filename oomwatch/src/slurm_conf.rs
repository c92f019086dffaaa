//! The most memory that slurm.conf allows a job. Asking slurmctld would load it, and delay the report.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

const MAX_INCLUDE_DEPTH: u32 = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Allowance {
    pub per_node_kb: Option<u64>,
    /// Above this, Slurm gives a job more CPUs.
    pub per_cpu_kb: Option<u64>,
}

/// Numbers, by their keys in lower case.
type Settings = HashMap<String, u64>;

#[derive(Default)]
struct Conf<'a> {
    node_name: &'a str,
    partition_name: Option<&'a str>,
    cluster_name: String,
    cluster: Settings,
    node: Scope,
    partition: Scope,
}

/// A `DEFAULT` line counts for the lines after it.
#[derive(Default)]
struct Scope {
    defaults: Settings,
    own: Settings,
}

impl Allowance {
    /// It can block, if the file is on a network.
    pub fn read(path: &Path, node_name: &str, partition_name: Option<&str>) -> Self {
        let mut conf = Conf { node_name, partition_name, ..Conf::default() };
        conf.add_file(path, 0);
        conf.allowance()
    }
}

impl Conf<'_> {
    fn add_file(&mut self, path: &Path, depth: u32) {
        let Some(file) = File::open(path).ok().filter(|_| depth <= MAX_INCLUDE_DEPTH) else {
            return;
        };
        let mut line = String::new();
        for bytes in BufReader::new(file).split(b'\n').map_while(Result::ok) {
            line +=
                String::from_utf8_lossy(&bytes).split('#').next().unwrap_or_default().trim_end();
            if line.ends_with('\\') {
                line.pop();
                continue;
            }
            match line.trim().split_once(char::is_whitespace) {
                Some((word, name)) if word.eq_ignore_ascii_case("include") => {
                    let name = name.trim().replace("%c", &self.cluster_name);
                    self.add_file(&path.with_file_name(name), depth + 1);
                }
                _ => self.add_line(&line),
            }
            line.clear();
        }
    }

    fn add_line(&mut self, line: &str) {
        let pairs = line.split_whitespace().filter_map(|word| word.split_once('='));
        let mut pairs =
            pairs.map(|(key, value)| (key.to_lowercase(), value.trim_matches('"'))).peekable();
        let Some((key, name)) = pairs.peek().cloned() else { return };
        let numbers = pairs.filter_map(|(key, value)| Some((key, number(value)?)));
        let (scope, is_ours) = match key.as_str() {
            "nodename" => (&mut self.node, lists(name, self.node_name)),
            "partitionname" => (&mut self.partition, Some(name) == self.partition_name),
            "clustername" => return self.cluster_name = name.to_lowercase(),
            key if key.starts_with("maxmemper") => return self.cluster.extend(numbers),
            _ => return,
        };
        if name.eq_ignore_ascii_case("default") {
            scope.defaults.extend(numbers);
        } else if is_ours {
            scope.own = scope.defaults.clone();
            scope.own.extend(numbers);
        }
    }

    fn allowance(&self) -> Allowance {
        let (node, partition) = (&self.node.own, &self.partition.own);
        let get = |settings: &Settings, key: &str| settings.get(key).copied().filter(|&it| it > 0);
        let maxima = |settings| (get(settings, "maxmempernode"), get(settings, "maxmempercpu"));
        // A partition's limit replaces the cluster's, of either kind.
        let (per_node, per_cpu) = match maxima(partition) {
            (None, None) => maxima(&self.cluster),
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

/// Slurm writes "no limit" as 0 too.
fn number(value: &str) -> Option<u64> {
    let is_unlimited =
        ["unlimited", "infinite"].iter().any(|word| value.eq_ignore_ascii_case(word));
    if is_unlimited { Some(0) } else { value.parse().ok() }
}

/// Whether a list such as `login,rack[1-4]n[01-16,20]` has this name.
pub fn lists(list: &str, name: &str) -> bool {
    split_list(list).any(|pattern| matches(pattern, name))
}

/// Splits at the commas outside brackets.
pub fn split_list(list: &str) -> impl Iterator<Item = &str> {
    let mut is_in_brackets = false;
    list.split(move |char| {
        is_in_brackets = char == '[' || (is_in_brackets && char != ']');
        char == ',' && !is_in_brackets
    })
}

fn matches(pattern: &str, name: &str) -> bool {
    let Some((prefix, rest)) = pattern.split_once('[') else { return pattern == name };
    let (Some((ranges, rest)), Some(name)) = (rest.split_once(']'), name.strip_prefix(prefix))
    else {
        return false;
    };
    let is_in = |range: &str, digits: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let number = digits.parse::<u64>().ok()?;
        let is_between = (first.parse().ok()?..=last.parse().ok()?).contains(&number);
        Some(is_between && format!("{number:0width$}", width = first.len()) == digits)
    };
    let digit_count = name.bytes().take_while(u8::is_ascii_digit).count();
    (1..=digit_count).map(|count| name.split_at(count)).any(|(digits, tail)| {
        ranges.split(',').any(|range| is_in(range, digits) == Some(true)) && matches(rest, tail)
    })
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
        let allowance = Allowance::read(&path, "n07", Some(partition));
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
        assert_eq!(mib("Include slurm.conf", "a"), (Some(800), None));
    }

    #[test]
    fn node_lists_match_with_their_zeros() {
        let list = "login,r[1-4]n[01-16,20]-ib,c[8-12]";
        for name in ["login", "r2n07-ib", "r4n20-ib", "c8", "c12"] {
            assert!(lists(list, name), "{name}");
        }
        for name in ["r2n7-ib", "r5n07-ib", "r2n07", "c08", "c1", "c", ""] {
            assert!(!lists(list, name), "{name}");
        }
    }
}
