//! `oom-detect devices`
//!
//! A vendor's library can hang, crash or print, so each family is read by a process of its own.

use crate::args::Devices;

use crate::terminal::{cell, shown, shown_path, table, warn};
use oomdevices::{Device, FAMILIES, StepFilter};
use oomreport::Size;
use oomslurm::command::{self, Finished};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::{Child, Command};
use std::sync::mpsc::channel;
use std::time::Duration;

/// Starts the worker's answer, among whatever the library has printed.
const MARK: &str = "oom-detect-answer ";

type Answer = Result<Vec<Device>, String>;

pub fn run(args: &Devices, out: &mut impl Write) -> io::Result<bool> {
    if let Some(family) =
        FAMILIES.iter().find(|family| args.worker.as_deref() == Some(family.vendor()))
    {
        let answer: Answer = family.read(&args.sysfs);
        return writeln!(out, "\n{MARK}{}", serde_json::to_string(&answer)?).map(|()| true);
    }
    if !args.sysfs.is_dir() {
        warn(format_args!("{} is not a folder", shown_path(&args.sysfs)));
        return Ok(false);
    }
    let (sender, answers) = channel();
    let limit = Duration::from_secs(args.timeout.into());
    for vendor in FAMILIES.iter().map(|family| family.vendor()) {
        let mut worker = Command::new("/proc/self/exe");
        let worker = command::start(
            worker.args(["devices", "--worker", vendor, "--sysfs"]).arg(&args.sysfs),
        );
        let sender = sender.clone();
        std::thread::spawn(move || sender.send((vendor, hear(worker, limit))));
    }
    drop(sender);
    // Only now, since the workers must not inherit the step's filter.
    let filter = args.service.then(|| StepFilter::of_peer(io::stdin().as_fd())).and_then(|found| {
        found
            .map_err(|error| {
                warn(format_args!("cannot tell which devices are the step's: {error}"))
            })
            .ok()?
    });

    let (mut all, mut is_sound) = (Vec::new(), true);
    for (vendor, answer) in answers {
        let mut devices = answer.unwrap_or_else(|error| {
            warn(format_args!("{vendor}: {}", shown(error)));
            is_sound = false;
            Vec::new()
        });
        // The plugin does not wait for the slowest family.
        if args.service {
            for device in &mut devices {
                device.in_step = device.is_admitted(|file| filter.as_ref()?.admits(file));
            }
            write_json(out, &devices)?;
        }
        all.extend(devices);
    }
    all.sort_by(|a, b| (&a.vendor, a.index).cmp(&(&b.vendor, b.index)));
    match (args.json, all.is_empty()) {
        _ if args.service => {}
        (true, _) => write_json(out, &all)?,
        (false, true) if is_sound => writeln!(out, "No accelerators found.")?,
        (false, true) => {}
        (false, false) => write_table(out, &all)?,
    }
    Ok(is_sound)
}

fn hear(worker: io::Result<Child>, limit: Duration) -> Answer {
    let Finished { stdout, status, .. } = worker
        .and_then(|worker| command::finish(worker, limit))
        .map_err(|error| error.to_string())?;
    let output = String::from_utf8_lossy(&stdout);
    let answer =
        output.lines().find_map(|line| serde_json::from_str(line.strip_prefix(MARK)?).ok());
    answer.unwrap_or_else(|| Err(format!("its reader ended without an answer ({status})")))
}

fn write_json(out: &mut impl Write, devices: &[Device]) -> io::Result<()> {
    for device in devices {
        writeln!(out, "{}", serde_json::to_string(device)?)?;
    }
    out.flush()
}

fn write_table(out: &mut impl Write, devices: &[Device]) -> io::Result<()> {
    let row = |device: &Device| {
        vec![
            device.vendor.clone(),
            device.index.to_string(),
            cell(device.name.as_ref().map(shown)),
            cell(device.pci_address.as_ref().map(shown)),
            cell(device.memory_used_kb.map(Size::kb)),
            cell(device.memory_total_kb.map(Size::kb)),
            cell(device.processes.as_ref().map(Vec::len)),
            cell(device.temperature_c.map(|degrees| format!("{degrees}C"))),
            cell(device.ecc_uncorrected),
            cell(device.fault.as_ref().map(shown).or(device.memory_ok.map(|_| "ok".into()))),
        ]
    };
    let head = [
        "VENDOR",
        "INDEX",
        "NAME",
        "PCI",
        "USED",
        "TOTAL",
        "PROCESSES",
        "TEMP",
        "BAD ECC",
        "HEALTH",
    ];
    table(out, head.map(String::from).into(), devices.iter().map(row))
}
