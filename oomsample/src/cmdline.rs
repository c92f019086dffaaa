//! What a process's command line and environment say, as short text. Their owner chose every byte.

use oomparse::Printable;
use oomreport::{Size, tunables};
use std::hash::{DefaultHasher, Hash, Hasher};

const MAX_WORD_CHARS: usize = 60;
const MAX_CHARS: usize = 160;
const MAX_SCRIPT_CHARS: usize = 40;
/// A longer path is shown as its last part.
const MAX_PATH_BYTES: usize = 32;
const ELLIPSIS: &str = "...";

const INTERPRETERS: [&str; 11] =
    ["python", "pypy", "perl", "ruby", "node", "R", "Rscript", "julia", "java", "lua", "php"];
const SHELLS: [&str; 7] = ["bash", "sh", "dash", "zsh", "ksh", "csh", "tcsh"];
/// A launcher's own name comes first, since the others can be inherited from srun.
const RANKS: [&str; 4] = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Command {
    pub text: Box<str>,
    /// An interpreter with its script, such as `python3 fit.py`.
    pub script: Option<Box<str>>,
    pub is_shell: bool,
    pub rank: Option<u32>,
    pub java_heap_kb: Option<u64>,
    /// Its runtime lets the heap grow to this share of the job's limit.
    pub heap_percent: Option<u8>,
    /// Its options that set its memory or threads.
    pub tunables: Vec<String>,
    /// Like workers have the same.
    pub kind: u64,
}

impl Command {
    /// Takes the two files of `/proc`. `is_cut` says that the first goes on.
    pub fn parse(cmdline: &[u8], is_cut: bool, environ: &[u8]) -> Option<Self> {
        let end = cmdline.iter().rposition(|&byte| byte != 0)?;
        let words: Vec<&[u8]> = cmdline[..=end].split(|&byte| byte == 0).collect();
        let (&path, arguments) = words.split_first()?;
        // A process that has set its own title has that as one word.
        let program = if path.contains(&b' ') { path } else { file_name(path) };
        let family = str::from_utf8(program).unwrap_or_default();
        let family = family.trim_end_matches(|char: char| char.is_ascii_digit() || char == '.');
        let is_shell = SHELLS.contains(&family);
        let is_interpreter = is_shell || INTERPRETERS.contains(&family);
        let script = is_interpreter.then(|| script(family, arguments)).flatten();
        // Such as GNU parallel, which is a Perl script.
        let of_the_script = script.iter().flat_map(|name| tunables(name.as_bytes(), arguments));
        let tunables = tunables(program, arguments).into_iter().chain(of_the_script).collect();
        let java_heap_kb = java_option(family, arguments, environ, "-Xmx")
            .and_then(|size| Size::parse(size, 1))
            .map(Size::as_kb);
        let kind = kind(program, script.as_deref(), arguments, is_interpreter);
        Some(Self {
            text: line(shown(program, MAX_WORD_CHARS), arguments, is_cut).into(),
            script: script
                .map(|script| format!("{} {script}", shown(program, MAX_SCRIPT_CHARS)).into()),
            is_shell,
            rank: rank(environ),
            java_heap_kb,
            heap_percent: heap_percent(family, arguments, environ)
                .filter(|_| java_heap_kb.is_none()),
            tunables,
            kind,
        })
    }
}

fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').find(|name| !name.is_empty()).unwrap_or(path)
}

fn shown(raw: &[u8], max_chars: usize) -> String {
    let text = Printable::new(&raw[..raw.len().min(4 * max_chars + 4)]).to_string();
    if text.chars().count() <= max_chars {
        return text;
    }
    text.chars().take(max_chars - ELLIPSIS.len()).chain(ELLIPSIS.chars()).collect()
}

fn argument(raw: &[u8]) -> String {
    let is_text = raw.is_empty() || raw.iter().any(u8::is_ascii_whitespace);
    if is_text {
        let lines = raw.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
        let lines = Vec::from_iter(lines.filter(|it| !it.is_empty()).take(MAX_WORD_CHARS));
        format!("'{}'", shown(&lines.join(&b' '), MAX_WORD_CHARS))
    } else if raw.len() > MAX_PATH_BYTES && raw.starts_with(b"/") {
        format!("{ELLIPSIS}/{}", shown(file_name(raw), MAX_WORD_CHARS))
    } else {
        shown(raw, MAX_WORD_CHARS)
    }
}

/// Too many arguments lose their middle: the first name the script, and the last its input.
fn line(program: String, arguments: &[&[u8]], is_cut: bool) -> String {
    let mut room = MAX_CHARS - program.chars().count();
    let mut fit = |raw: &[u8], reserved: usize| {
        let word = argument(raw);
        room = room.checked_sub(word.chars().count() + 1).filter(|&left| left >= reserved)?;
        Some(word)
    };
    let mut words = vec![program];
    words
        .extend(arguments.iter().map_while(|raw| fit(raw, if is_cut { 0 } else { MAX_CHARS / 4 })));
    let rest = &arguments[words.len() - 1..];
    let last: Vec<_> = rest.iter().rev().filter(|_| !is_cut).map_while(|raw| fit(raw, 0)).collect();
    if is_cut || last.len() < rest.len() {
        words.push(ELLIPSIS.into());
    }
    words.extend(last.into_iter().rev());
    words.join(" ")
}

fn script(family: &str, arguments: &[&[u8]]) -> Option<String> {
    let name = |path| shown(file_name(path), MAX_SCRIPT_CHARS);
    let mut arguments = arguments.iter().copied();
    while let Some(argument) = arguments.next() {
        match (family, argument) {
            // What follows is code, and no name.
            (_, b"-c" | b"-") | ("perl" | "ruby" | "node" | "R" | "Rscript" | "julia", b"-e") => {
                return None;
            }
            ("python" | "pypy", b"-X" | b"-W")
            | ("java", b"-cp" | b"-classpath" | b"--class-path") => {
                arguments.next();
            }
            (_, [b'-', option @ ..]) => {
                if let Some(file) = option.strip_prefix(b"-file=") {
                    return Some(name(file));
                }
            }
            _ => return Some(name(argument)),
        }
    }
    None
}

fn variable<'a>(environ: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let mut entries = environ.split(|&byte| byte == 0);
    entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
}

fn rank(environ: &[u8]) -> Option<u32> {
    let number = |name| str::from_utf8(variable(environ, name)?).ok()?.parse().ok();
    // The bare name is torchrun's only together with its other variables.
    let of_torchrun = number("LOCAL_RANK").and(number("WORLD_SIZE")).and(number("RANK"));
    of_torchrun.or_else(|| RANKS.into_iter().find_map(number))
}

/// The JVM reads its options in this order, and the last one counts.
fn java_option<'a>(
    family: &str,
    arguments: &[&'a [u8]],
    environ: &'a [u8],
    start: &str,
) -> Option<&'a str> {
    if family != "java" {
        return None;
    }
    let options = |name| variable(environ, name).unwrap_or_default().split(|&byte| byte == b' ');
    let all = (options("JAVA_TOOL_OPTIONS").chain(options("JDK_JAVA_OPTIONS")))
        .chain(arguments.iter().copied())
        .chain(options("_JAVA_OPTIONS"));
    str::from_utf8(all.filter_map(|option| option.strip_prefix(start.as_bytes())).next_back()?).ok()
}

fn heap_percent(family: &str, arguments: &[&[u8]], environ: &[u8]) -> Option<u8> {
    let given = java_option(family, arguments, environ, "-XX:MaxRAMPercentage=");
    let has_a_size = || {
        let mut options = arguments.iter().copied().chain(variable(environ, "NODE_OPTIONS"));
        options.any(|it| String::from_utf8_lossy(it).contains("--max-old-space-size"))
    };
    match family {
        "java" => {
            Some(given.and_then(|it| it.parse::<f32>().ok()).map_or(25, |it| it as u8).max(1))
        }
        "node" if !has_a_size() => Some(50),
        _ => None,
    }
}

/// A program with its script, its code without the numbers, or its subcommand.
fn kind(program: &[u8], script: Option<&str>, arguments: &[&[u8]], is_interpreter: bool) -> u64 {
    let mut hasher = DefaultHasher::new();
    (program, script).hash(&mut hasher);
    if is_interpreter && script.is_none() {
        let code = arguments.iter().take(2).flat_map(|it| it.iter()).take(MAX_CHARS);
        code.filter(|it| !it.is_ascii_digit()).for_each(|byte| byte.hash(&mut hasher));
    } else if !is_interpreter {
        arguments.first().filter(|it| it.iter().all(u8::is_ascii_lowercase)).hash(&mut hasher);
    }
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Words and variables are split at `|`.
    fn parse(words: &str, variables: &str) -> Command {
        let file = |text: &str| text.replace('|', "\0") + "\0";
        Command::parse(file(words).as_bytes(), false, file(variables).as_bytes()).unwrap()
    }

    #[test]
    fn paths_are_shortened_and_text_is_escaped() {
        let long = "/usr/bin/python3|/scratch/alice/projects/protein/src/fit.py|a b||\nimport os\r\n\n  \x1b[2J";
        assert_eq!(&*parse(long, "").text, r"python3 .../fit.py 'a b' '' 'import os \x1b[2J'");
        assert_eq!(Command::parse(b"\0\0", false, b""), None);
    }

    #[test]
    fn many_arguments_keep_their_ends() {
        let text = parse(&format!("cat|first|{}last", "some-file|".repeat(5000)), "").text;
        assert!(text.starts_with("cat first some-file") && text.ends_with(" some-file last"));
        assert!(text.contains(" ... ") && text.len() <= MAX_CHARS + 4, "{text}");
        let cut =
            Command::parse(&[b"sh\0".to_vec(), vec![0xff; 9000]].concat(), true, b"").unwrap();
        assert!(cut.text.ends_with("... ...") && cut.text.len() < 80, "{cut:?}");
    }

    #[test]
    fn an_interpreter_is_known_by_its_script() {
        for (words, script) in [
            ("/opt/bin/python3.12|-u|-X|dev|src/fit.py|data", Some("python3.12 fit.py")),
            ("python|-m|torch.run", Some("python torch.run")),
            ("/usr/lib/R/bin/exec/R|--no-echo|--file=model.R", Some("R model.R")),
            ("java|-cp|a:b|-Xmx1g|org.Main", Some("java org.Main")),
            ("bash|-e|run.sh", Some("bash run.sh")),
            ("python3|-c|print(secret)", None),
            ("sort|data", None),
        ] {
            assert_eq!(parse(words, "").script.as_deref(), script, "{words}");
        }
    }

    #[test]
    fn each_launcher_gives_its_rank() {
        for (variables, rank) in [
            ("PMI_RANK=0|OMPI_COMM_WORLD_RANK=5", Some(5)),
            ("PMIX_RANK=6", Some(6)),
            ("PMI_RANK=7", Some(7)),
            ("PMIX_RANK=1|RANK=9|LOCAL_RANK=1|WORLD_SIZE=16", Some(9)),
            ("RANK=3|SLURM_PROCID=2|PMI_RANK=x", None),
        ] {
            assert_eq!(parse("a.out", variables).rank, rank, "{variables}");
        }
    }

    #[test]
    fn workers_are_alike_whatever_their_input_is() {
        let are_alike = |one, other| parse(one, "").kind == parse(other, "").kind;
        assert!(
            are_alike("xz|a.txt", "xz|b.txt") && are_alike("python|-c|go(7)", "python|-c|go(12)")
        );
        assert!(
            !are_alike("samtools|sort", "samtools|view")
                && !are_alike("python|a.py", "python|b.py")
        );
    }

    #[test]
    fn a_heap_follows_the_limit_unless_it_has_a_size() {
        let lines =
            ["java|Main", "java|-XX:MaxRAMPercentage=75.0|Main", "java|-Xmx1g|Main", "node|a.js"];
        assert_eq!(
            lines.map(|it| parse(it, "").heap_percent),
            [Some(25), Some(75), None, Some(50)]
        );
    }

    #[test]
    fn a_script_has_its_tunable_options_too() {
        assert_eq!(parse("perl|/usr/bin/parallel|-j|4|gzip", "").tunables, ["parallel -j"]);
    }

    #[test]
    fn the_last_heap_limit_counts() {
        let heap = |words, variables| parse(words, variables).java_heap_kb;
        assert_eq!(heap("java|-Xmx1g|-Xmx512m|Main", "JAVA_TOOL_OPTIONS=-Xmx9g"), Some(512 << 10));
        assert_eq!(heap("java|-Xmx1g|Main", "_JAVA_OPTIONS=-ea -Xmx2097152"), Some(2048));
        assert_eq!(heap("grep|-Xmx1g", ""), None);
    }
}
