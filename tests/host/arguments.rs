use crate::node::{Node, pid};
use crate::stepd::Stepd;

#[test]
fn each_bad_argument_is_named_and_the_rest_apply() {
    let bad = [
        "nonsense",
        "max_reports=x",
        "max_reports",
        "sources=kmsg,tea",
        "sources=",
        "record=here",
        "do_syslog=no",
        "%n%s",
        "sample=-1",
        "sample=nan",
        "max_mem=lots",
        "max_mem=99999999999T",
        "help=",
    ];
    let node = Node::new();
    let stepd = Stepd::start(&node, &format!("{} max_reports=1", bad.join(" ")));
    node.kill(0, pid(0));
    node.kill(1, pid(1));
    let outcome = stepd.finish();
    for argument in bad {
        outcome.logs(&format!("error: oom-detect: bad argument \"{argument}\": "));
    }
    assert_eq!((outcome.told(), outcome.records.len()), (1, 2));
}

#[test]
fn each_source_works_alone_and_all_together_tell_once() {
    for (sources, source, victim) in [
        ("kmsg", "kmsg", "2/1002/task"),
        ("counters", "counters", "2/?/?"),
        ("oomkilled", "oomkilled", "2/1002/task"),
        ("oomkilled,counters", "oomkilled", "2/1002/task"),
        ("counters,kmsg,oomkilled", "kmsg", "2/1002/task"),
    ] {
        let node = Node::new();
        let stepd = Stepd::start(&node, &format!("sources={sources} oomkilled=$ROOT/list"));
        stepd.meanwhile(|| {
            node.kill(2, pid(2));
            node.write("list", "77 1002 409600 100352 hog\n");
        });
        let outcome = stepd.finish();
        assert_eq!((outcome.victims().as_str(), outcome.told()), (victim, 1), "{sources}");
        assert_eq!(outcome.records[0]["source"], source);
    }
}

#[test]
fn the_records_path_can_hold_the_nodes_name() {
    let node = Node::new();
    let stepd = Stepd::start(&node, "record=$ROOT/new/%n/%n.jsonl");
    node.kill(0, 77);
    stepd.finish();
    assert_eq!(node.read("new/node17/node17.jsonl").lines().count(), 1);
}
