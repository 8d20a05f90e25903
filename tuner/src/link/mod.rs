//! Replaces a source file's code in a process that has just started, as linking again would.
//!
//! Every way into the old code gets a jump to the new: its public functions, its constructors, and
//! the pointers in its global data. Globals stay where they are, and the new code brings its own
//! statics. Versions of the function that are loaded later use those same statics.

mod declarations;
mod image;
mod module;
mod object;
mod space;
mod statics;

pub use self::object::{Object, Scope};
use self::object::{Role, Symbol};
use image::{Image, JUMP_SIZE, Order};
pub use module::Module;
pub use space::lost;
use space::{PAGE, Space};
pub use statics::stem;

use crate::{
    error::{Failure, Fault},
    runtime::Process,
};

/// The tuned file, as the program has it.
pub struct Target {
    pub module: Module,
    /// Compiled as the user does it.
    pub original: Object,
    /// The tuned function's symbol; empty if it has none.
    pub function: String,
}

impl Target {
    /// Where in a page the function starts. Loops run faster at some addresses than at others.
    fn offset(&self) -> u64 {
        let own = self.original.function(&self.function).and_then(|own| self.module.find(own));
        own.map_or(0, |own| own.address % PAGE)
    }

    /// The old address of each function that must lead to one of `object`'s.
    fn entrances<'o>(&self, object: &'o Object) -> Result<Vec<(u64, &'o Symbol)>, Failure> {
        let is_public = |own: &&Symbol| {
            // Another file may have overridden a weak function, unless all its copies are alike.
            let is_shared = own.section.is_some_and(|section| object.sections[section].is_shared);
            let is_ours = is_shared || own.name == self.function;
            own.is_function && (own.scope == Scope::Global || own.scope == Scope::Weak && is_ours)
        };
        let public = object.symbols.iter().filter(is_public);
        let mut pairs: Vec<_> =
            public.filter_map(|new| Some((self.module.find(new)?, new))).collect();
        let old = self.original.hooks();
        let new = object.hooks();
        if old.len() != new.len() {
            return Err(Fault::Unusable.because("it has other constructors than the original"));
        }
        for (old, new) in old.into_iter().zip(new) {
            let lacks = || Fault::Unusable.because(format!("the program lacks {}", old.name));
            pairs.push((self.module.find(old).ok_or_else(lacks)?, new));
        }
        // A function that is too short for a jump is too short to use a static.
        pairs.retain(|(old, _)| self.module.room(old) >= JUMP_SIZE);
        Ok(pairs.into_iter().map(|(old, new)| (old.address, new)).collect())
    }
}

/// A process in which the file is replaced.
pub struct Replaced<'a> {
    target: &'a Target,
    space: Space<'a>,
    image: Image,
}

impl<'a> Replaced<'a> {
    /// Replaces the file by `object`, if the process has it.
    pub fn new(
        target: &'a Target,
        object: &Object,
        process: &mut Process,
    ) -> Result<Option<Self>, Failure> {
        let mut order = Order { offset: target.offset(), ..Order::default() };
        let own = object.sections.iter().enumerate().filter(|&(index, _)| {
            object.owner(index).is_none_or(|owner| owner.scope == Scope::Local)
        });
        let size = own.map(|(_, section)| section.size).sum();
        let Some(mut space) = Space::open(&target.module, size, process)? else { return Ok(None) };
        for (index, section) in object.sections.iter().enumerate() {
            let owner = object.owner(index).filter(|owner| owner.scope == Scope::Global);
            let Some((owner, old)) = owner.and_then(|own| Some((own, target.module.find(own)?)))
            else {
                continue;
            };
            if old.size != owner.size {
                return Err(Fault::Unusable
                    .because(format!("{} has another size in the program", owner.name)));
            }
            if section.role == Role::Variable || !section.relocations.is_empty() {
                order
                    .in_place
                    .extend(space.address(owner, process)?.map(|address| (index, address)));
            }
        }
        let entrances = target.entrances(object)?;
        let functions = object.function(&target.function).into_iter();
        let functions = functions.chain(entrances.iter().map(|&(_, new)| new));
        order.roots = functions.filter_map(|function| function.section).collect();
        let image = image::load(object, &order, &mut space, process)?;
        for (old, new) in entrances {
            image::redirect(space.loaded.bias + old, address(&image, new), &mut space, process)?;
        }
        Ok(Some(Self { target, space, image }))
    }

    /// Sends all calls of the function to the runtime. `host` is what replaced the file.
    pub fn divert(&mut self, host: &Object, process: &mut Process) -> Result<(), Failure> {
        let from = address(&self.image, function(host, &self.target.function)?);
        let dispatcher = self.space.look_up("rewake_dispatch", process)?;
        let to = dispatcher.ok_or_else(|| Fault::Unusable.because("the runtime is not loaded"))?;
        image::redirect(from, to, &mut self.space, process)
    }

    /// Loads a version of the function with all that it calls in its file, and returns its address.
    pub fn add(
        &mut self,
        version: &Object,
        host: &Object,
        process: &mut Process,
    ) -> Result<u64, Failure> {
        let function = function(version, &self.target.function)?;
        let order = Order {
            roots: function.section.into_iter().collect(),
            offset: self.target.offset(),
            host: Some((host, &self.image)),
            ..Order::default()
        };
        Ok(address(&image::load(version, &order, &mut self.space, process)?, function))
    }
}

/// The function's symbol in a version.
pub fn function<'o>(object: &'o Object, name: &str) -> Result<&'o Symbol, Failure> {
    let why = "it inlines the function and keeps no copy; mark that __attribute__((noinline))";
    object.function(name).ok_or_else(|| Fault::Unusable.because(why))
}

/// `root` must be in one of the image's roots.
fn address(image: &Image, root: &Symbol) -> u64 {
    root.section.map_or(0, |section| image.addresses[&section] + root.offset)
}
