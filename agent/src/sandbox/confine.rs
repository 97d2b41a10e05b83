//! Giving up root, and every way back to it.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use landlock::{
    AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, path_beneath_rules,
};
use nix::unistd::{Gid, setgroups, setresgid, setresuid};
use rustix::{
    io::Errno,
    process::{DumpableBehavior, set_dumpable_behavior},
    thread::{self, CapabilitySet, CapabilitySets},
};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use super::{control::Author, mount_plan::MountPlan, user::User};

/// The lock sees only IP, and other families can lead out: `AF_VSOCK` reaches the hypervisor.
const ALLOWED_SOCKET_FAMILIES: [i32; 4] = [
    libc::AF_UNIX,
    libc::AF_INET,
    libc::AF_INET6,
    libc::AF_NETLINK,
];

/// These calls fail as if the kernel lacked them, which makes programs fall back to others.
const HIDDEN_SYSTEM_CALLS: [i64; 6] = [
    // These can make a user namespace or a socket with arguments that a filter cannot see.
    libc::SYS_clone3,
    libc::SYS_io_uring_setup,
    // The kernel's keyrings are still those of the user who ran Postern.
    libc::SYS_keyctl,
    libc::SYS_add_key,
    libc::SYS_request_key,
    libc::SYS_bpf,
];

/// A call through the x32 ABI counts as x86-64, and has this bit in its number.
const X32_SYSCALL_BIT: i64 = 0x4000_0000;

/// Takes on the user's ids, and keeps only the capabilities that building the sandbox takes. None of
/// them lets this process write where the user could not.
pub fn become_user(user: &User, author: Author) -> Result<()> {
    clear_bounding_set()?;
    thread::set_no_new_privs(true)?;
    thread::set_keep_capabilities(true)?;
    let groups: Vec<Gid> = user.groups.iter().copied().map(Gid::from).collect();
    setgroups(&groups)?;
    setresgid(user.gid.into(), user.gid.into(), user.gid.into())?;
    setresuid(user.uid.into(), user.uid.into(), user.uid.into())?;
    // The user's other processes, and later the command, must not reach this one's descriptors.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;

    let mut kept = CapabilitySet::SYS_ADMIN | CapabilitySet::NET_ADMIN;
    if author == Author::Root {
        kept |= CapabilitySet::DAC_READ_SEARCH & thread::capabilities(None)?.permitted;
    }
    keep_only(kept)
}

/// Confines this process, which must have only one thread. Its children inherit all of it.
pub fn confine(mounts: &MountPlan) -> Result<()> {
    keep_only(CapabilitySet::empty()).context("cannot give up root")?;
    restrict_unix_sockets(mounts).context("cannot apply Landlock")?;
    restrict_system_calls().context("cannot apply seccomp")
}

fn keep_only(capabilities: CapabilitySet) -> Result<()> {
    let sets = CapabilitySets {
        effective: capabilities,
        permitted: capabilities,
        inheritable: CapabilitySet::empty(),
    };
    Ok(thread::set_capabilities(None, sets)?)
}

fn clear_bounding_set() -> Result<()> {
    for bit in 0..u64::BITS {
        let capability = CapabilitySet::from_bits_retain(1 << bit);
        match thread::remove_capability_from_bounding_set(capability) {
            // Past the last capability that this kernel knows.
            Err(Errno::INVAL) => break,
            result => result?,
        }
    }
    Ok(())
}

/// Lets the command connect to outside Unix sockets only under the shared paths. Unlike the mounts,
/// this also covers sockets that are bound later. It does nothing on a kernel that lacks it.
fn restrict_unix_sockets(mounts: &MountPlan) -> Result<()> {
    let ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::ResolveUnix | AccessFs::Refer);
    let Ok(ruleset) = ruleset else {
        return Ok(());
    };
    let shared_paths = mounts.shares.iter().map(|share| &share.path);
    ruleset
        .create()?
        // Any ruleset forbids moving files between folders, unless it allows `Refer`.
        .add_rules(path_beneath_rules(["/"], AccessFs::Refer))?
        .add_rules(path_beneath_rules(shared_paths, AccessFs::ResolveUnix))?
        .restrict_self()?;
    Ok(())
}

fn restrict_system_calls() -> Result<()> {
    // A rule matches if all of its conditions hold.
    let mut is_other_family = Vec::new();
    for family in ALLOWED_SOCKET_FAMILIES {
        is_other_family.push(first_argument(SeccompCmpOp::Ne, family)?);
    }
    refuse_calls(
        &[libc::SYS_socket, libc::SYS_socketpair],
        &[SeccompRule::new(is_other_family)?],
        libc::EAFNOSUPPORT,
    )?;

    // A new user namespace comes with every capability.
    let has_flag = SeccompCmpOp::MaskedEq(libc::CLONE_NEWUSER as u64);
    let makes_user_namespace = first_argument(has_flag, libc::CLONE_NEWUSER)?;
    refuse_calls(
        &[libc::SYS_clone, libc::SYS_unshare],
        &[SeccompRule::new(vec![makes_user_namespace])?],
        libc::EPERM,
    )?;

    refuse_calls(&HIDDEN_SYSTEM_CALLS, &[], libc::ENOSYS)
}

fn first_argument(comparison: SeccompCmpOp, value: i32) -> Result<SeccompCondition> {
    let condition = SeccompCondition::new(0, SeccompCmpArgLen::Dword, comparison, value as u64)?;
    Ok(condition)
}

/// Installs a filter that fails `calls` with `errno` if any of `rules` matches, or always if there
/// are no rules. A call from another architecture ends the process.
fn refuse_calls(calls: &[i64], rules: &[SeccompRule], errno: i32) -> Result<()> {
    let mut rules_by_call = BTreeMap::new();
    for &call in calls {
        rules_by_call.insert(call, rules.to_vec());
        rules_by_call.insert(call | X32_SYSCALL_BIT, rules.to_vec());
    }
    let filter = SeccompFilter::new(
        rules_by_call,
        SeccompAction::Allow,
        SeccompAction::Errno(errno as u32),
        std::env::consts::ARCH.try_into()?,
    )?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?;
    Ok(())
}
