//! The system calls that a worker may make, by seccomp. Any other fails as if Linux lacked it.

use std::collections::BTreeMap;

use anyhow::Result;
use libc::*;
use seccompiler::SeccompCmpArgLen::{Dword, Qword};
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{BpfProgram, SeccompAction, SeccompCondition, SeccompFilter, SeccompRule};

/// The system calls that are allowed with any arguments. Landlock decides which files they reach, so those that
/// Landlock does not govern, such as `chmod`, are left out. Compilers start linkers, so a worker may start
/// programs, which inherit the sandbox.
#[rustfmt::skip]
const PLAIN: &[c_long] = &[
    SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_preadv, SYS_pwritev, SYS_lseek,
    SYS_openat, SYS_close, SYS_close_range, SYS_dup, SYS_dup3, SYS_pipe2, SYS_flock, SYS_fsync, SYS_fdatasync,
    SYS_ftruncate, SYS_fallocate, SYS_copy_file_range, SYS_fstat, SYS_newfstatat, SYS_statx, SYS_statfs,
    SYS_fstatfs, SYS_faccessat, SYS_faccessat2, SYS_readlinkat, SYS_getdents64, SYS_getcwd, SYS_chdir, SYS_fchdir,
    SYS_mkdirat, SYS_unlinkat, SYS_renameat, SYS_renameat2, SYS_symlinkat, SYS_linkat, SYS_utimensat, SYS_umask,

    SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_msync, SYS_mincore, SYS_mlock, SYS_munlock,
    SYS_brk, SYS_memfd_create, SYS_membarrier, SYS_mbind, SYS_get_mempolicy, SYS_set_mempolicy,

    SYS_futex, SYS_set_robust_list, SYS_set_tid_address, SYS_rseq, SYS_sched_yield, SYS_sched_getaffinity,
    SYS_sched_setaffinity, SYS_sched_getparam, SYS_sched_getscheduler, SYS_sched_get_priority_max,
    SYS_sched_get_priority_min, SYS_getpriority, SYS_getcpu, SYS_execve, SYS_wait4, SYS_waitid, SYS_exit,
    SYS_exit_group,

    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigtimedwait, SYS_rt_sigsuspend, SYS_sigaltstack,
    SYS_restart_syscall, SYS_nanosleep, SYS_clock_nanosleep, SYS_clock_gettime, SYS_clock_getres, SYS_gettimeofday,
    SYS_setitimer, SYS_times, SYS_timerfd_create, SYS_timerfd_settime,

    SYS_ppoll, SYS_pselect6, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_eventfd2,

    // NVIDIA's driver listens on a socket of its own. Nothing may connect or accept.
    SYS_recvfrom, SYS_recvmsg, SYS_shutdown, SYS_getsockopt, SYS_setsockopt, SYS_getsockname, SYS_getpeername,
    SYS_bind, SYS_listen,

    SYS_getpid, SYS_getppid, SYS_gettid, SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_getgroups, SYS_capget,
    SYS_getrusage, SYS_getrandom, SYS_uname, SYS_sysinfo,
];

/// Older forms of those system calls, which newer architectures do not have.
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const LEGACY: &[c_long] = &[
    SYS_open, SYS_creat, SYS_stat, SYS_lstat, SYS_access, SYS_readlink, SYS_getdents, SYS_mkdir, SYS_rmdir,
    SYS_unlink, SYS_rename, SYS_symlink, SYS_link, SYS_utime, SYS_utimes, SYS_dup2, SYS_pipe, SYS_poll, SYS_select,
    SYS_epoll_wait, SYS_fork, SYS_vfork, SYS_arch_prctl, SYS_getrlimit, SYS_time, SYS_alarm, SYS_fadvise64,
];
#[cfg(not(target_arch = "x86_64"))]
const LEGACY: &[c_long] = &[];

/// `F_SETOWN` and `F_SETOWN_EX`, which make a descriptor send signals to another process.
const SIGNALLING_FCNTLS: [u64; 2] = [8, 15];
/// `FIOSETOWN` and `SIOCSPGRP`, which make a socket send signals to another process, and `TIOCSTI` and
/// `TIOCLINUX`, which type on a terminal.
const SIGNALLING_IOCTLS: [u64; 4] = [0x8901, 0x8902, 0x5412, 0x541C];

const NEW_NAMESPACES: c_int =
    CLONE_NEWNS | CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP;

pub fn restrict() -> Result<()> {
    let is = |argument, value: c_int| SeccompCondition::new(argument, Dword, Eq, value as u64);
    let is_not = |argument, value: u64| SeccompCondition::new(argument, Dword, Ne, value);
    let lacks = |argument, bits: c_int| SeccompCondition::new(argument, Dword, MaskedEq(bits as u64), 0);
    // Datagram sockets are not allowed, since one could send to any address without connecting.
    let local =
        |kind: c_int| vec![is(0, AF_UNIX), SeccompCondition::new(1, Dword, MaskedEq(0xf), kind as u64)];
    let own = std::process::id() as c_int;
    let conditional = [
        (SYS_socket, local(SOCK_STREAM)),
        (SYS_socket, local(SOCK_SEQPACKET)),
        (SYS_socketpair, local(SOCK_STREAM)),
        (SYS_socketpair, local(SOCK_SEQPACKET)),
        // With this flag, a socket that the front has passed on could be connected to another address.
        (SYS_sendto, vec![lacks(3, MSG_FASTOPEN)]),
        (SYS_sendmsg, vec![lacks(2, MSG_FASTOPEN)]),
        (SYS_kill, vec![is(0, own)]),
        (SYS_tgkill, vec![is(0, own)]),
        (SYS_fcntl, SIGNALLING_FCNTLS.map(|command| is_not(1, command)).into()),
        (SYS_ioctl, SIGNALLING_IOCTLS.map(|request| is_not(1, request)).into()),
        (SYS_clone, vec![lacks(0, NEW_NAMESPACES | CLONE_PARENT)]),
        (SYS_prctl, vec![is_not(0, PR_SET_PDEATHSIG as u64)]),
        (SYS_prlimit64, vec![is(0, 0), SeccompCondition::new(2, Qword, Eq, 0)]),
    ];
    let mut rules: BTreeMap<_, Vec<_>> = PLAIN.iter().chain(LEGACY).map(|&call| (call, Vec::new())).collect();
    for (call, conditions) in conditional {
        rules
            .entry(call)
            .or_default()
            .push(SeccompRule::new(conditions.into_iter().collect::<Result<_, _>>()?)?);
    }
    let (refuse, architecture) = (SeccompAction::Errno(ENOSYS as u32), std::env::consts::ARCH.try_into()?);
    let program: BpfProgram =
        SeccompFilter::new(rules, refuse, SeccompAction::Allow, architecture)?.try_into()?;
    Ok(seccompiler::apply_filter_all_threads(&program)?)
}
