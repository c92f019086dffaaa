//! `oom-detect size`: the learnt size, for a job that is submitted without the plugin.

use crate::args::LearntSize;
use crate::terminal::{shown, warn};
use oom_detect_monitor::sizing::{Errand, History, Key, Series, input_kb, state_folder};
use oomreport::learning::{Basis, Learnt};
use oomreport::{HistoryRecord, Size};
use oomwatch::timing::HISTORY_LIMIT;
use serde_json::json;
use std::io::{self, Write};

/// Stands for the request where none is known. It leaves room for the rule's arithmetic.
const NO_REQUEST_KB: u64 = 1 << 50;

#[derive(Default)]
struct Choice {
    kb: Option<u64>,
    is_learnt: bool,
    successes: usize,
    reason: String,
}

pub fn run(args: &LearntSize, out: &mut impl Write) -> io::Result<bool> {
    let key = shown(args.key.as_encoded_bytes());
    let history = Key::new(&key).and_then(|key| {
        Ok(History::new(&state_folder().ok_or("there is no home folder for the history")?, &key))
    });
    let history = history.map_err(String::from);
    if args.forget {
        let forgotten =
            history.and_then(|it| it.forget().map_err(|error| it.cannot("deleted", &error)));
        match &forgotten {
            Ok(true) => writeln!(out, "The history of \"{key}\" is deleted.")?,
            Ok(false) => writeln!(out, "\"{key}\" has no history.")?,
            Err(reason) => warn(reason),
        }
        return Ok(forgotten.is_ok());
    }
    // A job must not fail for want of its history.
    let choice = history.and_then(|it| choose(args, &key, &it)).unwrap_or_else(|reason| {
        args.default_kb.iter().for_each(|_| warn(&reason));
        Choice { kb: args.default_kb, reason, ..Choice::default() }
    });
    let Choice { kb, is_learnt, successes, reason } = choice;
    let mem = kb.map(|kb| if kb == 0 { "0".into() } else { Size::kb(kb).exact() });
    match &mem {
        _ if args.json => {
            let mem_mb = kb.map(|kb| kb / 1024);
            let object = json!({"key": key, "mem": mem, "mem_mb": mem_mb, "learnt": is_learnt, "runs": successes, "basis": reason});
            writeln!(out, "{object}")?;
        }
        Some(mem) => writeln!(out, "{mem}")?,
        None => warn(format_args!("no size is known: {reason}. Give one with --default.")),
    }
    Ok(args.json || mem.is_some())
}

fn choose(args: &LearntSize, key: &str, history: &History) -> Result<Choice, String> {
    if args.default_kb == Some(0) {
        return Ok(Choice {
            kb: Some(0),
            reason: "the job asks for all of a node's memory".into(),
            ..Choice::default()
        });
    }
    let input =
        args.input.clone().map(|text| Errand::start(move || input_kb(&text)).wait(HISTORY_LIMIT));
    let input_kb = input.and_then(|it| {
        it.map_err(|error| warn(format_args!("the input's size is not known: {error}"))).ok()
    });
    let (default_kb, own) = (args.default_kb, history.clone());
    let read = Errand::start(move || {
        Ok((own.read()?, default_kb.map_or(Ok(()), |kb| own.set_default_kb(kb))))
    });
    let (records, written) =
        read.wait(HISTORY_LIMIT).map_err(|error| history.cannot("read", &error))?;
    written.map_err(|error| history.cannot("written", &error))?;

    let newest: Option<&HistoryRecord> = records.last();
    let default_kb = default_kb.or(newest.and_then(|it| it.default_kb));
    let series = Series::new(&records, newest.map_or("", |it| &it.series), default_kb);
    let has_own_request = newest.is_some_and(|it| !it.series.starts_with(crate::run::SERIES));
    let largest_kb = series.runs().iter().map(|it| it.had_kb).max();
    let request_kb = default_kb.or(series.request_kb.filter(|_| has_own_request)).or(largest_kb);
    let request_kb = request_kb.unwrap_or(NO_REQUEST_KB).min(NO_REQUEST_KB);
    let Learnt { kb, basis } = series.learner(request_kb, input_kb).size();
    let is_learnt =
        !matches!(basis, Basis::TooFewRuns { .. } | Basis::UnlikeInput) && kb < NO_REQUEST_KB;
    Ok(Choice {
        kb: if is_learnt { Some(kb) } else { args.default_kb },
        is_learnt,
        successes: series.runs().iter().filter(|it| it.has_succeeded()).count(),
        reason: basis.reason(key),
    })
}
