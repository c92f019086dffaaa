//! Parsing a line allocates nothing.

use oomparse::{Event, KmsgRecord, Message, OomKilled, Reader, SlurmPath, cgroup};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: every call goes on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn the_line_parsers_never_allocate() {
    let (before, mut messages) = (ALLOCATIONS.get(), 0);
    for line in include_bytes!("logs/linux-7.2-sluid.kmsg").split(|&byte| byte == b'\n') {
        let message = KmsgRecord::parse(line).and_then(|record| Message::parse(record.text));
        if let Some(Message::Summary(summary)) = message {
            assert!(SlurmPath::parse(summary.cgroup.unwrap()).is_some());
        }
        messages += u32::from(message.is_some());
    }
    assert_eq!(OomKilled::parse_all(b"1 2 3 4 a\n").count(), 1);
    assert_eq!(cgroup::counter(b"oom_kill 2\n", "oom_kill"), Some(2));
    assert_eq!((ALLOCATIONS.get() - before, messages > 50), (0, true));
}

#[test]
fn a_reader_allocates_only_for_its_first_report() {
    let (log, mut reader, mut kills) =
        (include_bytes!("logs/linux-6.12.journal"), Reader::new(), 0);
    reader.feed(log, |_| {});
    let before = ALLOCATIONS.get();
    assert!(before > 0);
    for _ in 0..100 {
        reader.feed(log, |event| kills += u32::from(matches!(event, Event::Kill(_))));
    }
    assert_eq!((ALLOCATIONS.get() - before, kills), (0, 100));
}
