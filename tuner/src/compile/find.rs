//! Finds the file that defines the user's function, and the function's symbol.

use std::{fs, path::Path};

use rewake_names::{FunctionName, FunctionSearch, demangle};

use super::{CompileCommand, Compiler, Language, Shape};
use crate::{
    Compile, TuneError,
    error::refuse,
    link::{Object, Scope},
};

/// The file to tune, compiled as the user does it.
pub struct Found<'a> {
    pub compiler: Compiler<'a>,
    pub object: Object,
    /// The function's symbol; none if it is inlined everywhere.
    pub symbol: Option<String>,
}

pub fn find<'a>(
    function: &str,
    compile: &Compile,
    source: Option<&Path>,
    scratch: &'a Path,
) -> Result<Found<'a>, TuneError> {
    let mut commands = CompileCommand::all(compile)?;
    let mut seen = std::collections::HashSet::new();
    commands.retain(|command| seen.insert(command.source_path()));
    if let Some(source) = source {
        commands.retain(|command| command.compiles(source));
        if commands.is_empty() {
            refuse!("no compile command is for {}; check --source", source.display());
        }
    }
    if commands.len() > 1 {
        commands.retain(|command| may_define(command, function));
    }
    let mut search = FunctionSearch::new(function);
    let mut files = Vec::new();
    for command in commands {
        let is_mentioned = mentions(&command, function);
        let compiler = Compiler::new(command, scratch)?;
        let object = compiler.compile("", Shape::File).map_err(|failure| {
            failure.fatal(|why| format!("{} does not compile: {why}", compiler.command.source))
        })?;
        let is_fortran = compiler.command.language == Language::Fortran;
        let symbol = symbol(&object, function, is_fortran, &mut search)?;
        if symbol.is_some() || is_mentioned && !imports(&object, function) {
            files.push(Found { compiler, object, symbol });
        }
    }
    if files.iter().any(|file| file.symbol.is_some()) {
        files.retain(|file| file.symbol.is_some());
    }
    if let [a, b, ..] = &files[..] {
        let a = &a.compiler.command.source;
        let b = &b.compiler.command.source;
        refuse!("both {a} and {b} have a function {function}; choose one with --source");
    }
    files.pop().ok_or_else(|| {
        let complaint = search.complaint().unwrap_or_default();
        TuneError::Refused(format!("{complaint}, and one in a header needs --source"))
    })
}

/// What to do about a function that the compiler has inlined.
pub fn inlining_advice(command: &CompileCommand) -> String {
    let fix = match command.language {
        Language::C => "mark it __attribute__((noinline))",
        Language::Fortran => "add -fno-inline to the compile command",
    };
    format!("{fix}, tune the function that calls it, or pass --plain")
}

/// Whether the source has the function's own name as a word.
fn mentions(command: &CompileCommand, function: &str) -> bool {
    // `operator+` and `~Mesh` have more than a word.
    let own = FunctionName::new(function).own();
    let name =
        own.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').find(|word| !word.is_empty());
    let text = fs::read(command.source_path()).unwrap_or_default();
    let mut words = text.split(|&byte| !byte.is_ascii_alphanumeric() && byte != b'_');
    name.is_some_and(|name| words.any(|word| word.eq_ignore_ascii_case(name.as_bytes())))
}

/// Spares most files of a large project from being compiled.
fn may_define(command: &CompileCommand, function: &str) -> bool {
    let built = || Object::parse(&fs::read(command.output.as_ref()?).ok()?).ok();
    mentions(command, function) && !built().is_some_and(|object| imports(&object, function))
}

/// Whether it only calls such a function.
fn imports(object: &Object, function: &str) -> bool {
    let mut search = FunctionSearch::new(function);
    let mut named = object.symbols.iter().filter(|symbol| search.matches(&symbol.name)).peekable();
    named.peek().is_some()
        && named.all(|symbol| symbol.section.is_none() && symbol.scope != Scope::Local)
}

fn symbol(
    object: &Object,
    function: &str,
    is_fortran: bool,
    search: &mut FunctionSearch,
) -> Result<Option<String>, TuneError> {
    let mut lowered = FunctionSearch::new(&function.to_ascii_lowercase());
    let defined = object.symbols.iter().filter(|symbol| symbol.is_function);
    // A clone such as `solve.constprop.0` stands for the function that it was made from.
    let mut names: Vec<_> = (defined.filter_map(|symbol| symbol.name.split('.').next()))
        .filter(|name| search.matches(name) || is_fortran && lowered.matches(name))
        .map(|name| (demangle(name).unwrap_or_else(|| name.into()), name))
        .collect();
    names.sort();
    names.dedup_by(|a, b| a.0 == b.0);
    if let [(a, _), (b, _), ..] = &names[..] {
        refuse!("{function} can mean {a:?} or {b:?}; pass one of those to --function");
    }
    Ok(names.pop().map(|(_, name)| name.into()))
}
