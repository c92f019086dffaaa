//! `sbatch --oom-size`. The monitor's program chooses the size, and this puts it into the job.

use crate::options::{self, remove_variable, set_variable};
use crate::slurm::submission::Submission;
use crate::slurm::{self, Spank, Value, log, plugin_path};
use nix::poll::PollFlags;
use oomparse::Printable;
use oomreport::Line;
use oomwatch::config::Config;
use oomwatch::lock::try_lock;
use oomwatch::log::LogEntry;
use oomwatch::options::Action;
use oomwatch::protocol::{Channel, Received, ToHook, VERSION, role};
use oomwatch::sizing::{
    Answer, OPTIONS_WITH_DEFAULTS, OTHER_OPTIONS, Question, SERIES_OPTIONS, SizePlan,
};
use oomwatch::threads::survive;
use oomwatch::timing::ANSWER_LIMIT;
use oomwatch::wait;
use std::ffi::{CStr, CString, OsStr, OsString, c_char, c_int};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::Instant;

const SIZE: &CStr = c"oom-size";
const INPUT: &CStr = c"oom-input";
const FIRST_NUMBER: c_int = 100;
const MAX_VALUE_BYTES: usize = 1000;

struct Given {
    key: Option<OsString>,
    input: Option<OsString>,
    /// Slurm calls `after_all_options` for each component of a heterogeneous job.
    components: u32,
    has_answered: bool,
    has_lowered: bool,
}

static GIVEN: Mutex<Given> = Mutex::new(Given {
    key: None,
    input: None,
    components: 0,
    has_answered: false,
    has_lowered: false,
});

pub fn register(spank: &Spank) {
    let usage = c"For sbatch: replace the memory request with the size that earlier runs with this key needed, and learn from this run. The key is the job's name by default. It implies --oom-retry";
    spank.register_option(SIZE, Value::Optional(c"KEY"), usage, FIRST_NUMBER, Some(on_option));
    let usage =
        c"For --oom-size: the size of this run's input, or the file or folder that holds it";
    spank.register_option(
        INPUT,
        Value::Required(c"SIZE|PATH"),
        usage,
        FIRST_NUMBER + 1,
        Some(on_option),
    );
}

unsafe extern "C" fn on_option(number: c_int, value: *const c_char, _is_remote: c_int) -> c_int {
    // SAFETY: Slurm passes null, or a string that outlives the call.
    let value = if value.is_null() { c"" } else { unsafe { CStr::from_ptr(value) } };
    survive(|| {
        let Some(mut given) = try_lock(&GIVEN) else { return };
        let place = if number == FIRST_NUMBER { &mut given.key } else { &mut given.input };
        *place = Some(OsStr::from_bytes(value.to_bytes()).into());
    });
    0
}

/// In slurmstepd.
pub fn plan(spank: &Spank) -> Option<SizePlan> {
    let name = CString::new(SizePlan::VARIABLE).ok()?;
    spank.long_job_variable(&name, SizePlan::MAX_BYTES, SizePlan::parse)?
}

/// `arguments` are from plugstack.conf.
pub fn after_all_options(arguments: Vec<Vec<u8>>) {
    let Some(mut given) = try_lock(&GIVEN) else { return };
    given.components += 1;
    if given.components == 1 && options::makes_a_job() {
        // It would be that of the job that submits this one.
        remove_variable(SizePlan::VARIABLE);
    }
    if given.has_lowered {
        // Only a script from a pipe hides its later components until now. The first one can no longer be changed back.
        log::error(
            "--oom-size does not work for a heterogeneous job. Submit it without that option.",
        );
        std::process::exit(1);
    }
    if given.key.is_none() && given.input.is_none() {
        return;
    }
    let submission = Submission::find();
    submission
        .iter()
        .for_each(|it| [SIZE, INPUT].into_iter().for_each(|option| it.withhold(option)));
    if std::mem::replace(&mut given.has_answered, true) {
        return;
    }
    let answer = match &submission {
        _ if given.key.is_none() => Err("--oom-input has no effect without --oom-size".into()),
        Some(submission) => {
            ask(&question(&given, submission, arguments)).and_then(|it| apply(it, submission))
        }
        None if options::is_run_by("sbatch") => {
            Err("this sbatch does not let a plugin change it".into())
        }
        None => Err("--oom-size works only with sbatch".into()),
    };
    let line = answer.as_ref().map_or_else(|reason| Line::not_sized(reason), |it| it.line.clone());
    given.has_lowered =
        answer.is_ok_and(|it| it.option.is_some() && it.plan.is_some_and(|it| it.may_be_lowered));
    let _ = writeln!(io::stderr(), "{}", line.text);
}

fn question(given: &Given, submission: &Submission, arguments: Vec<Vec<u8>>) -> Question {
    let names =
        SERIES_OPTIONS.into_iter().chain(OTHER_OPTIONS).filter(|name| submission.is_set(name));
    let value = |name: &str| {
        Some((name.into(), submission.get(name)?.chars().take(MAX_VALUE_BYTES).collect()))
    };
    let own = options::given();
    Question {
        arguments,
        slurm_can_retry: !slurm::is_before(22, 5),
        key: given
            .key
            .iter()
            .map(|it| Printable::new(&it.as_bytes()[..it.len().min(MAX_VALUE_BYTES)]).to_string())
            .collect(),
        input: given.input.clone(),
        options: names.chain(OPTIONS_WITH_DEFAULTS).filter_map(value).collect(),
        retries: options::has_a_retry_option().then_some(own.retries),
        goes_on_after_a_kill: own.action == Some(Action::Continue) && !own.retries_always,
        is_heterogeneous: given.components > 1,
    }
}

/// An error ends a sentence.
fn ask(question: &Question) -> Result<Answer, String> {
    let (config, _) = Config::parse(question.arguments.iter().map(Vec::as_slice), "");
    let program = config.monitor.path(plugin_path).filter(|_| config.sample.is_some());
    let program = program.ok_or("this site does not measure a job's memory")?;
    let failed =
        |cause: &dyn std::fmt::Display| format!("{} gave no size ({cause})", program.display());
    let (channel, its_end) = Channel::pair().map_err(|error| failed(&error))?;
    channel.send(question, &[]).map_err(|error| failed(&error))?;
    // It may hang on the user's home. So it is never waited for, and holds none of sbatch's output.
    let mut command = Command::new(&program);
    command.args([role::SIZE, VERSION]).stdin(its_end).stdout(Stdio::null()).stderr(Stdio::null());
    command.spawn().map_err(|error| failed(&error))?;
    drop(command);
    wait::until([(channel.as_fd(), PollFlags::POLLIN)], Some(Instant::now() + ANSWER_LIMIT));
    match channel.receive(&mut vec![0; SizePlan::MAX_BYTES]) {
        Received::Message(ToHook::Size(answer), _) => Ok(*answer),
        Received::Message(ToHook::Log(LogEntry::Info { text }), _) => {
            Err(failed(&text.trim_start_matches(Line::PREFIX)))
        }
        _ => Err(failed(&"it did not answer")),
    }
}

fn apply(answer: Answer, submission: &Submission) -> Result<Answer, String> {
    let Some(plan) = &answer.plan else { return Ok(answer) };
    if let Some(option) = answer.option
        && !submission.set(option.flag().trim_start_matches('-'), &format!("{}M", option.mb()))
    {
        return Err(format!("sbatch refused {option}"));
    }
    set_variable(SizePlan::VARIABLE.as_ref(), plan.text().as_ref());
    options::imply_retries(plan.retries, submission);
    Ok(answer)
}
