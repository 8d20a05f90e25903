//! What `dump` writes.

use super::{batches::call_and_system_call, *};
use crate::{DumpOptions, disassembly::Syntax, dump};

/// The listing's lines, with single spaces.
fn lines(options: DumpOptions) -> Vec<String> {
    let mut text = Vec::new();
    dump(&call_and_system_call().trace(), &options, &mut text).unwrap();
    let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    String::from_utf8(text).unwrap().lines().map(squeeze).collect()
}

#[test]
fn each_instruction_comes_with_its_values() {
    assert_eq!(
        lines(DumpOptions { syntax: Syntax::Intel, ..DumpOptions::default() }),
        [
            "# thread 0",
            "0 0x400000 call 0x400007 rsp=0x7fffffff8000 -> rsp=0x7fffffff7ff8; store8 [0x7fffffff7ff8]=0x400005 was 0x0",
            "1 0x400007 mov ecx, 3 -> rcx=0x3",
            "2 0x40000c add dword ptr [rbx], ecx rbx=0x70001000 ecx=0x3; modify4 [0x70001000]=0x2b was 0x28",
            "3 0x40000e rdtsc -> rax=0x27 rdx=0x0",
            "4 0x400010 ret rsp=0x7fffffff7ff8 -> rsp=0x7fffffff8000; load8 [0x7fffffff7ff8]=0x400005",
            "5 0x400005 syscall -> rcx=0x3 r11=0x0",
            "# system call 39(0x2, 0x0, 0x0, 0x0, 0x0, 0x0) = 0x4d",
            "# unmap 0x1000-0x2000",
            "6 0x400007 mov ecx, 3 -> rcx=0x3",
            "# thread 0 ends",
        ]
    );
}

#[test]
fn skip_and_limit_choose_the_same_lines() {
    let all = lines(DumpOptions::default());
    let part = lines(DumpOptions { skip: 2, limit: Some(2), ..DumpOptions::default() });
    assert_eq!(part, [&all[..1], &all[3..5]].concat());
    assert!(lines(DumpOptions { skip: 7, ..DumpOptions::default() }).is_empty());
}

#[test]
fn an_unknown_thread_is_refused() {
    let options = DumpOptions { thread: Some(ThreadId(1)), ..DumpOptions::default() };
    let error = dump(&call_and_system_call().trace(), &options, &mut Vec::new()).unwrap_err();
    assert_eq!(error.to_string(), "the trace has no thread 1; it has 1, numbered from 0");
}
