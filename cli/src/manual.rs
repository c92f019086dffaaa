//! The man page, from the command line's own help.

use clap::Command;
use clap_mangen::Man;
use std::io::{self, Write};

const LAST_SECTIONS: &str = "\
.SH ENVIRONMENT
.TP
.B TZ
The zone of times that a log gives without one, and of the times shown.
.TP
.B NO_COLOR
Turns off colour.
.TP
.B SLURM_CONF
Where doctor, job and epilog find slurm.conf.
.SH SEE ALSO
.BR spank\\-oom\\-detect (8)
";

/// One page, with a section for each subcommand.
pub fn write(command: Command, out: &mut impl Write) -> io::Result<()> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let whole = Man::new(command.clone());
    whole.render_title(out)?;
    whole.render_name_section(out)?;
    whole.render_synopsis_section(out)?;
    write_examples(&command, out)?;
    for subcommand in command.get_subcommands().filter(|it| !it.is_hide_set()) {
        let (part, mut sections) = (Man::new(subcommand.clone()), Vec::new());
        part.render_synopsis_section(&mut sections)?;
        part.render_description_section(&mut sections)?;
        part.render_options_section(&mut sections)?;
        writeln!(out, ".SH {}", subcommand.get_name().to_uppercase())?;
        out.write_all(String::from_utf8_lossy(&sections).replace("\n.SH ", "\n.SS ").as_bytes())?;
        write_examples(subcommand, out)?;
    }
    out.write_all(LAST_SECTIONS.as_bytes())
}

/// clap_mangen would run their lines together.
fn write_examples(command: &Command, out: &mut impl Write) -> io::Result<()> {
    let text = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    writeln!(out, ".PP\n.nf\n{}\n.fi", text.replace('-', "\\-"))
}
