//! The thread that reads the processes. It stays, since starting one takes memory of the kernel's.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};

const STACK_BYTES: usize = 256 << 10;

type Scan = Box<dyn FnOnce() + Send>;

/// Dropping it leaves a scan that hangs behind.
pub struct ScanThread {
    scans: SyncSender<Scan>,
    is_busy: Arc<AtomicBool>,
}

impl ScanThread {
    pub fn spawn() -> Option<Self> {
        let ((scans, queue), is_busy) = (sync_channel::<Scan>(1), Arc::new(AtomicBool::new(false)));
        let flag = is_busy.clone();
        let serve = move || {
            for scan in queue {
                scan();
                flag.store(false, Ordering::Release);
            }
        };
        let builder = std::thread::Builder::new().name("oom-sample".into()).stack_size(STACK_BYTES);
        builder.spawn(serve).ok().map(|_| Self { scans, is_busy })
    }

    pub fn is_busy(&self) -> bool {
        self.is_busy.load(Ordering::Acquire)
    }

    pub fn start(&self, scan: Scan) {
        self.is_busy.store(true, Ordering::Release);
        let _ = self.scans.try_send(scan);
    }
}
