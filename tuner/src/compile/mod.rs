//! Compiles the user's file with a candidate's flags. All that it writes goes to a scratch directory.

mod command;
mod expose;
mod find;
mod keep;
mod words;

use std::{
    ffi::OsString,
    fs,
    path::Path,
    process::Command,
    sync::OnceLock,
    time::{Duration, Instant},
};

pub use command::{CompileCommand, build_if_missing};
pub use find::{Found, find, inlining_advice};
use keep::Keep;
use words::Language;

use crate::{
    TuneError,
    candidates::{Family, split},
    error::{Failure, Fault, refuse},
    link::{Object, Scope},
    run::tool,
};

/// Keeps gcc from calling changed copies of a function.
const NO_CLONES: [&str; 3] = ["-fno-ipa-cp", "-fno-ipa-sra", "-fno-partial-inlining"];

/// What an object file is for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Shape {
    /// To replace the file, as a real build would.
    File,
    /// To take only the function from. That must exist, and follow the calling convention.
    Function,
    /// To replace the file, and call any version of the function.
    Host,
}

pub struct Compiler<'a> {
    pub command: CompileCommand,
    pub family: Family,
    scratch: &'a Path,
    keep: Keep,
    /// Set by the first compilation.
    limit: OnceLock<Duration>,
}

impl<'a> Compiler<'a> {
    fn new(command: CompileCommand, scratch: &'a Path) -> Result<Self, TuneError> {
        let lto = command
            .options
            .iter()
            .rfind(|option| matches!(option.split('=').next(), Some("-flto" | "-fno-lto")));
        if lto.is_some_and(|option| option != "-fno-lto") {
            refuse!("one file cannot be replaced after -flto; build without it, or use --build");
        }
        let version = tool(command.start().arg("--version"), None).map_err(|failure| {
            failure.fatal(|why| format!("the compiler {} fails: {why}", command.compiler.join(" ")))
        })?;
        let family = if version.contains("clang") { Family::Clang } else { Family::Gcc };
        Ok(Self { command, family, scratch, keep: Keep::Nothing, limit: OnceLock::new() })
    }

    pub fn compile(&self, flags: &str, shape: Shape) -> Result<Object, Failure> {
        let start = Instant::now();
        let limit = self.limit.get().copied();
        let directory = tempfile::tempdir_in(self.scratch)?;
        let file = |name: &str| directory.path().join(name).into_os_string();
        let (mut passes, flags): (Vec<_>, Vec<_>) =
            split(flags).into_iter().partition(|word| word.starts_with("passes="));
        let (early, source) = match shape {
            Shape::File => (Vec::new(), self.command.source.clone().into()),
            _ => self.keep.input(&self.command, directory.path())?,
        };
        let step = |more: &[&str], input: OsString, output: &str| {
            let mut command = self.command.start();
            command.args(&early).args(&self.command.options).args(&flags).args(self.options(shape));
            if self.command.language == Language::Fortran {
                command.arg("-J").arg(directory.path());
            }
            tool(command.arg("-c").args(more).arg(input).arg("-o").arg(file(output)), limit)
        };
        let passes = passes.pop();
        if passes.is_some() && self.family != Family::Clang {
            return Err(Fault::CompileError.because("a sequence of passes needs clang"));
        }
        let exposure = match &self.keep {
            Keep::Exposed(exposure) if shape != Shape::File => Some(exposure),
            _ => None,
        };
        let mut locals = Vec::new();
        if passes.is_none() && exposure.is_none() {
            step(&[], source, "out.o")?;
        } else {
            let bare = ["-Xclang", "-disable-llvm-passes"];
            // At -O0, clang would mark every function as not to be optimised.
            let both = if passes.is_some() { [&["-O2"][..], &bare].concat() } else { Vec::new() };
            step(&[&both[..], &bare, &["-S", "-emit-llvm"]].concat(), source, "in.ll")?;
            let mut module = file("in.ll");
            if let Some(exposure) = exposure {
                let text;
                (text, locals) = exposure.apply(&String::from_utf8_lossy(&fs::read(&module)?));
                fs::write(&module, text)?;
            }
            if let Some(passes) = passes {
                let opt = tool(self.command.start().arg("-print-prog-name=opt"), limit)?;
                let files = [module, "-o".into(), file("out.bc")];
                tool(Command::new(opt.trim()).arg(format!("-{passes}")).args(files), limit)?;
                module = file("out.bc");
            }
            step(&[&both[..], &["-x", "ir"]].concat(), module, "out.o")?;
        }
        self.limit.get_or_init(|| 50 * start.elapsed() + Duration::from_secs(60));
        let bytes = fs::read(file("out.o")).unwrap_or_default();
        let mut object = Object::parse(&bytes).map_err(|why| Fault::Unusable.because(why))?;
        // They must not be taken for other files' globals of the same names.
        let exposed = object.symbols.iter_mut().filter(|symbol| locals.contains(&symbol.name));
        exposed.for_each(|symbol| symbol.scope = Scope::Local);
        Ok(object)
    }

    fn options(&self, shape: Shape) -> Vec<&'static str> {
        // With a section for each, a reference says which function or variable it means.
        let mut options = vec!["-ffunction-sections", "-fdata-sections", "-w", "-g0"];
        match (self.family, shape) {
            (Family::Clang, _) => options.push("-Qunused-arguments"),
            (Family::Gcc, Shape::File) => {}
            // Only DWARF tells apart two statics of one name: their numbers depend on the flags.
            (Family::Gcc, _) => options.extend(["-g", "-gz=none", "-fno-var-tracking"]),
        }
        if (self.family, shape) == (Family::Gcc, Shape::Host) {
            // Callers must neither call a clone, nor rely on the registers that the original spares.
            options.extend(NO_CLONES.iter().chain(&["-fno-ipa-ra", "-fno-ipa-stack-alignment"]));
        }
        options
    }

    /// Flags with which vector moves work at any address.
    pub fn unaligned_moves(&self) -> &'static str {
        match self.family {
            Family::Gcc => "-Wa,-muse-unaligned-vector-move",
            Family::Clang => "-fno-integrated-as -Wa,-muse-unaligned-vector-move",
        }
    }
}
