//! Stands in for Slurm's commands. Its job and its limits start as a real Slurm printed them.

use oomslurm::{Client, Error, User};
use std::cell::{Cell, RefCell};
use std::collections::HashMap;

pub type Row = HashMap<String, String>;

/// What it does with a call that has this word. It may change the rows first. `Some` is the call's error.
pub type Twist = (&'static str, fn(&mut Vec<Row>) -> Option<Error>);

pub struct Controller {
    release: &'static str,
    /// The job's comes first.
    pub rows: RefCell<Vec<Row>>,
    pub twists: Vec<Twist>,
    /// Its earlier runs in sacct, as their state and their batch step's exit code.
    pub earlier_runs: Vec<(&'static str, &'static str)>,
    /// Those that change something, each with who made it.
    pub changes: RefCell<Vec<String>>,
    /// What all calls have cost the controller. squeue loads the partitions too.
    pub rpcs: Cell<u32>,
}

pub fn set(row: &mut Row, settings: &str) {
    row.extend(
        settings
            .split(' ')
            .filter_map(|it| it.split_once('='))
            .map(|(key, value)| (key.into(), value.into())),
    );
}

pub fn error(is_timeout: bool) -> Option<Error> {
    Some(Error { message: "scontrol: no".into(), is_timeout })
}

impl Controller {
    pub fn new(release: &'static str) -> Self {
        let mut slurm = Self {
            release,
            rows: RefCell::default(),
            twists: Vec::new(),
            earlier_runs: Vec::new(),
            changes: RefCell::default(),
            rpcs: Cell::new(0),
        };
        let (command, output) = slurm.captured("squeue");
        let columns = command
            .split_once("--Format=")
            .unwrap()
            .1
            .split(',')
            .map(|it| it.split(':').next().unwrap().into());
        let mut row = Row::from_iter(columns.zip(output.split("<|>").map(String::from)));
        set(&mut row, "JobID=7 ArrayJobID=7 QOS=normal");
        slurm.rows.get_mut().push(row);
        slurm
    }

    fn captured(&self, name: &str) -> (String, String) {
        let path = format!(
            "{}/../oomslurm/tests/captured/{}/{name}",
            env!("CARGO_MANIFEST_DIR"),
            self.release
        );
        std::fs::read_to_string(path)
            .unwrap()
            .split_once('\n')
            .map(|(command, output)| (command.into(), output.into()))
            .unwrap()
    }

    fn squeue(&self, format: &str) -> String {
        let field = |row: &Row, column: &str| {
            column.split_once(":0").map(|(name, end)| row[name].clone() + end).unwrap()
        };
        self.rows
            .borrow()
            .iter()
            .map(|row| String::from_iter(format.split(',').map(|column| field(row, column))) + "\n")
            .collect()
    }

    fn sacct(&self, delimiter: &str) -> String {
        let run = |(state, code): &(&str, &str)| {
            format!(
                "7|7|0|{state}|0:0|1|2||1|node1||||\n7.batch|7.batch||CANCELLED|{code}|1|2|1|1|node1||||\n"
            )
        };
        String::from_iter(self.earlier_runs.iter().map(run)).replace('|', delimiter)
    }
}

impl Client for Controller {
    fn is_root(&self) -> bool {
        true
    }

    fn run_as(
        &self,
        user: Option<User>,
        program: &str,
        arguments: &[&str],
    ) -> Result<Vec<u8>, Error> {
        let command = format!("{program} {}", arguments.join(" "));
        self.rpcs.set(self.rpcs.get() + if program == "squeue" { 2 } else { 1 });
        let value = |start| arguments.iter().find_map(|it| it.strip_prefix(start));
        if !["squeue", "sacct", "show"].iter().any(|word| command.contains(word)) {
            self.changes
                .borrow_mut()
                .push(format!("{} {command}", if user.is_some() { "user" } else { "root" }));
        }
        let mut twists = self.twists.iter().filter(|(word, _)| command.contains(word));
        twists.find_map(|(_, twist)| twist(&mut self.rows.borrow_mut())).map_or(Ok(()), Err)?;
        Ok(match arguments {
            _ if program == "squeue" => self.squeue(value("--Format=").unwrap()),
            _ if program == "sacct" => self.sacct(value("--delimiter=").unwrap()),
            [_, _, "show", what, ..] => self.captured(what).1,
            _ => {
                let mut rows = self.rows.borrow_mut();
                if arguments[0] == "requeue"
                    && ["RUNNING", "SUSPENDED"].contains(&&*rows[0]["State"])
                {
                    let restarts = rows[0]["RestartCnt"].parse::<u32>().unwrap() + 1;
                    set(&mut rows[0], &format!("State=PENDING RestartCnt={restarts}"));
                }
                let is_named = |row: &&mut Row| command.contains("_[") == (row["JobID"] == "100");
                if let Some(mb) = value("MinMemoryNode=")
                    .or(value("MinMemoryCPU="))
                    .filter(|_| !rows[0].contains_key("IgnoresUpdates"))
                {
                    rows.iter_mut()
                        .filter(is_named)
                        .for_each(|row| set(row, &format!("MinMemory={mb}M")));
                }
                String::new()
            }
        }
        .into())
    }
}
