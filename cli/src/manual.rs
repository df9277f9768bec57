//! Man pages and shell completions, made from a program's command line.

use std::fs;
use std::path::Path;

use clap::Command;
use clap_complete::Shell;

/// Writes a program's man pages and completions to their usual places under a `share` folder.
pub fn write(whole: Command, share: &Path) -> std::io::Result<()> {
    // The program is rebuilt without its hidden commands, since completions would offer those too.
    let shown = whole.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut program = Command::new(whole.get_name().to_owned())
        .about(whole.get_about().cloned().unwrap_or_default())
        .version(env!("CARGO_PKG_VERSION"))
        .propagate_version(true)
        .subcommands(shown);
    let (name, pages) = (program.get_name().to_owned(), share.join("man/man1"));
    fs::create_dir_all(&pages)?;
    clap_mangen::generate_to(program.clone(), pages)?;
    for (shell, folder, file) in [
        (Shell::Bash, "bash-completion/completions", name.clone()),
        (Shell::Zsh, "zsh/vendor-completions", format!("_{name}")),
        (Shell::Fish, "fish/vendor_completions.d", format!("{name}.fish")),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut program, &name, &mut script);
        fs::create_dir_all(share.join(folder))?;
        fs::write(share.join(folder).join(file), script)?;
    }
    Ok(())
}
