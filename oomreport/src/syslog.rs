use crate::{Record, Role};
use std::fmt::Display;

impl Record {
    /// The record as `key=value` pairs, for syslog. What is unknown is left out.
    ///
    /// The name, which its owner chose, is quoted and comes last.
    pub fn key_values(&self) -> String {
        fn pair(key: &str, value: Option<impl Display>) -> Option<String> {
            value.map(|value| format!("{key}={value}"))
        }
        let pairs = [
            pair("job", self.job),
            pair("step", self.step.as_ref()),
            pair("node", self.node.as_ref()),
            pair("task", self.task),
            pair("role", self.role.map(Role::word)),
            pair("uid", self.uid),
            pair("pid", self.pid),
            pair("total_vm_kb", self.total_vm_kb),
            pair("rss_kb", self.rss_kb),
            pair("limit_kb", self.limit_kb),
            pair("cause", Some(self.cause.word())),
            pair("source", Some(self.source.word())),
            pair("comm", self.comm.as_deref().map(serde_json::Value::from)),
        ];
        pairs.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }
}
