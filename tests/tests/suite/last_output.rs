//! What kernels have printed when their worker ends abruptly.

use anyhow::Result;
use telecl_tests::{Server, Transport, run};

use crate::{World, says, tests};

tests! {
    text_printed_before_a_crash_on_a_cpu_arrives_once
}

fn text_printed_before_a_crash_on_a_cpu_arrives_once(world: &World) -> Result<()> {
    for transport in [Transport::Tls, Transport::Unix] {
        let server = Server::start(transport)?;
        for how in ["0", "1"] {
            let output = run(world.remote(&server.url, "print_and_crash").arg(how))?.success()?;
            assert_eq!(output.stdout, "line 0\nline 1\nline 2\nline 3\n");
            says(&output, "its worker crashed, with signal")?;
        }
    }
    Ok(())
}
