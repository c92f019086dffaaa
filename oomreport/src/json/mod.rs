//! The record as JSON, schema 1. Each key is named here once, for writing and for reading.
//!
//! Earlier releases wrote fewer keys, and later ones may write more. This keeps a JSON library out of slurmstepd.

mod values;

pub(crate) use values::Quoted;

use crate::{Consumer, Facts, Group, Growth, MemoryOption, Record, Reservation, Timestamp, Victim};
use values::{Read, Stored};

/// A value that the caller's JSON library has parsed. Each method gives `None` for another type.
#[allow(missing_docs)]
pub trait Json: Sized {
    /// An object's member, unless it is null.
    fn member(&self, key: &str) -> Option<Self>;
    fn is_object(&self) -> bool;
    fn items(&self) -> Option<impl Iterator<Item = Self>>;
    fn number(&self) -> Option<u64>;
    fn text(&self) -> Option<&str>;
    fn flag(&self) -> Option<bool>;
    /// Text in the form of RFC 3339.
    fn time(&self) -> Option<Timestamp>;
}

#[inline]
fn write_member(out: &mut String, key: &str, value: &impl Stored) {
    out.push_str(if out.ends_with('{') { "\"" } else { ",\"" });
    out.push_str(key);
    out.push_str("\":");
    value.write(out);
}

fn read_member<T: Stored>(object: &impl Json, key: &str) -> Read<T> {
    object.member(key).map_or(Ok(None), |value| T::read(&value))
}

trait Members: Default {
    fn write_members(&self, out: &mut String, with_unknown: bool);
    /// An error is the key of a damaged value.
    fn read_members(object: &impl Json) -> Result<Self, &'static str>;
}

/// The fields that are stored, under their own names.
macro_rules! members {
    ($name:ident: $($field:ident)+) => {
        impl Members for $name {
            fn write_members(&self, out: &mut String, with_unknown: bool) {
                $(if with_unknown || !self.$field.is_unknown() {
                    write_member(out, stringify!($field), &self.$field);
                })+
            }

            fn read_members(object: &impl Json) -> Result<Self, &'static str> {
                let mut read = Self::default();
                $(if let Some(value) = read_member(object, stringify!($field)).map_err(|()| stringify!($field))? {
                    read.$field = value;
                })+
                Ok(read)
            }
        }
    };
}

members! { Record:
    time node job step sluid task role uid pid comm cgroup total_vm_kb rss_kb anon_rss_kb
    file_rss_kb shmem_rss_kb limit_kb cause source command rank run_time_ms array_job array_task
    suggested_mem_kb
}
members! { Facts:
    limit_cgroup usage_kb anon_kb file_kb shmem_kb kernel_kb consumers job_limit_kb allocated_kb
    option option_is_unsure component ceiling_kb job_held_kb job_peak_kb node_kb memory_nodes
    group uncounted unconfirmed manual not_a_limit has_gpus ends_step reservation growth script
    java_heap_kb time_left_s help
}
members! { Consumer: name script processes rss_kb anon_kb }
members! { Group: first_pid }
members! { Reservation: unfilled_kb processes was_seen_filling }

impl<T: Members> Stored for T {
    fn write(&self, out: &mut String) {
        out.push('{');
        self.write_members(out, false);
        out.push('}');
    }

    fn read(value: &impl Json) -> Read<Self> {
        Self::read_members(value).ok().filter(|_| value.is_object()).map(Some).ok_or(())
    }
}

/// Each variant with its word, which is the key of its one value.
macro_rules! keyed {
    ($name:ident: $($variant:ident = $key:literal),+) => {
        impl Stored for $name {
            fn write(&self, out: &mut String) {
                out.push('{');
                match self { $(Self::$variant(value) => write_member(out, $key, value),)+ }
                out.push('}');
            }

            fn read(value: &impl Json) -> Read<Self> {
                Ok(None$(.or(read_member(value, $key)?.map(Self::$variant)))+)
            }
        }
    };
}
keyed! { MemoryOption: PerNode = "per_node_mb", PerCpu = "per_cpu_mb", PerGpu = "per_gpu_mb" }

/// Each variant with its word, which is the value of `kind`, and its fields.
macro_rules! kinds {
    ($name:ident: $($variant:ident = $kind:literal { $($field:ident)+ })+) => {
        impl Stored for $name {
            fn write(&self, out: &mut String) {
                match self {$(Self::$variant { $($field),+ } => {
                    out.push_str(concat!("{\"kind\":\"", $kind, "\""));
                    $(write_member(out, stringify!($field), $field);)+
                })+}
                out.push('}');
            }

            fn read(value: &impl Json) -> Read<Self> {
                Ok(match value.member("kind").ok_or(())?.text().ok_or(())? {
                    $($kind => Some(Self::$variant { $($field: read_member(value, stringify!($field))?.ok_or(())?),+ }),)+
                    _ => None,
                })
            }
        }
    };
}
kinds! { Growth:
    Allocation = "allocation" { kb }
    Sudden = "sudden" { kb ms }
    Steady = "steady" { kb ms }
    Workers = "workers" { started ms }
}

const FACTS: &str = "facts";

impl Record {
    /// Appends the record as one line of JSON, with its newline. It has no `facts`.
    pub fn write_json(&self, out: &mut String) {
        self.write_with(&None::<Facts>, out);
    }

    fn write_with(&self, facts: &impl Stored, out: &mut String) {
        out.push_str("{\"schema\":1");
        self.write_members(out, true);
        write_member(out, FACTS, facts);
        out.push_str("}\n");
    }
}

impl Victim {
    /// Appends the record with its `facts`, from which the same report can be made again.
    pub fn write_json(&self, out: &mut String) {
        self.record.write_with(&self.facts, out);
    }

    /// Reads a record of schema 1. An error is the key of a damaged value.
    pub fn read_json(object: &impl Json) -> Result<Self, &'static str> {
        let mut record = Record::read_members(object)?;
        let parts = [record.anon_rss_kb, record.file_rss_kb, record.shmem_rss_kb];
        record.rss_kb = record.rss_kb.or(parts.into_iter().flatten().reduce(u64::saturating_add));
        let facts = read_member(object, FACTS).map_err(|()| FACTS)?.unwrap_or_default();
        Ok(Self { record, facts })
    }
}
