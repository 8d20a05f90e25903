//! Which instructions compute on state that replay does not hold.

use iced_x86::{CpuidFeature, EncodingKind, Instruction, OpKind, Register};

/// Whether replay knows the values that an instruction works on, be it modelled or captured. It does
/// not for x87, MMX, AVX-512 and AMX, or for bytes that are no instruction.
pub fn has_known_operands(instruction: &Instruction) -> bool {
    let is_x87 = |feature: &CpuidFeature| {
        matches!(feature, CpuidFeature::FPU | CpuidFeature::FPU287 | CpuidFeature::FPU387)
    };
    let is_unknown = |register: Register| register.is_mm() || register.is_k() || register.is_tmm();
    let mut registers = (0..instruction.op_count())
        .filter(|&operand| instruction.op_kind(operand) == OpKind::Register)
        .map(|operand| instruction.op_register(operand));
    !instruction.is_invalid()
        && instruction.encoding() != EncodingKind::EVEX
        && !instruction.cpuid_features().iter().any(is_x87)
        && !registers.any(is_unknown)
}

#[cfg(test)]
mod tests {
    use iced_x86::{Decoder, DecoderOptions};

    use super::*;

    #[test]
    fn only_state_that_replay_lacks_is_unknown() {
        let cases: [(&str, &[u8], bool); 9] = [
            ("vmulpd ymm", &[0xc5, 0xfd, 0x59, 0xc1], true),
            ("aesenc", &[0x66, 0x0f, 0x38, 0xdc, 0xc1], true),
            ("syscall", &[0x0f, 0x05], true),
            ("vmulpd zmm", &[0x62, 0xf1, 0xfd, 0x48, 0x59, 0xc1], false),
            ("kandw", &[0xc5, 0xfc, 0x41, 0xc1], false),
            ("fmulp", &[0xde, 0xc9], false),
            ("fsin", &[0xd9, 0xfe], false),
            ("paddb mm", &[0x0f, 0xfc, 0xc1], false),
            ("nothing", &[], false),
        ];
        for (name, bytes, is_known) in cases {
            let instruction = Decoder::new(64, bytes, DecoderOptions::NONE).decode();
            assert_eq!(has_known_operands(&instruction), is_known, "{name}");
        }
    }
}
