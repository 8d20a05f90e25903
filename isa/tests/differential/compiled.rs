//! Runs a case as compiled code, with the interpreter for where that stops, as replay does.

use iced_x86::FlowControl;
use rewake_isa::{BasicBlock, Duties, Linked, Machine, Routine, Step, Style};

/// Says how many instructions retired.
pub fn run(machine: &mut Machine, steps: &[Step], duties: Duties) -> usize {
    let mut linked = Linked::new().expect("generated code is allowed");
    let (mut done, mut stopped) = (0, false);
    machine.ip = steps[0].instruction.ip();
    while steps.get(done).is_some_and(|step| step.instruction.ip() == machine.ip) {
        let jumps = |step: &Step| step.instruction.flow_control() != FlowControl::Next;
        let block = steps[done..].split_inclusive(jumps).next().unwrap();
        if std::mem::take(&mut stopped) {
            done += machine.run(&Routine::new(&block[..1], Style::Watched));
            continue;
        }
        let flags_at_next = duties.flags_at_next || done + block.len() < steps.len();
        let duties = Duties { flags_at_next, ..duties };
        let entry = linked.compile(&[BasicBlock { steps: block.into(), duties }]).unwrap();
        let retired = linked.run(entry, machine, block.len()).retired;
        (done, stopped) = (done + retired, retired < block.len());
    }
    done
}
