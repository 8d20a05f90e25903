//! Finds the part of a unit that `-gsplit-dwarf` kept out of the module.

use std::{
    cell::OnceCell,
    convert::Infallible,
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use gimli::{Dwarf, DwarfPackage, LittleEndian, Unit, UnitRef};

use super::{
    elf::ElfOnDisk,
    sections::{self, Reader},
};

pub(super) struct SplitFiles {
    /// The paths of the module and of its debug file.
    neighbours: [PathBuf; 2],
    packages: OnceCell<Vec<DwarfPackage<Reader>>>,
}

pub(super) struct SplitUnit {
    dwarf: Dwarf<Reader>,
    unit: Unit<Reader>,
}

impl SplitFiles {
    pub fn new(neighbours: [PathBuf; 2]) -> Self {
        Self { neighbours, packages: OnceCell::new() }
    }

    /// From a `.dwp` package, or else from the unit's own `.dwo` file.
    pub fn find(&self, skeleton: UnitRef<Reader>) -> Option<SplitUnit> {
        let id = skeleton.dwo_id?;
        let packages = self.packages.get_or_init(|| self.read_packages());
        let packed = packages.iter().filter_map(|all| all.find_cu(id, skeleton.dwarf).ok()?);
        let loose = self.candidates(skeleton).into_iter().flatten().filter_map(|path| {
            let file = ElfOnDisk::open(&path)?;
            let Ok(mut dwarf) = Dwarf::load(|id| Ok::<_, Infallible>(sections::split(&file, id)));
            dwarf.make_dwo(skeleton.dwarf);
            Some(dwarf)
        });
        packed.chain(loose).find_map(|dwarf| SplitUnit::of(dwarf, &skeleton))
    }

    fn read_packages(&self) -> Vec<DwarfPackage<Reader>> {
        let mut paths = self.neighbours.to_vec();
        paths.dedup();
        let read = |path: &PathBuf| {
            let file = ElfOnDisk::open(&path.with_added_extension("dwp"))?;
            let section = |id| Ok::<_, gimli::Error>(sections::split(&file, id));
            DwarfPackage::load(section, Reader::new([].into(), LittleEndian)).ok()
        };
        paths.iter().filter_map(read).collect()
    }

    /// Where the compiler wrote the file, and where it is if it has moved along with the module.
    fn candidates(&self, skeleton: UnitRef<Reader>) -> Option<Vec<PathBuf>> {
        let path = |bytes: &Reader| PathBuf::from(OsStr::from_bytes(bytes));
        let name = path(&skeleton.attr_string(skeleton.dwo_name().ok()??).ok()?);
        let written = skeleton.comp_dir.as_ref().map(path).unwrap_or_default().join(&name);
        let mut candidates = vec![written.clone()];
        for folder in self.neighbours.iter().filter_map(|path| path.parent()) {
            let parts: Vec<_> = written.iter().collect();
            let tails = (0..parts.len()).map(|start| PathBuf::from_iter(&parts[start..]));
            candidates.extend(tails.map(|tail| Path::join(folder, tail)));
        }
        Some(candidates)
    }
}

impl SplitUnit {
    /// None if the file is from another build.
    fn of(dwarf: Dwarf<Reader>, skeleton: &Unit<Reader>) -> Option<Self> {
        let mut headers = dwarf.units();
        let units = std::iter::from_fn(|| headers.next().ok()?);
        let mut unit = (units.filter_map(|header| dwarf.unit(header).ok()))
            .find(|unit| unit.dwo_id == skeleton.dwo_id)?;
        unit.copy_relocated_attributes(skeleton);
        Some(Self { dwarf, unit })
    }

    pub fn unit(&self) -> UnitRef<'_, Reader> {
        self.unit.unit_ref(&self.dwarf)
    }
}
