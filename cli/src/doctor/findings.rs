//! What the checks found, as text or as JSON.

use super::promise::Promise;
use crate::terminal::{GREEN, RED, YELLOW, counted, paint};
use serde::Serialize;
use std::fmt::Display;
use std::io::{self, Write};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    Note,
    Fail,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    status: Status,
    text: String,
}

#[derive(Default, Serialize)]
pub struct Findings {
    pub node: String,
    pub slurm: Option<String>,
    pub conf: Option<String>,
    /// `None` after a failed check.
    pub promise: Option<Promise>,
    checks: Vec<Finding>,
    #[serde(skip)]
    topic: &'static str,
}

impl Findings {
    /// Names the check that the next findings belong to.
    pub fn about(&mut self, topic: &'static str) -> &mut Self {
        self.topic = topic;
        self
    }

    fn add(&mut self, status: Status, text: impl Display) {
        self.checks.push(Finding { check: self.topic, status, text: text.to_string() });
    }

    pub fn ok(&mut self, text: impl Display) {
        self.add(Status::Ok, text);
    }

    /// It works, but could do more, or cannot be checked from here.
    pub fn note(&mut self, text: impl Display) {
        self.add(Status::Note, text);
    }

    pub fn fail(&mut self, text: impl Display) {
        self.add(Status::Fail, text);
    }

    pub fn failures(&self) -> u64 {
        self.checks.iter().filter(|it| it.status == Status::Fail).count() as u64
    }

    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        let mut object = serde_json::to_value(self)?;
        object["ok"] = (self.failures() == 0).into();
        writeln!(out, "{object}")
    }

    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        for Finding { status, text, .. } in &self.checks {
            let mark = match status {
                Status::Ok => paint(GREEN, "ok  "),
                Status::Note => paint(YELLOW, "note"),
                Status::Fail => paint(RED, "FAIL"),
            };
            writeln!(out, "{mark} {text}")?;
        }
        match &self.promise {
            Some(promise) => writeln!(out, "\nThe plugin is set up.\n{promise}"),
            None => writeln!(out, "\n{} to fix.", counted(self.failures(), "problem")),
        }
    }
}
