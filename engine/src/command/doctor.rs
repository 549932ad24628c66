//! `qwen-run doctor`: lists devices and checks their arithmetic.

use std::io::{self, Write};

use anyhow::Result;
use qwen_run_core::Device;
use qwen_run_core::model::device::{GPU_FAMILIES, find};
use qwen_run_kernels::candle::Candle;
use qwen_run_kernels::check::{Comparison, Finding};
use qwen_run_kernels::cpu::Cpu;
use qwen_run_kernels::{self as kernels, DeviceKind};
use qwen_run_models::synthetic::Shape;

use crate::command::exit::ExitCode;
use crate::command::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// The device to check, or auto for all of them
    #[arg(long, default_value = "auto")]
    device: Device,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let out = &mut io::stdout();
    let mut devices = find(if args.device == Device::Auto { Device::Cpu } else { args.device }, None)?;
    if args.device == Device::Auto {
        for family in GPU_FAMILIES {
            match find(family, None) {
                Ok(found) => devices.extend(found),
                Err(reason) => writeln!(out, "{family}: absent ({reason})")?,
            }
        }
    }

    let mut sound = true;
    for device in devices {
        let info = device.info();
        let kind = format!("{:?}", info.kind).to_lowercase();
        let name = terminal::printable(&info.name);
        writeln!(out, "{}: {name} ({kind}, {:.1} GB)", info.id, info.memory as f64 / 1e9)?;
        match examine(&*device) {
            Ok(findings) => {
                for finding in findings {
                    writeln!(out, "  {:<6} {finding}", if finding.passed() { "ok" } else { "FAILED" })?;
                    sound &= finding.passed();
                }
            }
            Err(error) => {
                writeln!(out, "  FAILED {error}")?;
                sound = false;
            }
        }
    }
    anyhow::ensure!(sound, "a device failed its checks; update its driver, or choose another with --device");
    Ok(ExitCode::SUCCESS)
}

/// Compares `device` with our CPU back end, and that with candle.
fn examine(device: &dyn kernels::Device) -> Result<Vec<Finding>> {
    let info = device.info();
    let (cpu, candle) = (Cpu::new(None)?, Candle::cpu());
    let is_ours = info.kind == DeviceKind::Cpu && !info.id.starts_with("candle");
    let comparison = Comparison { device, oracle: if is_ours { &candle } else { &cpu } };
    let mut findings = comparison.all()?;
    let whole = comparison.model(&Shape::TINY.graph()?)?;
    findings.extend(whole.into_iter().map(|found| Finding { name: format!("tiny Qwen3, {}", found.name), ..found }));
    Ok(findings)
}
