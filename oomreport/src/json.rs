//! The record as JSON. Writing it here keeps a serializer out of slurmstepd.

use crate::{Consumer, Facts, Growth, MemoryOption, Record, Reservation, Role, Victim};
use std::fmt::{self, Display, Write};

/// Text in double quotes, escaped as JSON has it.
pub(crate) struct Quoted<'a>(pub &'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_char('"')?;
        let mut rest = self.0;
        let is_special = |byte| matches!(byte, ..b' ' | b'"' | b'\\');
        // Without a branch per byte, the compiler checks many at once.
        let has_special = rest.bytes().fold(false, |any, byte| any | is_special(byte));
        while has_special && let Some(at) = rest.bytes().position(is_special) {
            out.write_str(&rest[..at])?;
            match rest.as_bytes()[at] {
                control @ ..b' ' => write!(out, "\\u{control:04x}")?,
                special => write!(out, "\\{}", char::from(special))?,
            }
            rest = &rest[at + 1..];
        }
        out.write_str(rest)?;
        out.write_char('"')
    }
}

#[inline]
fn field(out: &mut String, key: &str, value: Option<impl Display>) {
    out.push_str(",\"");
    out.push_str(key);
    out.push_str("\":");
    match value {
        // Writing to a `String` cannot fail.
        Some(value) => drop(write!(out, "{value}")),
        None => out.push_str("null"),
    }
}

impl Record {
    /// Appends the record as one line of JSON, with its newline. It has no `facts`.
    pub fn write_json(&self, out: &mut String) {
        self.write_keys(out);
        out.push_str(",\"facts\":null}\n");
    }

    fn write_keys(&self, out: &mut String) {
        out.push_str("{\"schema\":1");
        field(out, "time", self.time.map(|time| format!("\"{time}\"")));
        field(out, "node", self.node.as_deref().map(Quoted));
        field(out, "job", self.job);
        field(out, "step", self.step.as_deref().map(Quoted));
        field(out, "sluid", self.sluid.as_deref().map(Quoted));
        field(out, "task", self.task);
        field(out, "role", self.role.map(Role::word).map(Quoted));
        field(out, "uid", self.uid);
        field(out, "pid", self.pid);
        field(out, "comm", self.comm.as_deref().map(Quoted));
        field(out, "cgroup", self.cgroup.as_deref().map(Quoted));
        field(out, "total_vm_kb", self.total_vm_kb);
        field(out, "rss_kb", self.rss_kb);
        field(out, "anon_rss_kb", self.anon_rss_kb);
        field(out, "file_rss_kb", self.file_rss_kb);
        field(out, "shmem_rss_kb", self.shmem_rss_kb);
        field(out, "limit_kb", self.limit_kb);
        field(out, "cause", Some(Quoted(self.cause.word())));
        field(out, "source", Some(Quoted(self.source.word())));
        field(out, "command", self.command.as_deref().map(Quoted));
        field(out, "rank", self.rank);
        field(out, "run_time_ms", self.run_time_ms);
        field(out, "array_job", self.array_job);
        field(out, "array_task", self.array_task);
        field(out, "suggested_mem_kb", self.suggested_mem_kb);
    }
}

impl Victim {
    /// Appends the record with its `facts`, from which the same report can be made again.
    pub fn write_json(&self, out: &mut String) {
        self.record.write_keys(out);
        field(out, "facts", Some(facts(&self.facts)));
        out.push_str("}\n");
    }
}

/// An object that leaves out what is unknown or false.
#[derive(Default)]
struct Object(String);

impl Object {
    fn with(mut self, key: &str, value: Option<impl Display>) -> Self {
        if value.is_some() {
            field(&mut self.0, key, value);
        }
        self
    }

    fn text(self, key: &str, text: Option<&str>) -> Self {
        self.with(key, text.map(Quoted))
    }

    fn number(self, key: &str, number: impl Into<u64>) -> Self {
        self.with(key, Some(number.into()))
    }

    fn flag(self, key: &str, is_set: bool) -> Self {
        self.with(key, is_set.then_some(true))
    }
}

impl Display for Object {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{{{}}}", self.0.trim_start_matches(','))
    }
}

fn facts(facts: &Facts) -> Object {
    let consumers = facts.consumers.iter().map(|it| consumer(it).to_string());
    let consumers = consumers.reduce(|list, next| list + "," + &next);
    Object::default()
        .text("limit_cgroup", facts.limit_cgroup.as_deref())
        .with("usage_kb", facts.usage_kb)
        .with("anon_kb", facts.anon_kb)
        .with("file_kb", facts.file_kb)
        .with("shmem_kb", facts.shmem_kb)
        .with("kernel_kb", facts.kernel_kb)
        .with("consumers", consumers.map(|list| format!("[{list}]")))
        .with("job_limit_kb", facts.job_limit_kb)
        .with("allocated_kb", facts.allocated_kb)
        .with("option", facts.option.map(option))
        .flag("option_is_unsure", facts.option_is_unsure)
        .with("component", facts.component)
        .with("ceiling_kb", facts.ceiling_kb)
        .with("job_held_kb", facts.job_held_kb)
        .with("job_peak_kb", facts.job_peak_kb)
        .with("node_kb", facts.node_kb)
        .text("memory_nodes", facts.memory_nodes.as_deref())
        .with("group", facts.group.map(|it| Object::default().with("first_pid", it.first_pid)))
        .flag("uncounted", facts.uncounted)
        .flag("unconfirmed", facts.unconfirmed)
        .flag("manual", facts.manual)
        .flag("not_a_limit", facts.not_a_limit)
        .flag("has_gpus", facts.has_gpus)
        .flag("ends_step", facts.ends_step)
        .with("reservation", facts.reservation.map(reservation))
        .with("growth", facts.growth.map(growth))
        .text("script", facts.script.as_deref())
        .with("java_heap_kb", facts.java_heap_kb)
        .with("time_left_s", facts.time_left_s)
        .text("help", facts.help.as_deref())
}

fn consumer(consumer: &Consumer) -> Object {
    Object::default()
        .text("name", Some(&consumer.name))
        .text("script", consumer.script.as_deref())
        .number("processes", consumer.processes)
        .number("rss_kb", consumer.rss_kb)
        .with("anon_kb", consumer.anon_kb)
}

fn option(option: MemoryOption) -> Object {
    match option {
        MemoryOption::PerNode(mb) => Object::default().number("per_node_mb", mb),
        MemoryOption::PerCpu(mb) => Object::default().number("per_cpu_mb", mb),
        MemoryOption::PerGpu(mb) => Object::default().number("per_gpu_mb", mb),
    }
}

fn reservation(reservation: Reservation) -> Object {
    Object::default()
        .number("unfilled_kb", reservation.unfilled_kb)
        .number("processes", reservation.processes)
        .flag("was_seen_filling", reservation.was_seen_filling)
}

fn growth(growth: Growth) -> Object {
    let kind = |word| Object::default().text("kind", Some(word));
    match growth {
        Growth::Allocation { kb } => kind("allocation").number("kb", kb),
        Growth::Sudden { kb, ms } => kind("sudden").number("kb", kb).number("ms", ms),
        Growth::Steady { kb, ms } => kind("steady").number("kb", kb).number("ms", ms),
        Growth::Workers { started, ms } => {
            kind("workers").number("started", started).number("ms", ms)
        }
    }
}
