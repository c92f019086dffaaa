//! The `oom-detect` command.

#![deny(unsafe_code)]

mod args;

mod devices;
mod doctor;
mod epilog;
mod explain;
mod filter;

mod input;
mod job;
mod job_output;
mod manual;
mod node;

mod pages;
mod peaks;
mod prometheus;
mod recent;
mod run;
mod size;
mod summary;
mod terminal;
mod users;

use args::{Args, Command};
use clap::CommandFactory;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::process::ExitCode;

fn main() -> ExitCode {
    // slurm.conf can give an Epilog no arguments, and a usage error would drain the node.
    let command = if std::env::args_os().len() == 1 && epilog::is_run_by_slurmd() {
        Command::Epilog
    } else {
        Args::parse_with_hints().command
    };
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout());
    match run(command, &mut out).and_then(|is_sound| out.flush().map(|()| is_sound)) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) if error.kind() == ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(error) => {
            terminal::warn(format_args!("cannot write the output: {error}"));
            ExitCode::FAILURE
        }
    }
}

/// Returns false after a problem that it has named. An error is one of writing to `out`.
fn run(command: Command, out: &mut (impl Write + Send)) -> io::Result<bool> {
    match command {
        Command::Run(args) => run::run(&args),
        Command::Size(args) => size::run(&args, out),
        Command::Explain(args) => explain::run(&args, out),
        Command::Summary(args) => summary::run(&args, out),
        Command::Peaks(args) => peaks::run(&args, out),
        Command::Job(args) => job::run(&args, out),
        Command::Epilog => {
            epilog::run();
            Ok(true)
        }
        Command::Doctor(args) => doctor::run(&args, out),
        Command::Devices(args) => devices::run(&args, out),
        Command::Manual => manual::write(Args::command(), out).map(|()| true),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "oom-detect", &mut script);
            out.write_all(&script).map(|()| true)
        }
    }
}
