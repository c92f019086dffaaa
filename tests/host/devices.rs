//! The plugin's side of the device service.

use crate::node::Node;
use crate::stepd::Stepd;
use std::io::Write;
use std::os::unix::net::UnixListener;

pub const OURS: &[u8] = br#"{"vendor":"nvidia","index":0,"name":"NVIDIA H100","memory_used_kb":11534336,"memory_total_kb":83886080,"fault":null,"in_step":true}
{"vendor":"nvidia","index":1,"name":"A \"in_step\":true","memory_used_kb":1,"memory_total_kb":2,"in_step":false}
"#;

fn listen(node: &Node) -> UnixListener {
    node.write("/run/oom-detect/.keep", "");
    UnixListener::bind(node.path("/run/oom-detect/devices.sock")).unwrap()
}

pub fn serve(node: &Node, answer: &'static [u8]) -> std::thread::JoinHandle<()> {
    let listener = listen(node);
    std::thread::spawn(move || {
        listener.incoming().for_each(|stream| _ = stream.unwrap().write_all(answer))
    })
}

fn with_gpus<'a>(node: &'a Node, arguments: &str) -> Stepd<'a> {
    let mut stepd = Stepd::new(node);
    stepd.order("set SLURM_STEP_GPUS 0");
    stepd.launch(arguments, 4)
}

fn report(node: &Node, arguments: &str) -> String {
    let stepd = with_gpus(node, arguments);
    node.kill(0, 71);
    settled(&stepd.finish().stderr)
}

/// A step hears of a hang only if the kill is told before its tasks end.
fn settled(stderr: &str) -> String {
    stderr.split_inclusive('\n').filter(|line| !line.contains("may hang")).collect()
}

#[test]
fn the_steps_own_device_gets_one_line_after_the_report() {
    let node = Node::new();
    serve(&node, OURS);
    let stepd = with_gpus(&node, "devices");
    node.kill(0, 71);
    stepd.hears("GPU 0");
    let stderr = settled(&stepd.finish().stderr);
    let line = stderr.strip_prefix(&report(&Node::new(), "")).unwrap();
    assert!(
        line.starts_with(
            "oom-detect: GPU 0 (NVIDIA H100) had 11G of 80G in use just after the kill ("
        ),
        "{line}"
    );
    assert_eq!((line.lines().count(), line.contains("GPU 1")), (1, false));
}

#[test]
fn a_service_that_is_absent_hung_or_babbling_changes_nothing() {
    let plain = report(&Node::new(), "");
    assert_eq!(report(&Node::new(), "devices"), plain);
    let node = Node::new();
    let _hung = listen(&node);
    assert_eq!(report(&node, "devices"), plain);
    for rubbish in [&b"\xff\x00{\n}\n"[..], b"{\"in_step\":true}\n", &OURS[..60], &[b'{'; 1 << 20]]
    {
        let node = Node::new();
        serve(&node, rubbish);
        assert_eq!(report(&node, "devices"), plain);
    }
}

#[test]
fn the_service_is_asked_only_after_a_kill_and_only_if_set() {
    let node = Node::new();
    let listener = listen(&node);
    Stepd::start(&node, "devices").finish();
    report(&node, "");
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[test]
fn a_step_that_asked_for_no_gpu_hears_of_none() {
    let node = Node::new();
    serve(&node, OURS);
    let stepd = Stepd::start(&node, "devices");
    node.kill(0, 71);
    assert!(!stepd.finish().says("pid 71").stderr.contains("GPU"));
}
