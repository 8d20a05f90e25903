//! Takes a compile command apart, so that it can compile one file to a place of ours.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde::Deserialize;

use super::words::{Language, Source, Words, is_source};
use crate::{Compile, TuneError, error::refuse, run::tool, text};

/// How one source file is compiled.
#[derive(Clone)]
pub struct CompileCommand {
    pub directory: PathBuf,
    /// The compiler, after any launcher such as `ccache`.
    pub compiler: Vec<String>,
    /// Without sources and outputs.
    pub options: Vec<String>,
    /// As it is written in the command.
    pub source: String,
    /// C stands for C++ too.
    pub language: Language,
    pub output: Option<PathBuf>,
    /// Whether the output is a program or a library.
    links: bool,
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
        let mut plain =
            words.array_windows().filter(|[before, _]| before != "-D").map(|[_, word]| word);
        if let Some(word) = plain.find(needs_shell) {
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
            is_source(word) || [".o", ".a", ".so"].iter().any(|end| word.ends_with(end))
        };
        let is_compiler = |word: &String| !word.starts_with(['-', '@']) && !is_file(word);
        let mut compiler: Vec<_> = std::iter::from_fn(|| words.next_if(is_compiler)).collect();
        match compiler.first() {
            None => return Vec::new(),
            Some(first) if first.contains('=') => compiler.insert(0, "env".into()),
            Some(_) => {}
        }
        let Words { options, sources, output, only_compiles } =
            Words::sort(words.collect(), directory);
        let command = |Source { file, language, dialect }| {
            let mut options = options.clone();
            options.extend(dialect.into_iter().flat_map(|name| ["-x".into(), name]));
            Self {
                directory: directory.into(),
                compiler: compiler.clone(),
                options,
                source: file,
                language,
                output: output.as_ref().map(|file| directory.join(file)),
                links: !only_compiles,
            }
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
    if is_missing && parsed.links {
        tool(Command::new("env").args(words), None)
            .map_err(|failure| failure.fatal(|why| format!("--compile fails: {why}")))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(line: &str) -> String {
        let commands = CompileCommand::of_line(line).unwrap();
        assert_eq!(Vec::from_iter(commands.iter().map(|command| &*command.source)), ["a.c"]);
        commands[0].options.join(" ")
    }

    #[test]
    fn sources_and_outputs_are_taken_out() {
        let line = "ccache g++ -O2 -MD -MF a.d -include x.c -D 'A=b * c' a.cc b.o c.F90 d.S -Jmods \
                    -oapp -L lib -lm -Wl,-z,now";
        let commands = CompileCommand::of_line(line).unwrap();
        let sources: Vec<_> = commands.iter().map(|command| &*command.source).collect();
        assert_eq!(sources, ["a.cc", "c.F90"]);
        assert_eq!(commands[0].compiler, ["ccache", "g++"]);
        let kept = "-O2|-include|x.c|-D|A=b * c|b.o|-Imods|-L|lib|-lm|-Wl,-z,now";
        assert_eq!(commands[0].options.join("|"), kept);
        assert_eq!(commands[0].output, Some("./app".into()));
    }

    #[test]
    fn every_other_word_stays() {
        for kept in [
            "--sysroot / -O2",
            "-iprefix /opt/ -iwithprefix include -O2",
            "--unheard-of value -O2 -arch x86_64",
            "--include other.c -imacros more.c",
            "-Xlinker -o -Xclang -MT -Xarch_host -c",
            "-Mvect=simd -Mfree -lineinfo -shared-intel -xHost -xcore-avx2",
            "-openmp -opt-report -objcmt-migrate-all",
            "-Wp,-D_FORTIFY_SOURCE=2 -dumpbase-ext .c @missing",
        ] {
            assert_eq!(options(&format!("cc {kept} -c a.c -o a.o")), kept);
        }
    }

    #[test]
    fn outputs_go_in_every_spelling() {
        for output in [
            "-MMD -MP -MFa.d -MT a.c -MQ a.o -MJ a.json",
            "--write-dependencies --output a.o",
            "--output=a.o -save-temps=obj -gsplit-dwarf",
            "-Wp,-MMD,a.d -dumpbase b.c --serialize-diagnostics a.dia",
        ] {
            assert_eq!(options(&format!("cc {output} -O2 -c -- a.c")), "-O2");
        }
        assert_eq!(options("cc -Wp,-MD,a.d,-DN=4,-MP a.c"), "-Wp,-DN=4");
    }

    #[test]
    fn a_language_holds_for_the_sources_after_it() {
        let commands = CompileCommand::of_line("cc a.c -xc++ b.c -x none c.c d.o").unwrap();
        let options: Vec<_> = commands.iter().map(|command| command.options.join(" ")).collect();
        assert_eq!(options, ["d.o", "d.o -x c++", "d.o"]);
    }

    #[test]
    fn response_files_are_read() {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("outer"), "-O2 @inner\n-o 'a b.o'").unwrap();
        fs::write(directory.path().join("inner"), "-c -MD a.c -march=haswell").unwrap();
        let commands =
            CompileCommand::of_words(vec!["cc".into(), "@outer".into()], directory.path());
        assert_eq!(commands[0].options, ["-O2", "-march=haswell"]);
        assert_eq!(commands[0].output, Some(directory.path().join("a b.o")));
        assert!(commands[0].source == "a.c" && !commands[0].links);
    }
}
