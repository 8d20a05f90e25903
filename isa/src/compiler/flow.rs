//! How a unit is entered and left.
//!
//! A unit takes the machine and the address that is to run. It ends with a tail call of whichever
//! unit the link table has for the next address. That may be the wrong one, so each checks first.
//! The chain returns 0 if it ended between two units, and else names a unit and one of its stops.

use std::mem::offset_of;

use cranelift_codegen::{
    cursor::{Cursor, FuncCursor},
    ir::{
        AbiParam, Block, Function, InstBuilder, Signature, UserFuncName, Value, condcodes::IntCC,
        types::*,
    },
    isa::CallConv,
};
use iced_x86::{FlowControl, Mnemonic, OpKind};

use super::{
    Frame, Stop,
    emitter::{Emitter, unaligned},
    flags::live_before,
    native::{self, LINKS},
};
use crate::{
    Machine, Probe, Routine, Step, Style,
    op::RSP,
    table::{STATUS_FLAGS, is_in_memory},
};

/// Where control goes after a unit's last instruction.
enum Exit {
    Next,
    Direct(u64),
    Conditional(Value, u64),
    Computed(Value),
}

fn signature(convention: CallConv, parameters: usize, results: usize) -> Signature {
    let words = |count| vec![AbiParam::new(I64); count];
    Signature { params: words(parameters), returns: words(results), call_conv: convention }
}

fn unit_signature() -> Signature {
    signature(CallConv::Tail, 2, 1)
}

fn begin(signature: Signature) -> (Function, Block, Vec<Value>) {
    let count = signature.params.len();
    let mut function = Function::with_name_signature(UserFuncName::default(), signature);
    let entry = function.dfg.make_block();
    function.layout.append_block(entry);
    let parameters = (0..count).map(|_| function.dfg.append_block_param(entry, I64)).collect();
    (function, entry, parameters)
}

pub fn unit_function() -> Function {
    begin(unit_signature()).0
}

/// Takes a unit's arguments and then the unit, in the host's convention.
pub fn enter(convention: CallConv) -> Function {
    let (mut function, entry, parameters) = begin(signature(convention, 3, 1));
    let unit = function.import_signature(unit_signature());
    let mut at = FuncCursor::new(&mut function).at_bottom(entry);
    let call = at.ins().call_indirect(unit, parameters[2], &parameters[..2]);
    let result = at.func.dfg.first_result(call);
    at.ins().return_(&[result]);
    function
}

/// Stands in for the unit of an address that has none.
pub fn leave() -> Function {
    let (mut function, entry, parameters) = begin(unit_signature());
    leave_at(&mut FuncCursor::new(&mut function).at_bottom(entry), parameters[0], parameters[1]);
    function
}

fn leave_at(at: &mut FuncCursor, machine: Value, ip: Value) {
    at.ins().store(unaligned(), ip, machine, offset_of!(Machine, ip) as i32);
    let zero = at.ins().iconst(I64, 0);
    at.ins().return_(&[zero]);
}

impl Emitter<'_> {
    /// Emits the whole unit.
    pub fn block(&mut self) {
        let head = self.prologue();
        let leaves_flags = self.duties.flags_at_next || self.duties.flags_at_target;
        let mut live = vec![if leaves_flags { STATUS_FLAGS } else { 0 }; self.steps.len() + 1];
        for (index, step) in self.steps.iter().enumerate().rev() {
            live[index] = live_before(&step.instruction, live[index + 1]);
        }
        let mut exit = Exit::Next;
        for (index, step) in self.steps.iter().enumerate() {
            assert!(matches!(exit, Exit::Next), "only the last instruction of a unit may jump");
            (self.index, self.live_before, self.live_after) = (index, live[index], live[index + 1]);
            (self.stop, self.logged_before) = (None, self.logged);
            self.probe(step.probe);
            if step.instruction.flow_control() != FlowControl::Next {
                exit = self.transfer();
            } else if self.integer().or_else(|| self.vector()).is_none() {
                self.interpret();
            }
        }
        self.epilogue(exit, head);
    }

    /// Checks the address and pays for the instructions. Returns the block that does the latter.
    fn prologue(&mut self) -> Block {
        let entry = self.at.current_block().expect("the function has begun");
        let wanted = self.at.func.dfg.block_params(entry)[1];
        let (other, head) = (self.new_block(), self.new_block());
        let own = self.constant(I64, self.steps[0].instruction.ip());
        let is_own = self.at.ins().icmp(IntCC::Equal, wanted, own);
        self.at.ins().brif(is_own, head, &[], other, &[]);
        self.at.func.layout.set_cold(other);
        self.at.goto_bottom(other);
        leave_at(&mut self.at, self.machine, wanted);

        self.at.goto_bottom(head);
        let offset = Machine::FRAME + offset_of!(Frame, budget);
        let budget = self.field(I64, offset);
        let budget = self.plus(budget, (self.steps.len() as u64).wrapping_neg());
        self.set_field(offset, budget);
        let is_enough = self.against_zero(IntCC::SignedGreaterThanOrEqual, budget);
        self.stop_unless(is_enough);
        head
    }

    fn new_block(&mut self) -> Block {
        let block = self.at.func.dfg.make_block();
        self.at.func.layout.append_block(block);
        block
    }

    /// Stops before the current instruction if a value is zero. It must have changed nothing yet.
    pub fn stop_unless(&mut self, value: Value) {
        self.write_back();
        let (here, next) = (self.at.position(), self.new_block());
        let stop = self.stop.unwrap_or_else(|| {
            let stop = self.new_block();
            self.at.func.layout.set_cold(stop);
            self.at.goto_bottom(stop);
            if self.live_before != 0 {
                self.store_flags();
            }
            self.return_stop(self.instruction().ip(), self.index);
            stop
        });
        self.stop = Some(stop);
        self.at.set_position(here);
        self.at.ins().brif(value, next, &[], stop, &[]);
        self.at.goto_bottom(next);
    }

    fn return_stop(&mut self, ip: u64, retired: usize) {
        let name = self.constant(I64, u64::from(self.id) << 32 | self.stops.len() as u64);
        self.at.ins().return_(&[name]);
        let last_tag = self.steps[retired.saturating_sub(1)].tag;
        self.stops.push(Stop { ip, retired: retired as u32, last_tag, logged: self.logged_before });
    }

    /// Has the interpreter run the current instruction.
    fn interpret(&mut self) {
        let step = Step { probe: Probe::default(), ..self.steps[self.index] };
        let instruction = &step.instruction;
        let may_access =
            instruction.op_kinds().any(is_in_memory) || instruction.is_stack_instruction();
        let (style, run) = match self.duties.log_accesses && may_access {
            true => (Style::Watched, native::interpret_logged as native::Interpret),
            false => (Style::Quick, native::interpret as native::Interpret),
        };
        if self.live_before != 0 {
            self.store_flags();
        }
        self.write_back();
        self.commit();
        let routine = Box::new(Routine::new(&[step], style));
        let arguments = [self.machine, self.constant(I64, &raw const *routine as u64)];
        self.interpreted.push(routine);
        let signature =
            self.at.func.import_signature(signature(self.isa.default_call_conv(), 2, 0));
        let run = self.constant(I64, run as usize as u64);
        self.at.ins().call_indirect(signature, run, &arguments);
        self.forget();
    }

    fn transfer(&mut self) -> Exit {
        let instruction = self.instruction();
        let target = instruction.near_branch_target();
        match instruction.mnemonic() {
            _ if instruction.is_jcc_short_or_near() => {
                Exit::Conditional(self.condition(instruction.condition_code()), target)
            }
            Mnemonic::Jmp | Mnemonic::Call => {
                let exit = match instruction.op0_kind() {
                    OpKind::NearBranch64 => Exit::Direct(target),
                    _ => Exit::Computed(self.read(0)),
                };
                if instruction.mnemonic() == Mnemonic::Call {
                    let next = self.constant(I64, instruction.next_ip());
                    self.push(next);
                }
                exit
            }
            Mnemonic::Ret => {
                let top = self.general(RSP.into());
                Exit::Computed(self.pop(top, instruction.stack_pointer_increment() as u64))
            }
            _ => {
                self.interpret();
                Exit::Computed(self.field(I64, offset_of!(Machine, ip)))
            }
        }
    }

    fn epilogue(&mut self, exit: Exit, head: Block) {
        let next = self.instruction().next_ip();
        self.write_back();
        if let Exit::Next = exit {
            // The caller may have to join this block with the next in its log.
            if self.duties.flags_at_next {
                self.store_flags();
            }
            self.logged_before = self.logged;
            return self.return_stop(next, self.steps.len());
        }
        self.commit();
        if self.duties.log_block {
            self.log_block();
        }
        if self.duties.log_transfer {
            // Loaded on one path alone, it would be missing on the other.
            self.general(RSP.into());
        }
        let (at_next, at_target) = (self.duties.flags_at_next, self.duties.flags_at_target);
        match exit {
            Exit::Next => unreachable!("it returned above"),
            Exit::Direct(target) => self.go_to(target, at_target, head),
            Exit::Conditional(is_taken, target) => {
                let (taken, passed) = (self.new_block(), self.new_block());
                self.at.ins().brif(is_taken, taken, &[], passed, &[]);
                self.at.goto_bottom(taken);
                self.go_to(target, at_target, head);
                self.at.goto_bottom(passed);
                self.go_to(next, at_next, head);
            }
            Exit::Computed(target) => {
                self.depart(target, at_target || at_next);
                let slot = self.masked(target, 2 * (LINKS as u64 - 1));
                let offset = self.shifted_left(slot, 2);
                self.chain(target, Some(offset), 0);
            }
        }
    }

    fn go_to(&mut self, target: u64, needs_flags: bool, head: Block) {
        let address = self.constant(I64, target);
        self.depart(address, needs_flags);
        if target == self.steps[0].instruction.ip() {
            self.at.ins().jump(head, &[]);
        } else {
            self.chain(address, None, 8 * native::link_slot(target) as i32);
        }
    }

    fn depart(&mut self, target: Value, needs_flags: bool) {
        if needs_flags {
            self.store_flags();
        }
        if self.duties.log_transfer {
            self.log_transfer(target);
        }
    }

    /// Calls the unit whose link lies at the sum of two offsets in the table.
    fn chain(&mut self, target: Value, variable: Option<Value>, constant: i32) {
        let links = self.field(I64, Machine::FRAME + offset_of!(Frame, links));
        let link = variable.map_or(links, |offset| self.at.ins().iadd(links, offset));
        let distance = self.at.ins().load(I64, unaligned(), link, constant);
        let leave = self.field(I64, Machine::FRAME + offset_of!(Frame, leave));
        let unit = self.at.ins().iadd(leave, distance);
        let signature = self.at.func.import_signature(unit_signature());
        self.at.ins().return_call_indirect(signature, unit, &[self.machine, target]);
    }
}
