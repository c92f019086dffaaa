//! Well-known options that set how much memory a program takes, or how many threads or jobs it runs.

/// A program, with its subcommand if it has one, and those options.
const TUNABLES: [(&str, &[&str]); 30] = [
    ("sort", &["-S", "--buffer-size", "--parallel"]),
    ("samtools sort", &["-m", "-@", "--threads"]),
    ("bcftools sort", &["-m", "--max-mem"]),
    ("sambamba sort", &["-m", "--memory-limit", "-t"]),
    ("parallel", &["-j", "--jobs", "-P"]),
    ("xargs", &["-P", "--max-procs"]),
    ("make", &["-j", "--jobs"]),
    ("ninja", &["-j"]),
    ("cargo", &["-j", "--jobs"]),
    ("snakemake", &["--cores", "-c", "--jobs", "-j"]),
    ("pytest", &["-n"]),
    ("xz", &["-T", "--threads", "-M", "--memlimit"]),
    ("zstd", &["-T", "--long"]),
    ("minimap2", &["-t", "-I", "-K"]),
    ("bwa mem", &["-t", "-K"]),
    ("bwa-mem2 mem", &["-t", "-K"]),
    ("STAR", &["--limitBAMsortRAM", "--limitGenomeGenerateRAM", "--runThreadN"]),
    ("diamond", &["-b", "--block-size", "-p", "--threads"]),
    ("blastn", &["-num_threads"]),
    ("blastp", &["-num_threads"]),
    ("blastx", &["-num_threads"]),
    ("mmseqs", &["--split-memory-limit", "--threads"]),
    ("spades.py", &["-m", "--memory", "-t", "--threads"]),
    ("megahit", &["-m", "--memory", "-t"]),
    ("plink", &["--memory", "--threads"]),
    ("plink2", &["--memory", "--threads"]),
    ("jellyfish count", &["-s", "-t"]),
    ("node", &["--max-old-space-size"]),
    ("julia", &["--heap-size-hint", "-t", "--threads", "-p"]),
    ("torchrun", &["--nproc-per-node", "--nproc_per_node"]),
];

/// Those that a command line has, such as `sort -S`. The result holds no text of the user's.
pub fn tunables(program: &[u8], arguments: &[&[u8]]) -> Vec<String> {
    let is_it = |command: &str| match command.split_once(' ') {
        Some((name, subcommand)) => {
            name.as_bytes() == program && arguments.first() == Some(&subcommand.as_bytes())
        }
        None => command.as_bytes() == program,
    };
    let Some((command, options)) = TUNABLES.iter().find(|(command, _)| is_it(command)) else {
        return Vec::new();
    };
    let is_given = |option: &str| {
        let has_its_value = |rest: &[u8]| match rest.first() {
            None | Some(b'=') => true,
            Some(next) => option.len() == 2 && next.is_ascii_digit(),
        };
        arguments.iter().filter_map(|it| it.strip_prefix(option.as_bytes())).any(has_its_value)
    };
    options.iter().filter(|it| is_given(it)).map(|option| format!("{command} {option}")).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_an_option_that_is_given_is_named() {
        for (line, expected) in [
            ("sort -S2G --parallel=4 x", &["sort -S", "sort --parallel"][..]),
            ("samtools sort -@ 8 -m 2G", &["samtools sort -m", "samtools sort -@"]),
            ("samtools view -@ 8", &[]),
            ("parallel -j4 --joblog x", &["parallel -j"]),
            ("sort -u x", &[]),
        ] {
            let words = Vec::from_iter(line.split(' ').map(str::as_bytes));
            assert_eq!(super::tunables(words[0], &words[1..]), expected, "{line}");
        }
    }
}
