//! The `rewake` command: it parses arguments, calls the crates that do the work, and prints.

mod commands;
mod memory;
mod messages;
mod output;
mod progress;
mod stops;
mod units;

use std::{env, process::ExitCode, sync::atomic::Ordering};

use clap::Parser;
use rewake_analyzer::AnalyzeError;

use commands::Command;

/// Record a Linux program once, replay it exactly, and find where it wastes work.
#[derive(Parser)]
#[command(version, after_help = "Start with: rewake run -- PROGRAM ARGS")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

/// The status of `record` and `run` when they fail themselves. Lower ones are the program's.
const RECORDER_FAILED: u8 = 125;

fn main() -> ExitCode {
    let records = env::args_os().nth(1).is_some_and(|name| name == "record" || name == "run");
    let (failure, wrong_usage) = if records { (RECORDER_FAILED, RECORDER_FAILED) } else { (1, 2) };
    memory::STATUS.store(failure, Ordering::Relaxed);
    ExitCode::from(match Arguments::try_parse().map(|arguments| arguments.command.execute()) {
        Ok(Ok(status)) => status,
        Ok(Err(error)) if messages::is_closed_pipe(&error) => 0,
        Ok(Err(error)) => {
            explain(&error);
            #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
            let failure = commands::start_status(&error).unwrap_or(failure);
            let is_usage = matches!(error.downcast_ref(), Some(AnalyzeError::Options(_)));
            if is_usage { wrong_usage } else { failure }
        }
        Err(usage) => {
            let _ = usage.print();
            if usage.use_stderr() { wrong_usage } else { 0 }
        }
    })
}

fn explain(error: &anyhow::Error) {
    let limit = match stops::file_size_limit_was_hit() {
        true => "; a file reached the limit on its size, so raise `ulimit -f`",
        false => "",
    };
    messages::note(format_args!("error: {error:#}{limit}"));
    stops::leave();
}

#[cfg(test)]
mod tests {
    use clap::{Command, CommandFactory, Parser};

    use super::Arguments;

    /// Those that users see.
    fn commands() -> Vec<Command> {
        Arguments::command().get_subcommands().filter(|c| !c.is_hide_set()).cloned().collect()
    }

    #[test]
    fn every_command_has_an_example_that_parses() {
        for command in commands() {
            let name = command.get_name();
            let help = command.get_after_help();
            let help = help.map(ToString::to_string).unwrap_or_default().replace("\\\n", "");
            let examples: Vec<_> = (help.lines())
                .map(|line| line.trim_start_matches("Example:").trim())
                .filter(|line| line.starts_with("rewake "))
                .map(|line| shlex::split(line).expect(line))
                .collect();
            assert!(examples.iter().any(|words| words[1] == name), "{name} has no example");
            for words in examples {
                let own = words.iter().take_while(|word| !word.starts_with(['>', '|', '#']));
                if let Err(error) = Arguments::try_parse_from(own) {
                    panic!("{words:?}: {error}");
                }
            }
        }
    }

    #[test]
    fn every_command_and_option_is_explained() {
        Arguments::command().debug_assert();
        for command in commands() {
            assert!(command.get_about().is_some(), "{command}");
            for argument in command.get_arguments().filter(|argument| !argument.is_hide_set()) {
                assert!(argument.get_help().is_some(), "{} of {command}", argument.get_id());
            }
        }
    }
}
