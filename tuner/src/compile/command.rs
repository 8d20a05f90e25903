//! Takes a compile command apart, so that it can compile one file to a place of ours.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde::Deserialize;

use crate::{Compile, TuneError, error::refuse, run::tool, text};

/// Options whose value may be the next word.
const WITH_VALUE: [&str; 18] = [
    "-B",
    "-D",
    "-I",
    "-U",
    "-Xassembler",
    "-Xclang",
    "-Xpreprocessor",
    "-idirafter",
    "-imacros",
    "-include",
    "-include-pch",
    "-iquote",
    "-isysroot",
    "-isystem",
    "-mllvm",
    "-target",
    "-x",
    "--param",
];
/// The same for those that only name outputs or concern the linker.
const UNWANTED_WITH_VALUE: [&str; 10] =
    ["-L", "-MF", "-MJ", "-MQ", "-MT", "-T", "-Xlinker", "-l", "-u", "-z"];
const UNWANTED_PREFIXES: [&str; 8] =
    ["-M", "-L", "-l", "-Wl,", "-Wp,-M", "-save-temps", "-gsplit-dwarf", "-shared"];

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    C,
    Fortran,
}

/// How one source file is compiled.
#[derive(Clone)]
pub struct CompileCommand {
    pub directory: PathBuf,
    /// The compiler, after any launcher such as `ccache`.
    pub compiler: Vec<String>,
    /// Without inputs and outputs.
    pub options: Vec<String>,
    /// As it is written in the command.
    pub source: String,
    /// C stands for C++ too.
    pub language: Language,
    pub output: Option<PathBuf>,
}

/// An entry of `compile_commands.json`.
#[derive(Deserialize)]
struct Entry {
    directory: PathBuf,
    arguments: Option<Vec<String>>,
    #[serde(default)]
    command: String,
}

impl CompileCommand {
    /// One for each C, C++ or Fortran file.
    pub fn all(compile: &Compile) -> Result<Vec<Self>, TuneError> {
        let commands = match compile {
            Compile::Command(line) => Self::of_line(line)?,
            Compile::Database(path) if path.is_dir() => {
                Self::of_database(&path.join("compile_commands.json"))?
            }
            Compile::Database(path) => Self::of_database(path)?,
        };
        if commands.is_empty() {
            refuse!(
                "no C, C++ or Fortran file is compiled; give the compiler's own command, such as \
                 `gcc -O2 -c solver.c`, or use --build for any other"
            );
        }
        Ok(commands)
    }

    fn of_line(line: &str) -> Result<Vec<Self>, TuneError> {
        let Some(words) = shlex::split(line) else { refuse!("a quote in --compile is not closed") };
        let needs_shell = |word: &&String| {
            let is_file = !word.starts_with('-');
            is_file && word.contains(['&', '|', ';', '>', '*', '`', '$'])
        };
        if let Some(word) = words.iter().find(needs_shell) {
            refuse!("no shell reads --compile, so {word:?} does not work there; spell it out");
        }
        Ok(Self::of_words(words, Path::new(".")))
    }

    fn of_database(path: &Path) -> Result<Vec<Self>, TuneError> {
        let entries: Vec<Entry> = match serde_json::from_str(&text::read(path)?) {
            Ok(entries) => entries,
            Err(error) => refuse!(
                "{} is no compilation database ({error}); have CMake, Meson or Bear write it",
                path.display()
            ),
        };
        let home = path.parent().filter(|home| home.is_dir()).unwrap_or(Path::new("."));
        let commands = entries.into_iter().flat_map(|entry| {
            let words = entry.arguments.or_else(|| shlex::split(&entry.command));
            Self::of_words(words.unwrap_or_default(), &home.join(entry.directory))
        });
        Ok(commands.collect())
    }

    fn of_words(words: Vec<String>, directory: &Path) -> Vec<Self> {
        let mut words = words.into_iter().peekable();
        let is_file = |word: &str| {
            language(word).is_some()
                || [".o", ".a", ".so", ".s", ".S"].iter().any(|end| word.ends_with(end))
        };
        let is_compiler = |word: &String| !word.starts_with(['-', '@']) && !is_file(word);
        let mut compiler: Vec<_> = std::iter::from_fn(|| words.next_if(is_compiler)).collect();
        match compiler.first() {
            None => return Vec::new(),
            Some(first) if first.contains('=') => compiler.insert(0, "env".into()),
            Some(_) => {}
        }
        let (mut options, mut sources, mut output) = (Vec::new(), Vec::new(), None);
        while let Some(word) = words.next() {
            let mut value = |option| match &word[str::len(option)..] {
                "" => words.next(),
                attached => Some(attached.to_owned()),
            };
            match word.as_str() {
                "-c" | "--" => {}
                _ if word.starts_with("-o") => {
                    output = value("-o").map(|file| directory.join(file))
                }
                // Fortran's modules are read from there, but ours must not be written there.
                _ if word.starts_with("-J") => {
                    options.extend(value("-J").map(|to| format!("-I{to}")))
                }
                option if WITH_VALUE.contains(&option) => {
                    options.extend([word].into_iter().chain(words.next()));
                }
                option if UNWANTED_WITH_VALUE.contains(&option) => drop(words.next()),
                _ if UNWANTED_PREFIXES.iter().any(|prefix| word.starts_with(prefix)) => {}
                _ if word.starts_with(['-', '@']) => options.push(word),
                _ => sources.extend(language(&word).map(|language| (word, language))),
            }
        }
        let command = |(source, language)| {
            let (compiler, options, output) = (compiler.clone(), options.clone(), output.clone());
            Self { directory: directory.into(), compiler, options, source, language, output }
        };
        sources.into_iter().map(command).collect()
    }

    pub fn source_path(&self) -> PathBuf {
        self.directory.join(&self.source)
    }

    /// Whether it compiles the file that the user names so, from here or by the end of its path.
    pub fn compiles(&self, file: &Path) -> bool {
        let own = fs::canonicalize(self.source_path());
        own.is_ok_and(|own| own.ends_with(file) || fs::canonicalize(file).is_ok_and(|f| f == own))
    }

    /// The compiler without arguments.
    pub fn start(&self) -> Command {
        let mut command = Command::new(&self.compiler[0]);
        command.args(&self.compiler[1..]).current_dir(&self.directory);
        command
    }
}

/// Runs a command that links the program, if that would replace no file.
pub fn build_if_missing(compile: &Compile, parsed: &CompileCommand) -> Result<(), TuneError> {
    let Compile::Command(line) = compile else { return Ok(()) };
    let words = shlex::split(line).unwrap_or_default();
    let is_missing = parsed.output.as_ref().is_some_and(|file| file.symlink_metadata().is_err());
    if is_missing && words.iter().all(|word| word != "-c") {
        tool(Command::new("env").args(words), None)
            .map_err(|failure| failure.fatal(|why| format!("--compile fails: {why}")))?;
    }
    Ok(())
}

fn language(file: &str) -> Option<Language> {
    match &*file.rsplit_once('.')?.1.to_ascii_lowercase() {
        "c" | "cc" | "cp" | "cpp" | "cxx" | "c++" => Some(Language::C),
        "f" | "for" | "ftn" | "fpp" | "f77" | "f90" | "f95" | "f03" | "f08" => {
            Some(Language::Fortran)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inputs_outputs_and_linker_options_are_taken_out() {
        let line = "ccache g++ -O2 -MD -MF a.d -include x.c -D 'A=b c' a.cc b.o c.F90 -Jmods \
                    -oapp -L lib -lm -Wl,-z,now";
        let commands = CompileCommand::of_line(line).unwrap();
        let sources: Vec<_> = commands.iter().map(|command| &*command.source).collect();
        assert_eq!(sources, ["a.cc", "c.F90"]);
        assert_eq!(commands[0].compiler, ["ccache", "g++"]);
        assert_eq!(commands[0].options, ["-O2", "-include", "x.c", "-D", "A=b c", "-Imods"]);
        assert_eq!(commands[0].output, Some("./app".into()));
    }
}
