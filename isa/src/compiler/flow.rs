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
    Begun, Frame, Stop,
    emitter::{Emitter, Path, unaligned},
    flags::{Pending, live_before},
    native::{self, LINKS},
};
use crate::{
    Machine, Probe, Routine, Step, Style,
    op::RSP,
    table::{STATUS_FLAGS, is_in_memory},
};

const BUDGET: usize = Machine::FRAME + offset_of!(Frame, budget);

/// Where control goes after a block's last instruction.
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
    pub fn unit(&mut self) {
        let heads = Vec::from_iter((0..self.paths.blocks.len()).map(|it| self.paths.is_head(it)));
        self.heads = heads.into_iter().map(|is_head| is_head.then(|| self.new_block())).collect();
        self.check_address();
        for (index, head) in self.heads.clone().into_iter().enumerate() {
            let Some(head) = head else { continue };
            self.at.goto_bottom(head);
            self.path = Path::default();
            self.block(index);
        }
        if let Some(end) = self.end {
            let name = self.at.func.dfg.append_block_param(end, I64);
            self.at.goto_bottom(end);
            self.at.ins().return_(&[name]);
        }
    }

    /// Emits a block, and the rest of its tree.
    fn block(&mut self, number: usize) {
        let block = &self.paths.blocks[number];
        self.steps = &block.steps;
        self.duties = block.duties;
        let leaves_flags = self.duties.flags_at_next || self.duties.flags_at_target;
        let mut live = vec![if leaves_flags { STATUS_FLAGS } else { 0 }; self.steps.len() + 1];
        for (index, step) in self.steps.iter().enumerate().rev() {
            live[index] = live_before(&step.instruction, live[index + 1]);
        }
        let mut exit = Exit::Next;
        let mut slot = None;
        for (index, step) in self.steps.iter().enumerate() {
            assert!(matches!(exit, Exit::Next), "only the last instruction of a block may jump");
            self.index = index;
            self.live_before = live[index];
            self.live_after = live[index + 1];
            self.stop = None;
            self.logged_before = self.path.logged;
            if index == 0 {
                self.check_budget(number);
            }
            self.probe(step.probe);
            if step.instruction.flow_control() != FlowControl::Next {
                let returns = step.instruction.mnemonic() == Mnemonic::Ret;
                slot = returns.then(|| self.general(RSP.into()));
                exit = self.transfer();
            } else if self.integer().or_else(|| self.vector()).is_none() {
                self.interpret();
            }
        }
        self.epilogue(exit, slot);
    }

    fn check_address(&mut self) {
        let entry = self.at.current_block().expect("the function has begun");
        let wanted = self.at.func.dfg.block_params(entry)[1];
        let other = self.new_block();
        let head = self.heads[0].expect("the first block is a head");
        let own = self.constant(I64, self.steps[0].instruction.ip());
        let is_own = self.at.ins().icmp(IntCC::Equal, wanted, own);
        self.at.ins().brif(is_own, head, &[], other, &[]);
        self.at.func.layout.set_cold(other);
        self.at.goto_bottom(other);
        leave_at(&mut self.at, self.machine, wanted);
    }

    fn check_budget(&mut self, block: usize) {
        if self.path.retired + self.steps.len() as u32 > self.path.prepaid {
            self.path.prepaid = self.path.retired + self.paths.prepaid(block);
            let budget = self.field(I64, BUDGET);
            let needed = self.constant(I64, self.path.prepaid.into());
            let is_enough = self.at.ins().icmp(IntCC::SignedGreaterThanOrEqual, budget, needed);
            self.stop_unless(is_enough);
        }
    }

    fn new_block(&mut self) -> Block {
        let block = self.at.func.dfg.make_block();
        self.at.func.layout.append_block(block);
        block
    }

    /// Stops before the current instruction if a value is zero. It must have changed nothing yet.
    pub fn stop_unless(&mut self, value: Value) {
        self.write_back();
        let here = self.at.position();
        let next = self.new_block();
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

    /// `length` instructions of the current block have retired.
    fn return_stop(&mut self, ip: u64, length: usize) {
        // All stops share the code that restores the host's registers.
        let end = self.end.unwrap_or_else(|| self.new_block());
        self.at.func.layout.set_cold(*self.end.insert(end));
        let name = self.constant(I64, u64::from(self.id) << 32 | self.stops.len() as u64);
        self.at.ins().jump(end, &[name.into()]);
        let block = self.steps[..length].last().map(|last| Begun {
            block: crate::Block { tag: self.steps[0].tag, length: length as u32 },
            is_logged: self.duties.log_block,
            last_tag: last.tag,
        });
        let retired = self.path.retired + length as u32;
        self.stops.push(Stop { ip, retired, logged: self.logged_before, block });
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

    /// `slot` is where a return found its address.
    fn epilogue(&mut self, exit: Exit, slot: Option<Value>) {
        let next = self.instruction().next_ip();
        self.write_back();
        if let Exit::Next = exit {
            // The caller may have to join this block with the next in its log.
            if self.duties.flags_at_next {
                self.store_flags();
            }
            self.logged_before = self.path.logged;
            return self.return_stop(next, self.steps.len());
        }
        self.path.retired += self.steps.len() as u32;
        if self.duties.log_block {
            self.log_block();
        }
        let at_next = self.duties.flags_at_next;
        let at_target = self.duties.flags_at_target;
        match exit {
            Exit::Next => unreachable!("it returned above"),
            Exit::Direct(target) => self.go_to(target, at_target),
            Exit::Conditional(is_taken, target) => {
                let passed = self.new_block();
                let taken = self.new_block();
                self.at.ins().brif(is_taken, taken, &[], passed, &[]);
                let fork = (self.steps, self.duties, self.index, self.path.clone());
                self.at.goto_bottom(passed);
                self.go_to(next, at_next);
                (self.steps, self.duties, self.index, self.path) = fork;
                self.at.goto_bottom(taken);
                self.go_to(target, at_target);
            }
            Exit::Computed(target) => {
                if self.duties.log_transfer {
                    self.log_transfer(target, slot);
                }
                self.end_path(at_target || at_next);
                let link = self.masked(target, 2 * (LINKS as u64 - 1));
                let offset = self.shifted_left(link, 2);
                self.chain(target, Some(offset), 0);
            }
        }
    }

    fn go_to(&mut self, target: u64, needs_flags: bool) {
        let address = self.constant(I64, target);
        if self.duties.log_transfer {
            self.log_transfer(address, None);
        }
        let is_call = self.instruction().mnemonic() == Mnemonic::Call;
        let inside = self.paths.find(target).filter(|_| !is_call);
        match inside.map(|index| (index, self.heads[index])) {
            Some((index, None)) => {
                if !needs_flags {
                    self.path.flags = Pending::Stored;
                }
                self.block(index);
            }
            Some((_, Some(head))) => {
                self.end_path(needs_flags);
                self.at.ins().jump(head, &[]);
            }
            None => {
                self.end_path(needs_flags);
                self.chain(address, None, 8 * native::link_slot(target) as i32);
            }
        }
    }

    /// Enters in the machine all that the path has done.
    fn end_path(&mut self, needs_flags: bool) {
        if needs_flags {
            self.store_flags();
        }
        self.commit();
        self.add_to_field(BUDGET, u64::from(self.path.retired).wrapping_neg());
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
