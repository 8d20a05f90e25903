//! Makes a function that only its own file can see look as if others called it.
//!
//! Else some flags would inline it and leave no copy, or change how it takes its arguments.

use std::{ffi::OsString, fs, io, os::unix::ffi::OsStrExt, path::Path};

use rewake_names::demangle;

use super::{CompileCommand, Compiler, Language, NO_CLONES, Shape, expose::Exposure};
use crate::{
    TuneError,
    candidates::Family,
    error::{Failure, refuse},
    link::{Object, Scope},
};

pub enum Keep {
    Nothing,
    /// A copy of the source ends with this declaration, which takes the function's address.
    Address(String),
    /// gcc keeps all static functions as they are, which may change what it inlines.
    AllStatics,
    /// For clang.
    Exposed(Exposure),
}

impl Keep {
    /// The options to put first, and the file to compile.
    pub(super) fn input(
        &self,
        command: &CompileCommand,
        directory: &Path,
    ) -> io::Result<(Vec<OsString>, OsString)> {
        let source = Path::new(&command.source);
        let declaration = match self {
            Self::Nothing | Self::Exposed(_) => return Ok((Vec::new(), source.into())),
            Self::AllStatics => {
                let options = NO_CLONES.iter().chain(&["-fkeep-static-functions"]);
                return Ok((options.map(Into::into).collect(), source.into()));
            }
            Self::Address(declaration) => declaration,
        };
        let text = fs::read(command.source_path())?;
        let escaped = source.as_os_str().as_bytes().iter().map(|byte| format!("\\{byte:03o}"));
        let head = format!("#line 1 \"{}\"\n", escaped.collect::<String>());
        let body = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
        let copy = directory.join(source.file_name().unwrap_or_default());
        fs::write(&copy, [head.as_bytes(), body, b"\n\n", declaration.as_bytes()].concat())?;
        let home = Path::new(".").join(source).with_file_name("");
        Ok((vec!["-iquote".into(), home.into()], copy.into()))
    }
}

impl Compiler<'_> {
    /// Finds a way to keep the function in every version, given the original's `object`.
    pub fn keep(&mut self, object: &Object, symbol: &str) -> Result<(), TuneError> {
        let scope = object.function(symbol).map_or(Scope::Local, |function| function.scope);
        if self.family == Family::Clang {
            self.keep = Keep::Exposed(Exposure::new(object, symbol));
            return Ok(());
        } else if scope == Scope::Global {
            return Ok(());
        }
        let full = demangle(symbol).unwrap_or_else(|| symbol.into());
        let name = full.replace("(anonymous namespace)::", "");
        let name = name.split('(').next().unwrap_or_default();
        let kind = if full == symbol { format!("__typeof__(&{name})") } else { "auto".into() };
        let declaration = format!("static {kind} rewake_kept __attribute__((used)) = &{name};\n");
        let ways = [
            (self.command.language == Language::C).then_some(Keep::Address(declaration)),
            (scope == Scope::Weak).then_some(Keep::Nothing),
            Some(Keep::AllStatics),
        ];
        for way in ways.into_iter().flatten() {
            self.keep = way;
            match self.compile("", Shape::Function) {
                Ok(object) if object.function(symbol).is_some() => return Ok(()),
                Err(Failure::Search(error)) => return Err(error),
                _ => {}
            }
        }
        refuse!("the compiler may change how {full} is called; make it public, or pass --plain")
    }
}
