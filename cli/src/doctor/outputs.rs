//! Will the record, syslog and the device service work?

use super::findings::Findings;
use crate::terminal::{counted, shown_path};
use nix::sys::statvfs::statvfs;
use oomslurm::conf::Conf;
use oomwatch::config::{Config, MonitorChoice};
use serde_json::Value;
use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc::channel;
use std::time::Duration;

/// The plugin's own patience.
const SERVICE_LIMIT: Duration = Duration::from_secs(10);

pub fn check(config: &Config, cgroup_conf: &Conf, findings: &mut Findings) {
    findings.about("record");
    match &config.record {
        Some(path) => check_file(path, "record", "Kills", findings),
        None => findings
            .note("No record is kept. record=/var/log/oom-detect/kills.jsonl would keep one."),
    }
    if let Some(path) = &config.peaks {
        check_file(path, "file of peaks", "Peaks", findings.about("peaks"));
        if config.monitor == MonitorChoice::None || config.sample.is_none() {
            findings.fail(
                "peaks= needs the monitor and its samples. Remove monitor=none and sample=0.",
            );
        }
    }
    if config.do_syslog && !Path::new("/dev/log").exists() {
        findings
            .about("syslog")
            .note("do_syslog is set, but there is no /dev/log: no syslog daemon runs.");
    }
    if let Some(socket) = &config.devices {
        check_service(socket, findings.about("devices"));
        if !cgroup_conf.is_on("ConstrainDevices") {
            findings.note("Without ConstrainDevices=yes in cgroup.conf no device is proven to be a step's, so none is shown.");
        }
    }
}

fn check_file(path: &Path, file_name: &str, content: &str, findings: &mut Findings) {
    let name = format!("{file_name} {}", shown_path(path));
    match path.symlink_metadata() {
        Ok(file) if file.is_symlink() => findings
            .fail(format_args!("The record {name} is a symbolic link, which is never followed.")),
        Ok(file) if !file.is_file() || file.nlink() > 1 || file.uid() != 0 => {
            findings.fail(format_args!(
                "The record {name} must be a regular file of root's, with one name."
            ));
        }
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            findings.note(format_args!("Only root can check the record {name}."));
        }
        Err(error) if error.kind() != ErrorKind::NotFound => {
            findings.fail(format_args!("The record {name}: {error}."))
        }
        _ if is_full(path) => {
            findings
                .fail(format_args!("The disk of the {name} is full, so new lines can be lost."));
        }
        _ => findings.ok(format_args!("{content} are recorded in {}.", shown_path(path))),
    }
}

/// The plugin makes the file and its folder at the first line.
fn is_full(file: &Path) -> bool {
    let disk = file.ancestors().find_map(|path| statvfs(path).ok());
    disk.is_some_and(|disk| {
        let lacks_an_inode = disk.files() > 0 && disk.files_free() == 0 && !file.exists();
        (disk.blocks() > 0 && disk.blocks_available() == 0) || lacks_an_inode
    })
}

fn ask(socket: &Path) -> io::Result<String> {
    let (socket, (sender, receiver)) = (socket.to_owned(), channel());
    // Even connecting can block, when the service's queue is full.
    std::thread::spawn(move || {
        sender.send(UnixStream::connect(socket).and_then(|stream| {
            // This names no step, so the service need not wait for one.
            stream.shutdown(Shutdown::Write)?;
            io::read_to_string(stream.take(4 << 20))
        }))
    });
    receiver.recv_timeout(SERVICE_LIMIT).map_err(|_| ErrorKind::TimedOut)?
}

fn check_service(socket: &Path, findings: &mut Findings) {
    let name = shown_path(socket);
    let is_device =
        |line| serde_json::from_str::<Value>(line).is_ok_and(|device| device["vendor"].is_string());
    match ask(socket) {
        Ok(answer) if answer.is_empty() => findings.note("The device service answers, but finds no device. See oom-detect devices."),
        Ok(answer) if answer.lines().all(is_device) => {
            let devices = counted(answer.lines().count() as u64, "device");
            findings.ok(format_args!("The device service answers, with {devices}."));
        }
        Ok(_) => findings.fail(format_args!("What answers at {name} is not the device service.")),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => findings.note("Only root can check the device service."),
        Err(error) => findings.fail(format_args!(
            "The device service at {name} does not answer: {error}. Try systemctl enable --now oom-detect-devices.socket."
        )),
    }
}
