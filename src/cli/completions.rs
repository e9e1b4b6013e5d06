use clap::{Args, Command};
use clap_complete::Shell;

use super::{Result, output};

#[derive(Args)]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn run_command(self, mut command: Command) -> Result {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "netc", &mut script);
        output::print_result(String::from_utf8(script)?.trim_end())
    }
}
