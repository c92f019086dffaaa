//! What a process's command line and environment say, as short text. Their owner chose every byte.

use oomparse::Printable;
use oomreport::Size;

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
        let script = (is_shell || INTERPRETERS.contains(&family))
            .then(|| script(family, arguments))
            .flatten();
        Some(Self {
            text: line(shown(program, MAX_WORD_CHARS), arguments, is_cut).into(),
            script: script
                .map(|script| format!("{} {script}", shown(program, MAX_SCRIPT_CHARS)).into()),
            is_shell,
            rank: rank(environ),
            java_heap_kb: (family == "java").then(|| java_heap_kb(arguments, environ)).flatten(),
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
        format!("'{}'", shown(raw, MAX_WORD_CHARS))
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
fn java_heap_kb(arguments: &[&[u8]], environ: &[u8]) -> Option<u64> {
    let options = |name| variable(environ, name).unwrap_or_default().split(|&byte| byte == b' ');
    let all = (options("JAVA_TOOL_OPTIONS").chain(options("JDK_JAVA_OPTIONS")))
        .chain(arguments.iter().copied())
        .chain(options("_JAVA_OPTIONS"));
    let size = all.filter_map(|option| option.strip_prefix(b"-Xmx")).next_back()?;
    Size::parse(str::from_utf8(size).ok()?, 1).map(Size::as_kb)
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
        let long = "/usr/bin/python3|/scratch/alice/projects/protein/src/fit.py|a b||\n\x1b[2J";
        assert_eq!(&*parse(long, "").text, r"python3 .../fit.py 'a b' '' '\x0a\x1b[2J'");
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
    fn the_last_heap_limit_counts() {
        let heap = |words, variables| parse(words, variables).java_heap_kb;
        assert_eq!(heap("java|-Xmx1g|-Xmx512m|Main", "JAVA_TOOL_OPTIONS=-Xmx9g"), Some(512 << 10));
        assert_eq!(heap("java|-Xmx1g|Main", "_JAVA_OPTIONS=-ea -Xmx2097152"), Some(2048));
        assert_eq!(heap("grep|-Xmx1g", ""), None);
    }
}
