//! `explain --json`. A thread of its own formats and writes, while the next chunk is scanned.

use crate::args::Inputs;
use crate::input::{self, Consumer, Detail, Found, Outcome};
use oomreport::Victim;
use std::io::{self, ErrorKind, Write};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;

const BATCH: usize = 512;

#[allow(clippy::large_enum_variant, reason = "the large one is the usual one")]
enum Line {
    New(Victim),
    Stored(Vec<u8>),
}

struct Batches {
    batch: Vec<Line>,
    sender: SyncSender<Vec<Line>>,
}

pub fn print(inputs: &Inputs, out: &mut (impl Write + Send)) -> io::Result<Outcome> {
    let (sender, receiver) = sync_channel(4);
    thread::scope(|scope| {
        let writer = thread::Builder::new().spawn_scoped(scope, || write(receiver, out))?;
        let outcome = input::read(inputs, &mut Batches { batch: Vec::new(), sender });
        writer.join().map_err(|_| ErrorKind::Other)?.and(outcome)
    })
}

fn write(batches: Receiver<Vec<Line>>, out: &mut impl Write) -> io::Result<()> {
    let mut text = Vec::new();
    for batch in batches {
        text.clear();
        for line in batch {
            match line {
                Line::New(victim) => victim.write_json(&mut text),
                Line::Stored(line) => text.extend(line.trim_ascii_end().iter().chain(b"\n")),
            }
        }
        out.write_all(&text)?;
        out.flush()?;
    }
    Ok(())
}

impl Consumer for Batches {
    const DETAIL: Detail = Detail::Facts;

    fn take(&mut self, found: Found<'_>) -> io::Result<()> {
        let mut victim = found.victim;
        // They are not written, and a batch of whole tables would be large.
        victim.facts.processes = Vec::new();
        self.batch.push(found.stored.map_or(Line::New(victim), |line| Line::Stored(line.into())));
        if self.batch.len() < BATCH { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.batch.is_empty() {
            return Ok(());
        }
        // The writer has stopped, and has the error to tell.
        self.sender.send(std::mem::take(&mut self.batch)).map_err(|_| ErrorKind::BrokenPipe.into())
    }
}
