//! Lists the kills in a kernel log on standard input, with the largest programs of each.

use oomparse::{Event, Kill, Reader};
use std::cmp::Reverse;
use std::io::{self, Read};

fn show(kill: &Kill<'_>) {
    let name = kill.name.map_or("?".into(), |name| name.to_string());
    println!("{} {name}: {:?}", kill.pid, kill.scope);
    if let Some((table, page_kb)) = kill.table.zip(kill.page_kb) {
        let mut programs = table.programs().to_vec();
        programs.sort_by_key(|program| Reverse(program.rss_pages));
        for program in programs.iter().take(3) {
            let kb = program.rss_pages.saturating_mul(page_kb);
            println!("    {} x {}: {kb} kB", program.processes, program.name);
        }
    }
}

fn main() -> io::Result<()> {
    let on_event = |event: Event<'_>| {
        if let Event::Kill(kill) = event {
            show(kill);
        }
    };
    let (mut reader, mut buffer) = (Reader::new(), vec![0; 1 << 16]);
    loop {
        match io::stdin().read(&mut buffer)? {
            0 => break,
            length => reader.feed(&buffer[..length], on_event),
        }
    }
    reader.finish(on_event);
    Ok(())
}
