//! Instructions as text, for people to read.

use capstone::{
    Capstone,
    arch::{BuildsCapstone, BuildsCapstoneSyntax, x86},
};

/// A way to write x86 instructions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Syntax {
    /// As GNU tools do: `movq %rbx, %rax`.
    #[default]
    Att,
    /// As Intel's manuals do: `mov rax, rbx`.
    Intel,
}

/// Turns encodings into text.
pub struct Disassembler(Capstone);

impl Disassembler {
    /// A disassembler for 64-bit code.
    pub fn new(syntax: Syntax) -> Self {
        let syntax = match syntax {
            Syntax::Att => x86::ArchSyntax::Att,
            Syntax::Intel => x86::ArchSyntax::Intel,
        };
        let builder = Capstone::new().x86().mode(x86::ArchMode::Mode64).syntax(syntax);
        Self(builder.build().expect("capstone is built with x86 support"))
    }

    /// The text of one instruction at an address, or a `.byte` line if capstone does not know it.
    /// Without bytes there is none.
    pub fn text(&self, bytes: &[u8], address: u64) -> String {
        let decoded = self.0.disasm_count(bytes, address, 1).ok();
        match decoded.as_ref().and_then(|all| all.first()).filter(|one| one.len() == bytes.len()) {
            Some(one) => {
                let mnemonic = one.mnemonic();
                let operands = one.op_str();
                let text = format!("{} {}", mnemonic.unwrap_or(""), operands.unwrap_or(""));
                text.trim_end().to_owned()
            }
            None if bytes.is_empty() => String::new(),
            None => {
                let bytes: Vec<_> = bytes.iter().map(|byte| format!("{byte:#04x}")).collect();
                format!(".byte {}", bytes.join(", "))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_both_syntaxes_and_unknown_bytes() {
        let text = |syntax, bytes: &[u8]| Disassembler::new(syntax).text(bytes, 0x1000);
        assert_eq!(text(Syntax::Att, &[0x48, 0x89, 0xd8]), "movq %rbx, %rax");
        assert_eq!(text(Syntax::Intel, &[0x48, 0x89, 0xd8]), "mov rax, rbx");
        assert_eq!(text(Syntax::Intel, &[0xeb, 0x02]), "jmp 0x1004");
        assert_eq!(text(Syntax::Att, &[0x06, 0x90]), ".byte 0x06, 0x90");
    }
}
