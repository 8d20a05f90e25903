//! How a unit is entered and left.
//!
//! A unit ends with a jump to the next, whose address in the program `POINTER` holds. A direct jump finds
//! it in a cell of its own. An indirect one takes whichever unit the table of links has for the address.
//! That may be the wrong one, so it enters at a check.

use iced_x86::{ConditionCode, FlowControl, Mnemonic, OpKind};

use super::{
    actions::Action,
    assembler::{Label, at, at_sum, emit},
    emitter::{Emitter, Path, Position},
    flags::live_before,
    frame::local,
    halts::{Begun, Halt, Stop},
    instructions::Pushed,
    links::LINKS,
    registers::{CURSOR, POINTER, SCRATCH, STACK, low},
};
use crate::{Block, Probe, Routine, Step, Style, table::STATUS_FLAGS};

/// Where control goes after a block's last instruction.
enum Exit {
    Next,
    Direct(u64),
    Conditional,
    /// To the address in `POINTER`.
    Computed,
}

impl Emitter<'_> {
    /// Emits the whole unit, and returns the offset of its code after the check of the address.
    pub fn unit(&mut self) -> usize {
        let heads = (0..self.paths.blocks.len()).map(|index| self.paths.is_head(index));
        self.heads = heads.map(|is_head| is_head.then(|| self.code.label())).collect();
        let other = self.code.label();
        self.constant(SCRATCH, self.paths.blocks[0].ip());
        emit!(self, Cmp_r64_rm64, POINTER, SCRATCH);
        self.code.jump_if(ConditionCode::ne, other);
        let start = self.code.length();
        for (index, head) in self.heads.clone().into_iter().enumerate() {
            let Some(head) = head else { continue };
            self.code.bind(head);
            self.path = Path::default();
            self.block(index);
        }
        self.code.bind(other);
        emit!(self, Jmp_rm64, local!(frame.leave));
        for (label, name) in std::mem::take(&mut self.stubs) {
            self.code.bind(label);
            self.halt(name);
        }
        start
    }

    /// Emits a block, and the rest of its tree.
    fn block(&mut self, block: usize) {
        self.at.block = block;
        let (steps, duties) = (self.steps(), self.duties());
        let leaves_flags = duties.flags_at_next || duties.flags_at_target;
        let mut live = vec![if leaves_flags { STATUS_FLAGS } else { 0 }; steps.len() + 1];
        for (index, step) in steps.iter().enumerate().rev() {
            live[index] = live_before(&step.instruction, live[index + 1]);
        }
        let mut exit = Exit::Next;
        for (index, step) in steps.iter().enumerate() {
            assert!(matches!(exit, Exit::Next), "only the last instruction of a block may jump");
            let (live_before, live_after) = (live[index], live[index + 1]);
            let logged = self.path.logged;
            self.at = Position { block, index, live_before, live_after, stop: None, logged };
            if index == 0 {
                self.check_budget();
            }
            self.probe(step.probe);
            match &self.study().action {
                Action::Nothing => {}
                Action::Lea => self.lea(),
                Action::Push => self.push_operand(),
                &Action::Pop(into) => self.pop(into),
                Action::Direct(direct) => self.direct(direct),
                Action::Transfer => exit = self.transfer(),
                Action::Detour => exit = self.detour(),
            }
            self.path.windows.follow(self.study().change);
        }
        self.epilogue(exit);
    }

    fn check_budget(&mut self) {
        if self.path.retired + self.steps().len() as u32 > self.path.prepaid {
            self.path.prepaid = self.path.retired + self.paths.prepaid(self.at.block);
            self.vacate_flags(self.at.live_before != 0);
            emit!(self, Cmp_rm64_imm32, local!(frame.budget), self.path.prepaid as i32);
            self.stop_if(ConditionCode::l);
        }
    }

    /// Stops before the current instruction, which must have changed nothing yet. The flags must have
    /// been vacated.
    pub fn stop_if(&mut self, condition: ConditionCode) {
        let stop = self.at.stop.unwrap_or_else(|| self.new_stub());
        self.code.jump_if(condition, *self.at.stop.insert(stop));
    }

    fn new_stub(&mut self) -> Label {
        let name = self.new_stop(self.instruction().ip(), self.at.index);
        let label = self.code.label();
        self.stubs.push((label, name));
        label
    }

    /// Names a stop after `length` instructions of the current block.
    fn new_stop(&mut self, ip: u64, length: usize) -> u32 {
        let block = self.steps()[..length].last().map(|last| Begun {
            block: Block { tag: self.steps()[0].tag, length: length as u32 },
            is_logged: self.duties().log_block,
            last_tag: last.tag,
        });
        let retired = self.path.retired + length as u32;
        self.halts.push(Halt::Stop(Stop { ip, retired, logged: self.at.logged, block }));
        self.halts.len() as u32
    }

    /// Returns to the caller. Halts are named from 1.
    fn halt(&mut self, name: u32) {
        self.constant(SCRATCH, name.into());
        emit!(self, Jmp_rm64, local!(frame.exit));
    }

    /// Has the interpreter run the current instruction.
    fn detour(&mut self) -> Exit {
        let step = Step { probe: Probe::default(), ..*self.step() };
        let style = if self.duties().log_accesses { Style::Watched } else { Style::Quick };
        self.vacate_flags(self.at.live_before != 0);
        self.commit();
        self.halt(self.halts.len() as u32 + 1);
        let routine = Box::new(Routine::new(&[step], style));
        let offset = self.code.length() as u32;
        self.halts.push(Halt::Detour { routine, unit: self.unit, offset });
        self.path =
            Path { retired: self.path.retired, prepaid: self.path.prepaid, ..Path::default() };
        match step.instruction.flow_control() {
            FlowControl::Next => Exit::Next,
            _ => Exit::Computed,
        }
    }

    fn transfer(&mut self) -> Exit {
        let instruction = self.instruction();
        let is_direct = instruction.op0_kind() == OpKind::NearBranch64;
        match instruction.mnemonic() {
            Mnemonic::Call if is_direct => self.push(Pushed::Constant(instruction.next_ip())),
            Mnemonic::Call => {
                self.hold_operand();
                self.push(Pushed::Constant(instruction.next_ip()));
                emit!(self, Mov_r64_rm64, POINTER, local!(held));
            }
            Mnemonic::Ret => {
                self.read_operand();
                emit!(self, Lea_r64_m, STACK, at(STACK, instruction.stack_pointer_increment()));
            }
            Mnemonic::Jmp if is_direct => {}
            Mnemonic::Jmp => self.read_operand(),
            _ => {
                self.provide_flags();
                return Exit::Conditional;
            }
        }
        if is_direct { Exit::Direct(instruction.near_branch_target()) } else { Exit::Computed }
    }

    fn epilogue(&mut self, exit: Exit) {
        let (instruction, duties) = (self.instruction(), self.duties());
        if let Exit::Next = exit {
            // The caller may have to join this block with the next in its log.
            self.vacate_flags(duties.flags_at_next);
            self.at.logged = self.path.logged;
            let name = self.new_stop(instruction.next_ip(), self.steps().len());
            return self.halt(name);
        }
        self.path.retired += self.steps().len() as u32;
        if duties.log_block {
            self.log_block();
        }
        match exit {
            Exit::Next => unreachable!("it returned above"),
            Exit::Direct(target) => self.go_to(target, duties.flags_at_target),
            Exit::Conditional => self.fork(),
            Exit::Computed => {
                if duties.log_transfer {
                    self.log_transfer(instruction.stack_pointer_increment().max(0));
                }
                self.end_path(duties.flags_at_target || duties.flags_at_next);
                emit!(self, Mov_r32_rm32, low(SCRATCH, 4), low(POINTER, 4));
                emit!(self, And_rm32_imm32, low(SCRATCH, 4), 2 * (LINKS as u32 - 1));
                emit!(self, Mov_r64_rm64, CURSOR, local!(frame.links));
                emit!(self, Mov_r64_rm64, SCRATCH, at_sum(CURSOR, SCRATCH, 4, 0));
                emit!(self, Add_r64_rm64, SCRATCH, local!(frame.leave));
                emit!(self, Jmp_rm64, SCRATCH);
            }
        }
    }

    /// Emits both sides of a conditional jump, and first the likelier one.
    fn fork(&mut self) {
        let (mut jump, duties) = (*self.instruction(), self.duties());
        let mut near = (jump.next_ip(), duties.flags_at_next);
        let mut far = (jump.near_branch_target(), duties.flags_at_target);
        let is_inside = |(ip, _)| self.paths.find(ip).is_some();
        if is_inside(far) && (far.0 < near.0 || !is_inside(near)) {
            (near, far) = (far, near);
            jump.negate_condition_code();
        }
        let label = self.code.label();
        self.code.jump_if(jump.condition_code(), label);
        let fork = (self.at, self.path.clone());
        self.go_to(near.0, near.1);
        (self.at, self.path) = fork;
        self.code.bind(label);
        self.go_to(far.0, far.1);
    }

    fn go_to(&mut self, target: u64, needs_flags: bool) {
        let logs = self.duties().log_transfer;
        if logs {
            self.constant(POINTER, target);
            self.log_transfer(0);
        }
        let is_call = self.instruction().mnemonic() == Mnemonic::Call;
        let inside = self.paths.find(target).filter(|_| !is_call);
        match inside.map(|index| (index, self.heads[index])) {
            Some((index, None)) => {
                if !needs_flags {
                    self.vacate_flags(false);
                }
                self.block(index);
            }
            Some((_, Some(head))) => {
                self.end_path(needs_flags);
                self.code.jump(head);
            }
            None => {
                self.end_path(needs_flags);
                if !logs {
                    self.constant(POINTER, target);
                }
                let cell = self.links.cell(target);
                emit!(self, Mov_r64_rm64, SCRATCH, local!(frame.cells));
                emit!(self, Jmp_rm64, at(SCRATCH, 8 * cell as i32));
            }
        }
    }

    /// Enters in the frame all that the path has done.
    fn end_path(&mut self, needs_flags: bool) {
        self.vacate_flags(needs_flags);
        self.commit();
        emit!(self, Sub_rm64_imm32, local!(frame.budget), self.path.retired as i32);
    }
}
