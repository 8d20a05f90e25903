//! Finds the sources and outputs among a compiler's arguments. All other words stay as they are.

use std::path::Path;

use crate::text;

/// Options whose value is the next word even if that looks like a source or an option.
const WITH_VALUE: &str = "-A -B -D -F -I -L -T -U -e -l -u -z -idirafter -imacros -imultilib \
    -include -include-pch -iprefix -iquote -isysroot -isystem -isystem-after -ivfsoverlay \
    -iwithprefix -iwithprefixbefore -iwithsysroot -cxx-isystem -dumpbase-ext -mllvm -mmlir \
    -main-file-name -fdebug-compilation-dir -fintrinsic-modules-path -specs -target -wrapper \
    --assert --config --define-macro --for-assembler --for-linker --imacros --include \
    --include-directory --param --specs --sysroot --undefine-macro";
/// Options that have files written beside the object.
const SIDE_OUTPUTS: &str = "-M -MM -MD -MMD -MG -MP -MV --dependencies --user-dependencies \
    --write-dependencies --write-user-dependencies --print-missing-file-dependencies \
    -save-temps --save-temps -gsplit-dwarf";
/// The same with a value, which may be attached.
const SIDE_OUTPUTS_WITH_VALUE: &str =
    "-MF -MJ -MQ -MT -aux-info -dumpbase -dumpdir --serialize-diagnostics -serialize-diagnostics";
/// How the options start that only look like `-o` with a file.
const NO_OUTPUTS: [&str; 4] = ["-objc", "-object-file-name", "-openmp", "-opt-"];
/// The ends of sources that cannot be tuned.
const OTHER_SOURCES: &str = "s S sx asm i ii m mm cu hip cl ll bc";
/// Response files may name each other, also in a circle.
const MAX_RESPONSE_FILES: usize = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    C,
    Fortran,
}

pub struct Source {
    pub file: String,
    pub language: Language,
    /// The value of the last `-x` before it.
    pub dialect: Option<String>,
}

/// A compiler's arguments, sorted.
#[derive(Default)]
pub struct Words {
    pub options: Vec<String>,
    pub sources: Vec<Source>,
    pub output: Option<String>,
    /// Whether it has `-c`.
    pub only_compiles: bool,
}

impl Words {
    pub fn sort(words: Vec<String>, directory: &Path) -> Self {
        let mut sorted = Self::default();
        let mut dialect = None;
        let mut words = with_response_files(words, directory).into_iter();
        while let Some(word) = words.next() {
            if is_among(&word, WITH_VALUE) || is_passed_on(&word) {
                sorted.options.push(word);
                sorted.options.extend(words.next());
                continue;
            }
            let mut value = |option| value_of(option, &word, &mut words);
            if word == "-c" || word == "--compile" {
                sorted.only_compiles = true;
            } else if word == "--"
                || is_among(word.split('=').next().unwrap_or_default(), SIDE_OUTPUTS)
                || SIDE_OUTPUTS_WITH_VALUE.split(' ').any(|option| value(option).is_some())
            {
                continue;
            } else if NO_OUTPUTS.iter().any(|start| word.starts_with(start)) {
                sorted.options.push(word);
            } else if let Some(file) = value("-o").or_else(|| value("--output")) {
                sorted.output = Some(file);
            } else if let Some(modules) = value("-J").or_else(|| value("-module-dir")) {
                // Fortran's modules are read from there, but ours must not be written there.
                sorted.options.push(format!("-I{modules}"));
            } else if let Some(name) = language_option(&word, &mut words) {
                dialect = Some(name).filter(|name| name != "none");
            } else if let Some(list) = word.strip_prefix("-Wp,") {
                sorted.options.extend(without_dependencies(list));
            } else if word.starts_with(['-', '@']) {
                sorted.options.push(word);
            } else {
                sorted.add_plain(word, &dialect, directory);
            }
        }
        sorted
    }

    /// A word that is no source is for the linker, or is the value of the option before it.
    fn add_plain(&mut self, word: String, dialect: &Option<String>, directory: &Path) {
        let path = directory.join(&word);
        let is_source = !path.is_dir() && (is_source(&word) || dialect.is_some() && path.is_file());
        let language = match dialect.as_deref() {
            None => language(&word),
            Some("c" | "c++") => Some(Language::C),
            Some(name) => name.starts_with('f').then_some(Language::Fortran),
        };
        if !is_source {
            self.options.push(word);
        } else if let Some(language) = language {
            self.sources.push(Source { file: word, language, dialect: dialect.clone() });
        }
    }
}

/// Whether a file's name says that it is compiled.
pub fn is_source(file: &str) -> bool {
    language(file).is_some()
        || file.rsplit_once('.').is_some_and(|(_, end)| is_among(end, OTHER_SOURCES))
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

fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// Whether it hands the next word to another tool, as `-Xlinker` does.
fn is_passed_on(word: &str) -> bool {
    word.strip_prefix("-X").is_some_and(|tool| tool.len() > 1 && !tool.contains('='))
}

/// The value of `option` if `word` is that. It is attached, or else the first of the `rest`.
fn value_of(option: &str, word: &str, rest: &mut impl Iterator<Item = String>) -> Option<String> {
    match word.strip_prefix(option)? {
        "" => rest.next(),
        attached if option.len() > "-MF".len() => attached.strip_prefix('=').map(Into::into),
        attached => Some(attached.into()),
    }
}

/// Intel's compilers name processors so too, as in `-xHost`.
fn language_option(word: &str, rest: &mut impl Iterator<Item = String>) -> Option<String> {
    let attached = ["-xc", "-xc++", "-xnone", "-xassembler", "-xassembler-with-cpp"];
    let names_language = word == "-x" || word.starts_with("-xf") || attached.contains(&word);
    value_of(if names_language { "-x" } else { "--language" }, word, rest)
}

/// What remains of the list after `-Wp,`.
fn without_dependencies(list: &str) -> Option<String> {
    let mut kept = Vec::new();
    let mut parts = list.split(',');
    while let Some(part) = parts.next() {
        if is_among(part, "-MD -MMD -MF -MQ -MT") {
            parts.next();
        } else if !part.starts_with("-M") {
            kept.push(part);
        }
    }
    (!kept.is_empty()).then(|| format!("-Wp,{}", kept.join(",")))
}

/// Puts the contents of each `@FILE` in its place. The compiler may complain of one that cannot be read.
fn with_response_files(mut words: Vec<String>, directory: &Path) -> Vec<String> {
    let contents = |word: &String| {
        let text = text::read(&directory.join(word.strip_prefix('@')?)).ok()?;
        shlex::split(&text)
    };
    for _ in 0..MAX_RESPONSE_FILES {
        let found = words.iter().enumerate().find_map(|(at, word)| Some((at, contents(word)?)));
        let Some((at, inner)) = found else { break };
        words.splice(at..=at, inner);
    }
    words
}
