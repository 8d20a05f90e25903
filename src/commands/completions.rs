//! `rewake completions`: a script that lets a shell complete commands and options.

use std::io::{self, Write};

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

/// Print a script that lets a shell complete rewake's commands and options
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rewake completions bash > ~/.local/share/bash-completion/completions/rewake
  rewake completions fish > ~/.config/fish/completions/rewake.fish
  rewake completions zsh > ~/.zfunc/_rewake")]
pub struct Arguments {
    /// The shell
    shell: Shell,
}

pub fn execute(arguments: &Arguments) -> Result<()> {
    // The generator panics if it cannot write, so it does not get the stream itself.
    let mut script = Vec::new();
    let mut command = crate::Arguments::command();
    clap_complete::generate(arguments.shell, &mut command, "rewake", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
